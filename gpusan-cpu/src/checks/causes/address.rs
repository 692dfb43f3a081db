//! Retraces the arithmetic behind a wild address, for an overflow or a division by zero.
//!
//! Registers are reused as soon as their values are dead, so those values are computed again, each from
//! the nearest earlier operation that writes its register. Past a branch or round a loop that guess can
//! be wrong. So it is held to every value that is still in a register, the address included, and a
//! part that disagrees explains nothing.

use gpusan_core::clue::{Clue, IntegerSum};
use gpusan_ptx::instruction::{Opcode, Space, Type};
use gpusan_ptx::op::{Alu, Qualifier};

use crate::address::{self, SHARED_WINDOW};
use crate::alu::{self, Operands};
use crate::checks::CheckContext;
use crate::memory::bytes::Bytes;
use crate::memory::objects::{KnownObjects, Proximity};
use crate::memory::staging::little_endian;
use crate::program::{DataFlow, OpKind, Pc, Transfer, Value, Width};
use crate::registers::{Registers, Row, Slot, extend};

/// These bound the work for one fault.
const MOST_STEPS: u32 = 256;
const FURTHEST_BACK: Pc = 4096;
/// A negative 32-bit number that is larger than this is more likely a large unsigned one.
const SMALL_NEGATIVE: i128 = -(1 << 24);

/// One lane's value, with what is known of how it came about.
#[derive(Default)]
pub struct Traced {
    bits: u64,
    /// What a 32-bit value would be had it been computed with all the digits that it needs.
    exact: i128,
    /// The step at which that left the range of an `int`, or else went below zero.
    wrap: Option<(Pc, IntegerSum)>,
    pub cause: Option<Clue>,
    /// Whether a 64-bit zero that was not computed went into it, as a null pointer is.
    pub has_null: bool,
}

impl Traced {
    fn given(bits: u64, width: Width) -> Self {
        let has_null = width == Width::Wide && bits == 0;
        Self { bits, exact: (bits as i32).into(), has_null, ..Self::default() }
    }

    fn has_overflowed(&self) -> bool {
        i32::try_from(self.exact).is_err()
    }
}

/// Retraces a source of the running operation.
pub fn trace(cx: &CheckContext, value: Value, lane: usize) -> Traced {
    AddressTracer { cx, lane, steps: MOST_STEPS }.value(value, cx.pc).unwrap_or_default()
}

struct AddressTracer<'a> {
    cx: &'a CheckContext<'a>,
    lane: usize,
    steps: u32,
}

fn writes(action: &OpKind, value: Value) -> bool {
    match action {
        OpKind::Compute { flow, .. } => flow.results.iter().any(|(result, _)| *result == value),
        OpKind::Load(transfer) => transfer.parts.contains(&Some(value)),
        OpKind::Atomic(atomic) => atomic.result == Some(value),
        OpKind::Collective(collective) => collective.result == Some(value),
        _ => false,
    }
}

impl AddressTracer<'_> {
    /// The value that the operation at `user` read.
    fn value(&mut self, value: Value, user: Pc) -> Option<Traced> {
        let (cx, ops) = (self.cx, &self.cx.grid.program.ops);
        let writes_it = |&pc: &Pc| writes(&ops[pc as usize].action, value);
        let is_held = value.slot.is_constant() || !(user..cx.pc).any(|pc| writes_it(&pc));
        let held = is_held.then(|| value.get(&cx.registers, self.lane));
        let entry = cx.grid.program.functions[cx.path.function].entry;
        let earlier = entry.max(cx.pc.saturating_sub(FURTHEST_BACK))..user;
        self.steps = self.steps.saturating_sub(1);
        let may_go_on = self.steps > 0 && !value.slot.is_constant();
        let writer = may_go_on.then(|| earlier.rev().find(writes_it)).flatten();
        let again = writer.and_then(|pc| match &ops[pc as usize].action {
            OpKind::Compute { flow, .. } => self.compute(flow, value, pc),
            OpKind::Load(transfer) => self.load(transfer, value, pc),
            _ => None,
        });
        // Compiled code does not store what nothing reads later.
        let has_died = |pc| cx.grid.program.dead_before(pc).any(|slot| slot == value.slot);
        let certain = held.filter(|_| !(user + 1..=cx.pc).any(has_died));
        let again = again.filter(|again| certain.is_none_or(|bits| bits == again.bits));
        again.or(held.map(|bits| Traced::given(bits, value.width)))
    }

    fn load(&mut self, transfer: &Transfer, value: Value, pc: Pc) -> Option<Traced> {
        let (cx, access) = (self.cx, &transfer.access);
        let size = transfer.element.bytes() as usize;
        let part = transfer.parts.iter().position(|part| *part == Some(value))?;
        let base = self.value(access.base, pc).filter(|_| !access.in_frame)?.bits;
        let mut address = base.wrapping_add_signed(access.offset + (part * size) as i64);
        if let Some(window) = access.space.and_then(address::window) {
            address = window | u64::from(address as u32);
        }
        let bytes = &mut [0; 8][..size.min(8)];
        match address::split(address) {
            Some((Space::Shared, _)) => {
                let rest = cx.scratch.shared.get((address - SHARED_WINDOW) as usize..)?;
                bytes.copy_from_slice(rest.get(..bytes.len())?);
            }
            Some(_) => return None,
            None => {
                let (objects, known) = (&cx.grid.objects, &mut KnownObjects::default());
                let Proximity::Within(index) = objects.find_global(address, known, cx.grid.host)
                else {
                    return None;
                };
                let (object, storage) = (objects.get(index), objects.get(index).global.as_ref()?);
                let offset =
                    Some(address - object.base).filter(|at| at + size as u64 <= object.size())?;
                Bytes::of_storage(storage.storage()?).read(offset, bytes);
            }
        }
        let bits = extend(little_endian(bytes), transfer.element);
        let bits = if value.width == Width::Wide { bits } else { u64::from(bits as u32) };
        Some(Traced::given(bits, value.width))
    }

    fn compute(&mut self, flow: &DataFlow, value: Value, pc: Pc) -> Option<Traced> {
        let alu = flow.alu.as_ref().filter(|_| flow.results[0].0 == value)?;
        let sources = flow.sources.iter().map(|&(source, _)| self.value(source, pc));
        let mut sources = sources.collect::<Option<Vec<_>>>()?;
        let bits = run(alu, flow, &sources)?;
        let site = |pc| self.cx.grid.site(self.cx.point_of(pc));
        let mut traced = Traced {
            cause: sources.iter_mut().find_map(|source| source.cause.take()),
            has_null: sources.iter().any(|source| source.has_null),
            ..Traced::given(bits, Width::Narrow)
        };
        let (result, from) = (flow.results[0].1, flow.sources.first()?.1);
        let is_narrow = |ty: Type| ty.bits() == 32 && !ty.is_float() && !ty.is_packed();
        if divides_by_zero(alu, flow, &sources) {
            traced.cause.get_or_insert_with(|| Clue::DivisionByZero { site: site(pc) });
        } else if is_narrow(from) && result.bits() == 64 && !result.is_float() {
            let widened = sources.iter().zip(&flow.sources).filter(|(_, (_, ty))| is_narrow(*ty));
            let mut wrong = widened.filter_map(|(source, &(_, ty))| {
                let ((step, sum), taken) = (source.wrap?, extend(source.bits, ty) as i64);
                let exact = Some(source.exact).filter(|&exact| exact != taken.into())?;
                Some(Clue::Wrapped { site: site(step), sum, exact, taken })
            });
            traced.cause = traced.cause.or_else(|| wrong.next());
        } else if is_narrow(from) && is_narrow(result) {
            traced.follow(alu, &sources, pc);
        }
        Some(traced)
    }
}

