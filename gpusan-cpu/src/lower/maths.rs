//! Finds the steps at which the toolkit's maths functions make their NaNs and infinities.
//!
//! Some of these are constants, which anywhere else are the programmer's own and have no origin. The rest
//! would be reported with operands that appear nowhere in the source. The functions are inlined without
//! their names, so each is told by its constants and by the operations around them.

use gpusan_core::nan::FloatOperator::{self, ArcSine, Exponential, Logarithm, Power};
use gpusan_core::nan::NonFinite::{self, Infinity, Nan};
use gpusan_ptx::instruction::Opcode::{self, Add, Ex2, Fma, Mov, Mul, Rsqrt, Selp, Setp};
use gpusan_ptx::instruction::Type;
use gpusan_ptx::ir::Statement;
use gpusan_ptx::op::{Op, Qualifier, Rounding};

use crate::program::{DataFlow, FloatRisk, MathsStep, OpKind, Program, Value, Width, spelt_nan};
use crate::registers::Registers;

/// More operations than `pow` has.
const NEIGHBOURHOOD: usize = 256;
/// Fewer multiply-adds than its polynomials have.
const LEAST_TERMS: usize = 12;
/// More operations than lie between two steps of a function's special case.
const NEARBY: usize = 32;

/// The two parts of the factor that turns an exponent of `e` into one of 2.
const LOG2_E: [u64; 2] = [0x3fb8_aa3b, 0x32a5_7060];
/// The high words of the arguments from which `exp` scales in two steps, and gives up.
const EXP_LIMITS: [u64; 2] = [0x4086_232b, 0x4087_4800];

pub fn mark(program: &mut Program) {
    for pc in 0..program.ops.len() {
        let Some(step) = ArithmeticStep::at(program, pc) else { continue };
        let (made, test) = (step.maths(), step.test_for_nan().map(|test| test.pc));
        if let (Some(made), OpKind::Compute { flow, .. }) = (made, &mut program.ops[pc].action) {
            flow.float_risk = FloatRisk::in_function(flow, made);
            flow.singles.take_if(|_| made.own_sources != 0);
        }
        for pc in test.into_iter().flat_map(|test| [test, pc]) {
            if let OpKind::Compute { flow, .. } = &mut program.ops[pc].action {
                flow.tests_for_nan = true;
            }
        }
    }
}

/// An operation of arithmetic.
#[derive(Clone, Copy)]
struct ArithmeticStep<'a> {
    program: &'a Program,
    pc: usize,
    opcode: Opcode,
    flow: &'a DataFlow,
}

impl<'a> ArithmeticStep<'a> {
    fn at(program: &'a Program, pc: usize) -> Option<Self> {
        let OpKind::Compute { flow, .. } = &program.ops[pc].action else { return None };
        flow.results.first()?;
        Some(Self { program, pc, opcode: flow.alu.as_ref()?.opcode, flow })
    }

    fn result(self) -> Value {
        self.flow.results[0].0
    }

    fn is_double(self) -> bool {
        self.result().width == Width::Wide
    }

    fn constant(self, source: usize) -> Option<u64> {
        let (value, _) = self.flow.sources.get(source).filter(|(it, _)| it.slot.is_constant())?;
        Some(value.get(&Registers::new(&mut [], &self.program.constants), 0))
    }

    /// The sources that are this constant, as bits.
    fn sources_of(self, bits: u64) -> u8 {
        (0..3).map(|source| u8::from(self.constant(source) == Some(bits)) << source).sum()
    }

    fn is(self, opcode: Opcode, constant: u64) -> bool {
        self.opcode == opcode && self.sources_of(constant) != 0
    }

    fn infinity(self) -> u64 {
        if self.is_double() { f64::INFINITY.to_bits() } else { f32::INFINITY.to_bits().into() }
    }

