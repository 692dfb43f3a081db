//! Lowers branches, calls, returns and the stack.

use std::ops::Range;

use gpusan_core::fault::{AccessMode, Gap};
use gpusan_ptx::analysis::calls::device_runtime_name;
use gpusan_ptx::analysis::flow::branch_targets;
use gpusan_ptx::instruction::{Address, Base, Instruction, Opcode, Operand, Space, Type};
use gpusan_ptx::ir::{FunctionId, Parameter, Symbol};
use gpusan_ptx::op::StackOp;
use gpusan_ptx::op::orderings::UNEQUAL;

use super::body::Lowering;
use super::layout::place;
use super::memory::{PLAIN_READ, PLAIN_WRITE};
use crate::program::{
    AccessClass, Builtin, Callee, LoweredAccess, LoweredCall, OpKind, Pc, Rare, StackStep, Value,
    Width, ZERO,
};

fn builtin(id: FunctionId, name: &str) -> Option<Builtin> {
    let is_in_core =
        name.starts_with("_ZN4core") || (name.starts_with("_R") && name.contains("_4core"));
    Some(match name {
        "vprintf" => Builtin::Printf,
        "__assertfail" => Builtin::AssertFail,
        "malloc" | "__nv_aligned_device_malloc_impl" => Builtin::Malloc,
        "free" => Builtin::Free,
        _ if is_in_core && (name.contains("panic") || name.contains("fail")) => Builtin::Panic(id),
        _ => return None,
    })
}