impl Traced {
    /// Takes the exact value through one operation on 32 bits. Those that keep only some bits, as a
    /// hash does on purpose, end the matter.
    fn follow(&mut self, alu: &Alu, sources: &[Traced], pc: Pc) {
        let at = |index: usize| sources.get(index).map_or(0, |source| source.exact);
        let ([a, b, c], is_low) = ([0, 1, 2].map(at), alu.has(Qualifier::Low));
        let [x, y, z] = [a, b, c].map(|exact| exact as i64);
        let (exact, sum) = match alu.opcode {
            Opcode::Mov => (Some(a), IntegerSum::Add(x, 0)),
            Opcode::Add => (a.checked_add(b), IntegerSum::Add(x, y)),
            Opcode::Sub => (a.checked_sub(b), IntegerSum::Add(x, y.wrapping_neg())),
            Opcode::Mul if is_low => (a.checked_mul(b), IntegerSum::Multiply(x, y)),
            Opcode::Shl if (0..32).contains(&b) => {
                (a.checked_mul(1 << b), IntegerSum::Multiply(x, 1 << y))
            }
            Opcode::Mad if is_low => (
                a.checked_mul(b).and_then(|it| it.checked_add(c)),
                IntegerSum::MultiplyAdd(x, y, z),
            ),
            // A compiler adds so where it knows that no bit is set in both.
            Opcode::Or if sources[0].bits & sources[1].bits == 0 => {
                (a.checked_add(b), IntegerSum::Add(x, y))
            }
            Opcode::Div if sources[0].has_overflowed() => (a.checked_div(b), IntegerSum::Add(x, 0)),
            _ => return,
        };
        let Some(exact) = exact else { return };
        self.exact = exact;
        let earlier = |is_it: fn(&Traced) -> bool| {
            sources.iter().filter(|it| is_it(it)).find_map(|it| it.wrap)
        };
        self.wrap = earlier(Traced::has_overflowed).or(match exact {
            _ if self.has_overflowed() => Some((pc, sum)),
            SMALL_NEGATIVE..0 if alu.opcode != Opcode::Mov => earlier(|_| true).or(Some((pc, sum))),
            ..0 => earlier(|_| true),
            _ => None,
        });
    }
}

fn divides_by_zero(alu: &Alu, flow: &DataFlow, sources: &[Traced]) -> bool {
    let is_zero = |index: usize| {
        let ty = flow.sources[index].1;
        sources[index].bits << (64 - ty.bits()) << u32::from(ty.is_float()) == 0
    };
    match alu.opcode {
        Opcode::Div | Opcode::Rem => is_zero(1),
        Opcode::Rcp => is_zero(0),
        _ => false,
    }
}

/// The first result of an operation on these values.
fn run(alu: &Alu, flow: &DataFlow, sources: &[Traced]) -> Option<u64> {
    let semantics = alu::select_scalar(alu)?;
    let slot = |index: u32| Slot::own(2 * index);
    let operands = Operands {
        results: [4, 5].map(slot),
        sources: [0, 1, 2, 3].map(slot),
        mode: semantics.mode,
    };
    let mut rows = [Row::default(); 12];
    let mut registers = Registers::new(&mut rows, &[]);
    for ((source, (value, _)), slot) in sources.iter().zip(&flow.sources).zip(operands.sources) {
        Value { slot, ..*value }.set(&mut registers, 0, source.bits);
    }
    (semantics.compute)(&mut registers, &operands, 1);
    Some(Value { slot: operands.results[0], ..flow.results[0].0 }.get(&registers, 0))
}