    /// The operations just before it in its function, the nearest first.
    fn earlier(self) -> impl Iterator<Item = Self> {
        let Self { program, pc, .. } = self;
        let own = (pc.saturating_sub(NEARBY)..pc).rev();
        own.take_while(move |&it| program.sources[it].function == program.sources[pc].function)
            .filter_map(move |it| Self::at(program, it))
    }

    /// Those on its line. All the code of an inlined function has its call's line and column.
    fn earlier_in_call(self) -> impl Iterator<Item = Self> {
        let line = move |step: Self| self.program.sources[step.pc].line();
        self.earlier().filter(move |&it| line(it) == line(self))
    }

    fn maker_of(self, source: usize) -> Option<Self> {
        let &(value, _) = self.flow.sources.get(source).filter(|(it, _)| !it.slot.is_constant())?;
        self.earlier().find(|it| it.result() == value)
    }

    /// The name of its function, if that is the toolkit's and has not been inlined.
    fn toolkit_function(self) -> Option<&'a str> {
        let own = self.program.sources[self.pc];
        own.location.is_none().then(|| &*self.program.module.functions[own.function].name)
    }

    fn maths(self) -> Option<MathsStep> {
        let made = |function: FloatOperator, class: NonFinite, own_sources: u8| {
            Some(MathsStep { function, class, own_sources })
        };
        let (infinity, name) = (self.infinity(), self.toolkit_function().unwrap_or_default());
        let is_power = name == "powf" || name.starts_with("__internal_accurate_pow");
        let growth = if is_power { Power } else { Exponential };
        let follows = |opcode, constant| self.earlier_in_call().any(|it| it.is(opcode, constant));
        match self.opcode {
            Mov | Selp => self.chosen_constant(),
            _ if self.flow.float_risk.is_none() => None,
            Fma if self.ends_logarithm() => made(Logarithm, Nan, 0),
            Add if self.is(Add, infinity) && follows(Setp, EXP_LIMITS[0]) => {
                made(growth, Infinity, self.sources_of(infinity))
            }
            Mul if self.is_double() && self.is(Mul, infinity) => {
                made(ArcSine, Nan, 0).filter(|_| follows(Mul, 0) || name == "acos")
            }
            Mul if self.is_double() => {
                let last = self.earlier_in_call().find(|it| matches!(it.opcode, Setp | Mul));
                let scales = is_power || name == "exp" || last?.is(Setp, EXP_LIMITS[1]);
                made(growth, Infinity, 0).filter(|_| scales)
            }
            Mul if is_power || self.scales_power() => made(Power, Infinity, 0),
            Ex2 if self.is_exponential() => made(Exponential, Infinity, 0),
            // `expf` ends by scaling its `ex2`, and the compiler may fuse that with the caller's sum.
            Mul | Fma => {
                let scaled = self.maker_of(0).filter(|it| it.opcode == Ex2)?.maker_of(0)?;
                made(Exponential, Infinity, 0).filter(|_| scaled.is(Fma, LOG2_E[1]))
            }
            _ => None,
        }
    }

    fn chosen_constant(self) -> Option<MathsStep> {
        let made = |function: FloatOperator, class: NonFinite, own_sources: u8| {
            Some(MathsStep { function, class, own_sources })
        };
        let (sign, nan) = match self.is_double() {
            true => (1 << 63, 0xfff8_0000_0000_0000),
            false => (1 << 31, 0x7fff_ffff),
        };
        let (infinity, name) = (self.infinity(), self.toolkit_function());
        if let nans @ 1.. = self.sources_of(nan) {
            let has_root = || self.earlier_in_call().any(|it| it.opcode == Rsqrt && it.is_double());
            let is_inlined = self.program.sources[self.pc].location.is_some();
            if self.is_double() && (name == Some("asin") || is_inlined && has_root()) {
                return made(ArcSine, Nan, nans).filter(|_| !self.is_second_choice_of(nan));
            }
            return made(Power, Nan, nans).filter(|_| self.is_in_power());
        }
        if let poles @ 1.. = self.sources_of(sign | infinity) {
            let is_own = self.earlier_in_call().any(Self::ends_logarithm)
                && !self.is_second_choice_of(sign | infinity);
            return made(Logarithm, Infinity, poles).filter(|_| is_own);
        }
        if self.is(Mov, infinity) && name == Some("powf") {
            return made(Power, Infinity, 1);
        }
        made(Power, Infinity, 1).filter(|_| self.limits_power())
    }

    /// A macro puts its own code on the line of the function that it calls, so only the first counts.
    fn is_second_choice_of(self, constant: u64) -> bool {
        let since = self.earlier_in_call().take_while(|it| !matches!(it.opcode, Fma | Rsqrt));
        since.filter(|it| it.opcode == Selp).any(|it| it.sources_of(constant) != 0)
    }

    /// The logarithms make their NaN as `x * inf + inf`.
    fn ends_logarithm(self) -> bool {
        self.opcode == Fma && self.sources_of(self.infinity()) == 0b110
    }

    fn is_exponential(self) -> bool {
        self.maker_of(0).is_some_and(|it| it.is(Mul, LOG2_E[0]) || it.is(Fma, LOG2_E[1]))
    }

    /// `powf` has zero or infinity ready for an exponent that is out of range, and here takes it or not.
    fn limits_power(self) -> bool {
        let is_limit = |it: Self| it.is(Selp, 0) && it.is(Selp, it.infinity());
        self.opcode == Selp && self.maker_of(0).is_some_and(is_limit) && self.is_in_power()
    }

    /// Whether it gives what `powf` takes otherwise.
    fn scales_power(self) -> bool {
        let later = (self.pc..self.program.ops.len()).skip(1).take(NEARBY / 4);
        later.filter_map(|pc| Self::at(self.program, pc)).any(|it| {
            it.opcode == Selp
                && it.maker_of(1).is_some_and(|own| own.pc == self.pc)
                && it.limits_power()
        })
    }

    /// In single precision, `pow` is the one function that takes a reciprocal, rounds to a whole float
    /// and sums long polynomials. In double precision it calls a function of its own.
    fn is_in_power(self) -> bool {
        let Self { program, pc, .. } = self;
        let (own, module) = (program.sources[pc], &program.module);
        let near = pc.saturating_sub(NEIGHBOURHOOD)..(pc + NEIGHBOURHOOD).min(program.ops.len());
        let body = module.functions[own.function].body.as_deref().unwrap_or_default();
        let near = program.sources[near]
            .iter()
            .filter(|it| it.function == own.function && it.line() == own.line());
        let instructions =
            Vec::from_iter(near.filter_map(|it| match body.get(it.statement as usize)? {
                Statement::Instruction(instruction) => Some(instruction),
                _ => None,
            }));
        let count = |opcode| instructions.iter().filter(|it| it.opcode == opcode).count();
        let rounds = instructions.iter().any(|it| {
            matches!(it.op(), Op::Alu(alu)
                if alu.has(Qualifier::RoundToInteger(Rounding::Nearest)) && alu.types[..] == [Type::F32; 2])
        });
        let mut callees = instructions.iter().filter_map(|it| it.callee());
        self.toolkit_function() == Some("powf")
            || callees.any(|id| module.functions[id].name.starts_with("__internal_accurate_pow"))
            || own.location.is_some()
                && rounds
                && count(Opcode::Rcp) > 0
                && count(Opcode::Fma) >= LEAST_TERMS
    }

    /// The comparison by which it chooses a constant NaN, as `isnan(x) ? NAN : ...` does.
    fn test_for_nan(self) -> Option<Self> {
        let is_nan = |bits| spelt_nan(bits, self.flow.results[0].1).is_some();
        let has_nan = self.opcode == Selp && (0..2).filter_map(|it| self.constant(it)).any(is_nan);
        has_nan.then(|| self.maker_of(2))?.filter(|it| it.opcode == Setp)
    }
}