impl Lowering<'_> {
    pub fn branch(&mut self, branch: &Instruction, index: Option<&Operand>) -> Option<()> {
        let block = |label| self.flow.block_of_label.get(&label).map(|&block| block as Pc);
        let targets: Vec<Pc> =
            branch_targets(self.function, branch).into_iter().map(block).collect::<Option<_>>()?;
        match index {
            Some(index) => {
                let index = self.source(index, Type::U32)?;
                self.emit_rare(Rare::Switch { index, targets });
            }
            None => self.emit(OpKind::Branch(*targets.first()?)),
        }
        Some(())
    }

    pub fn stack(&mut self, op: StackOp) -> Option<()> {
        let step = match op {
            StackOp::Allocate { result, bytes, alignment } => {
                let result = self.destination(result)??;
                let ty = if result.width == Width::Wide { Type::U64 } else { Type::U32 };
                StackStep::Allocate { result, bytes: self.source(bytes, ty)?, alignment }
            }
            StackOp::Save(result) => StackStep::Save(self.destination(result)??),
            StackOp::Restore(saved) => StackStep::Restore(self.source(saved, Type::U32)?),
        };
        self.emit_rare(Rare::Stack(step));
        Some(())
    }

    /// Moves a register to or from the frame, through which all arguments travel.
    fn pass(&mut self, value: Value, bytes: &Range<u32>, class: AccessClass) -> Option<()> {
        if value.width == Width::Predicate {
            let word = match class.mode {
                AccessMode::Read => self.temporary(Width::Narrow),
                _ => {
                    let choices = [self.narrow(1), ZERO, value];
                    self.derive(Opcode::Selp, Type::B32, &choices)?
                }
            };
            self.pass(word, bytes, class)?;
            if class.mode == AccessMode::Read {
                self.compare(UNEQUAL, Type::U32, value, [word, ZERO])?;
            }
            return Some(());
        }
        let element = if value.width == Width::Wide { Type::B64 } else { Type::B32 };
        let access = self.argument_access(bytes.start..bytes.start + element.bytes(), class);
        self.emit_transfer(access, element, vec![Some(value)])
    }

    fn pass_registers(
        &mut self,
        parameters: &[Parameter],
        places: Vec<Range<u32>>,
        class: AccessClass,
    ) {
        for (parameter, bytes) in parameters.iter().zip(places) {
            let Parameter::Register(id) = *parameter else { continue };
            let register = self.register(id);
            if self.pass(register, &bytes, class).is_none() {
                self.emit_rare(Rare::Refuse(Gap::Instruction {
                    text: "a register of this type as a parameter".into(),
                }));
            }
        }
    }

    pub fn receive_register_parameters(&mut self) {
        self.pass_registers(&self.function.parameters, self.frame.parameters.clone(), PLAIN_READ);
    }

    pub fn leave(&mut self) {
        if self.function.is_kernel {
            return self.emit(OpKind::Exit);
        }
        self.pass_registers(&self.function.results, self.frame.results.clone(), PLAIN_WRITE);
        self.emit_rare(Rare::Return);
    }

    /// The bytes of the frame that hold one of a call's arguments, and the register that they mirror.
    fn argument(&mut self, operand: &Operand) -> Option<(Range<u32>, Option<Value>)> {
        let value = match operand {
            Operand::Symbol(Symbol::Variable(id), 0) if self.frame_variables.contains_key(id) => {
                return Some((self.frame_variables[id].clone(), None));
            }
            Operand::Register(id) => self.register(*id),
            Operand::F32(_) => self.source(operand, Type::F32)?,
            _ => self.source(operand, Type::B64)?,
        };
        Some((place(&mut self.frame.bytes, 8, 8), Some(value)))
    }

    /// A conditional handle is the address of its value, so setting it is a store like any other.
    fn set_condition(&mut self, arguments: &[Operand]) -> Option<()> {
        let [handle, value] = arguments else { return None };
        let mut read = |operand, width| match self.argument(operand)? {
            (_, Some(register)) => self.resized(register, width),
            (bytes, None) => {
                let register = self.temporary(width);
                self.pass(register, &bytes, PLAIN_READ).map(|()| register)
            }
        };
        let (base, value) = (read(handle, Width::Wide)?, read(value, Width::Narrow)?);
        let anywhere = Address { base: Base::Absolute, offset: 0 };
        let access = self.access(anywhere, Some(Space::Global), 4, PLAIN_WRITE)?;
        self.emit_transfer(LoweredAccess { base, ..access }, Type::B32, vec![Some(value)])
    }

    pub fn call(
        &mut self,
        results: &[Operand],
        target: &Operand,
        arguments: &[Operand],
    ) -> Option<()> {
        let callee = match *target {
            Operand::Symbol(Symbol::Function(id), _) => {
                if let Some(function) = device_runtime_name(&self.module.functions[id]) {
                    if function == "cudaGraphSetConditional" {
                        return self.set_condition(arguments);
                    }
                    self.emit_rare(Rare::Refuse(Gap::DeviceRuntime { function }));
                    return Some(());
                }
                let name = &self.module.functions[id].name;
                let defined = self.builder.function_indices.get(&id).filter(|&&index| index != 0);
                let Some(callee) =
                    defined.copied().map(Callee::Direct).or(builtin(id, name).map(Callee::Builtin))
                else {
                    self.emit_rare(Rare::Refuse(Gap::UndefinedFunction { name: name.clone() }));
                    return Some(());
                };
                if matches!(callee, Callee::Builtin(_)) {
                    self.emit_rare(Rare::AwaitTurn);
                }
                callee
            }
            ref pointer => Callee::Indirect(self.source(pointer, Type::U64)?),
        };
        let arguments: Vec<_> =
            arguments.iter().map(|operand| self.argument(operand)).collect::<Option<_>>()?;
        let results: Vec<_> =
            results.iter().map(|operand| self.argument(operand)).collect::<Option<_>>()?;
        if results
            .iter()
            .any(|(_, register)| register.is_some_and(|value| value.slot.is_constant()))
        {
            return None;
        }
        let places = |all: &[(Range<u32>, _)]| all.iter().map(|(bytes, _)| bytes.clone()).collect();
        let pass_all = |body: &mut Self, all: &[(Range<u32>, Option<Value>)], class| {
            all.iter().try_for_each(|(bytes, value)| {
                value.map_or(Some(()), |value| body.pass(value, bytes, class))
            })
        };
        pass_all(self, &arguments, PLAIN_WRITE)?;
        self.emit_rare(Rare::Call(LoweredCall {
            callee,
            arguments: places(&arguments),
            results: places(&results),
        }));
        pass_all(self, &results, PLAIN_READ)
    }
}
