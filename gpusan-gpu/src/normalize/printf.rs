//! Spells out what `printf` reads, as loads that come before the call.

use gpusan_ptx::analysis::provenance::{Provenance, Root, TagOrigin};
use gpusan_ptx::instruction::{Instruction, Operand};
use gpusan_ptx::ir::{Function, Module, RegisterId, VariableId};

use super::marks::PassMark;
use crate::builder::{Builder, at, compute, emit, when};

/// Gives the bytes that a variable starts with.
pub type InitialBytes<'a> = &'a dyn Fn(VariableId) -> Option<&'a [u8]>;

/// The arguments of a call of this function of the driver's.
pub fn arguments_of<'a>(
    module: &Module,
    call: &'a Instruction,
    name: &str,
) -> Option<&'a [Operand]> {
    call.callee().filter(|&id| module.functions[id].name == name)?;
    Some(call.operands.last()?.elements())
}

/// The string literal that an argument points to.
pub fn literal<'a>(
    argument: &Operand,
    provenance: &Provenance,
    initial_bytes: InitialBytes<'a>,
) -> Option<&'a [u8]> {
    let &Operand::Register(register) = argument else { return None };
    let TagOrigin::Fixed(roots) = provenance.origin(register) else { return None };
    let [Root::Variable(variable)] = roots[..] else { return None };
    initial_bytes(variable)?.split(|&byte| byte == 0).next()
}

/// A format that is no literal is left alone.
pub fn add_reads(module: &Module, kernel: Function, initial_bytes: InitialBytes) -> Function {
    if !module.functions.values().any(|function| function.name == "vprintf") {
        return kernel;
    }
    let provenance = Provenance::of_function(&kernel);
    Builder::expand(kernel, |code, call| {
        if let Some([format, Operand::Register(buffer)]) = arguments_of(module, &call, "vprintf")
            && let Some(format) = literal(format, &provenance, initial_bytes)
        {
            FormatReader { code, buffer: *buffer, offset: 0 }.read_all(format);
        }
        code.push(call);
    })
}

struct FormatReader<'a> {
    code: &'a mut Builder,
    buffer: RegisterId,
    offset: u32,
}

fn take_while<'a>(text: &mut &'a [u8], wanted: &[u8]) -> &'a [u8] {
    let taken;
    (taken, *text) = text.split_at(text.iter().take_while(|byte| wanted.contains(byte)).count());
    taken
}

impl FormatReader<'_> {
    fn read_all(&mut self, mut format: &[u8]) {
        while let Some(start) = format.iter().position(|&byte| byte == b'%') {
            format = &format[start + 1..];
            take_while(&mut format, b"-+ #0");
            self.number(&mut format);
            let has_precision = !take_while(&mut format, b".").is_empty();
            let precision = if has_precision { self.number(&mut format) } else { (-1).into() };
            let is_long = take_while(&mut format, b"hlzjtL").iter().any(|&byte| byte != b'h');
            match format.split_off_first() {
                Some(b'd' | b'i' | b'o' | b'u' | b'x' | b'X') if is_long => _ = self.next(64),
                Some(b'd' | b'i' | b'o' | b'u' | b'x' | b'X' | b'c') => _ = self.next(32),
                Some(b's') => self.string(precision),
                Some(conversion) if b"eEfFgGaAp".contains(conversion) => _ = self.next(64),
                _ => {}
            }
        }
    }

    /// A width or a precision.
    fn number(&mut self, format: &mut &[u8]) -> Operand {
        if !take_while(format, b"*").is_empty() {
            return self.next(32).into();
        }
        let digits = take_while(format, b"0123456789").iter().map(|digit| u32::from(digit - b'0'));
        digits.fold(0u32, |value, digit| value.saturating_mul(10).saturating_add(digit)).into()
    }

    fn next(&mut self, bits: u32) -> RegisterId {
        let offset = self.offset.next_multiple_of(bits / 8);
        self.offset = offset + bits / 8;
        let value = compute!(self.code, "ld.b{bits}", at(self.buffer, offset.into()));
        self.code.push(PassMark::Printed.with([value.into()]));
        value
    }

    fn string(&mut self, precision: Operand) {
        let start = self.next(64);
        let code = &mut *self.code;
        let (place, left) =
            (compute!(code, "mov.u64", start), compute!(code, "mov.u32", precision));
        let (again, done) = (code.label(), code.label());
        let is_null = compute!(code, "setp.eq.u64", start, 0);
        code.put(again);
        let has_ended = compute!(code, "setp.eq.or.u32", left, 0, is_null);
        code.branch(Some(when(has_ended)), done);
        let byte = compute!(code, "ld.u8", at(place, 0));
        emit!(code, "add.u64", place, place, 1);
        emit!(code, "sub.u32", left, left, 1);
        let goes_on = compute!(code, "setp.ne.u32", byte, 0);
        code.branch(Some(when(goes_on)), again);
        code.put(done);
    }
}
