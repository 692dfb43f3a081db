//! What a finding says of a launch: its number, its arguments by name, and its lines that touch a buffer.
//!
//! A launch pays only for being counted. The rest is read from it once it takes part in a fault.

use std::fmt;
use std::sync::Arc;

use gpusan_core::clue::{ArgumentValue, Clue, LaunchDetails, NamedValue};
use gpusan_core::fault::AccessMode;
use gpusan_core::nan::{Float, FloatFormat};
use gpusan_core::protocol::Event;
use gpusan_core::site::{DeviceSite, SourceFrame};
use gpusan_ptx::analysis::provenance::{Provenance, Root, TagOrigin};
use gpusan_ptx::instruction::{Address, Base, Instruction, Operand};
use gpusan_ptx::ir::{Module, Statement};
use gpusan_ptx::op::{MemoryEffect, MemoryOrder, Op};
use gpusan_types::signature::{KernelCode, KernelOutline, Signature};
use gpusan_types::{Form, LaunchType};
use rustc_hash::FxHashMap;

use super::HostChecks;
use super::dependents::{GridHabits, StreamPlace};
use super::kernel::Signalling;
use super::launch::KernelLaunch;

/// Where nothing says which 64-bit values are pointers, those in this range are taken for them.
const LIKELY_ADDRESSES: std::ops::Range<u64> = 1 << 40..1 << 57;
/// How many of a struct's fields are told.
const MOST_FIELDS: usize = 12;
/// How many lines of one kernel are shown for a race.
const MOST_LINES: usize = 3;

/// A launch that has been given to the device. A graph's node is issued anew each time.
#[derive(Clone)]
pub struct IssuedLaunch {
    /// Among the launches of its kernel, from 1.
    number: u64,
    launch: Arc<KernelLaunch>,
    place: StreamPlace,
}

impl fmt::Debug for IssuedLaunch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "launch {} of {}", self.number, self.launch.name)
    }
}

impl HostChecks {
    pub(super) fn issue(&mut self, launch: &Arc<KernelLaunch>, place: StreamPlace) -> IssuedLaunch {
        let count = self.launch_counts.entry(launch.name.clone()).or_default();
        *count += 1;
        if *count == 1 && !self.reporter.is_dormant() {
            self.reporter.send(Event::FirstLaunch(launch.name.to_string()));
        }
        IssuedLaunch { number: *count, launch: launch.clone(), place }
    }
}

impl IssuedLaunch {
    pub(super) fn neighbourhood(&self) -> (&StreamPlace, GridHabits) {
        (&self.place, self.launch.habits)
    }

    pub(super) fn device(&self) -> u32 {
        self.launch.device
    }

    /// Whether the two run on different devices, and one has no atomic that reaches beyond its own.
    pub(super) fn is_out_of_scope_of(&self, other: &Self) -> bool {
        let is_narrow = |it: &Self| it.launch.signalling == Signalling::Never;
        self.device() != other.device() && (is_narrow(self) || is_narrow(other))
    }

    /// Each pointer is given as a bare address.
    pub fn details(&self) -> LaunchDetails {
        let KernelLaunch { configuration, arguments, .. } = &*self.launch;
        let signature = self.signature();
        let named =
            arguments.parameters().iter().zip(&signature.parameters).map(|(own, declared)| {
                let value = value_of(&arguments.buffer()[own.bytes()], &declared.of);
                NamedValue { name: declared.name.clone(), value }
            });
        LaunchDetails {
            number: self.number,
            is_cooperative: configuration.is_cooperative(),
            dynamic_shared_bytes: configuration.dynamic_shared_bytes,
            arguments: named.collect(),
        }
    }

    fn signature(&self) -> &Signature {
        let KernelLaunch { name, signature, ptx, arguments, for_findings, .. } = &*self.launch;
        for_findings.signature.get_or_init(|| {
            if let Some(known) = signature {
                return known.clone();
            }
            let sizes =
                || KernelCode::Machine(arguments.parameters().iter().map(|it| it.size).collect());
            let code = ptx.clone().map_or_else(sizes, |(module, id)| KernelCode::Ptx(module, id));
            let notes = ptx.iter().flat_map(|(module, _)| &module.notes).map(|note| &**note);
            Arc::new(Signature::of(&KernelOutline { name: name.clone(), code }, notes))
        })
    }

    /// The kernel's lines that touch an object in this way, going by where their pointers come from.
    /// The object is the `variable` with that symbol, or else the one that `holds` an argument.
    pub fn lines_touching(
        &self,
        mode: AccessMode,
        variable: Option<&str>,
        holds: impl Fn(u64) -> bool,
    ) -> Vec<DeviceSite> {
        let Some((module, id)) = &self.launch.ptx else { return Vec::new() };
        let (provenance, layout) = (Provenance::of(module, *id), module.parameter_layout(*id));
        let is_object = |root: &Root| match *root {
            Root::Parameter { variable, offset } => {
                let start =
                    layout.iter().find(|(own, _)| *own == variable).map(|(_, bytes)| bytes.start);
                let rest = start.and_then(|at| {
                    self.launch.arguments.buffer().get(at as usize + offset as usize..)
                });
                rest.and_then(|it| it.first_chunk())
                    .is_some_and(|word| holds(u64::from_le_bytes(*word)))
            }
            Root::Variable(id) => variable == Some(&module.variables[id].name),
            Root::Array(_) => false,
        };
        let (mut certain, mut possible) = (Vec::<DeviceSite>::new(), Vec::new());
        for (_, instruction) in module.functions[*id].instructions() {
            let sites = match global_base(instruction, mode) {
                Some(Base::Register(base)) => match provenance.origin(base) {
                    TagOrigin::Fixed(roots) if roots.iter().any(is_object) => &mut certain,
                    TagOrigin::Fixed(_) => continue,
                    _ => &mut possible,
                },
                Some(Base::Variable(id)) if is_object(&Root::Variable(id)) => &mut certain,
                _ => continue,
            };
            let site = site_of(module, instruction);
            let lines = |site: &DeviceSite| Vec::from_iter(site.frames.iter().map(|it| it.line));
            if sites.len() < MOST_LINES && sites.iter().all(|known| lines(known) != lines(&site)) {
                sites.push(site);
            }
        }
        // A pointer that was loaded may lead anywhere, so its line is known only if there is no other.
        if certain.is_empty() && possible.len() == 1 { possible } else { certain }
    }

    /// The block's barrier between two racing lines of one function, if a loop holds it.
    pub fn barrier_in_loop(&self, sides: [&DeviceSite; 2]) -> Option<Clue> {
        let (module, id) = self.launch.ptx.as_ref()?;
        let (one, other) = (sides[0].frames.first()?, sides[1].frames.first()?);
        let lines = one.line.min(other.line) + 1..one.line.max(other.line);
        (one.file == other.file && one.function == other.function).then_some(())?;
        let is_between =
            |frame: &SourceFrame| frame.file == one.file && lines.contains(&frame.line);
        let (mut labels, mut barriers, mut loops) = (FxHashMap::default(), Vec::new(), false);
        let body = module.functions[*id].body.as_deref()?;
        let is_control = |&index: &usize| match &body[index] {
            Statement::Instruction(own) => matches!(own.op(), Op::Barrier(_) | Op::Branch { .. }),
            other => matches!(other, Statement::Label(_)),
        };
        let find = || (0..body.len()).filter(is_control).collect();
        for &index in self.launch.for_findings.control.get_or_init(find) {
            match &body[index] {
                Statement::Label(label) => drop(labels.insert(*label, barriers.len())),
                Statement::Instruction(instruction) => match instruction.op() {
                    Op::Barrier(barrier) if barrier.threads.is_none() => barriers.extend(
                        Some(site_of(module, instruction))
                            .filter(|site| site.frames.iter().any(is_between)),
                    ),
                    Op::Branch { label, .. } => {
                        loops |= labels.get(&label).is_some_and(|&before| before < barriers.len());
                    }
                    _ => {}
                },
                _ => {}
            }
        }
        // An unrolled loop leaves copies of its barrier.
        let site = barriers.pop()?;
        let is_copied = barriers.iter().any(|earlier| earlier.frames == site.frames);
        (loops || is_copied).then_some(Clue::BarrierInLoop(site))
    }
}

/// What the address starts from, if the instruction may touch global memory in that way.
fn global_base(instruction: &Instruction, mode: AccessMode) -> Option<Base> {
    let own = match instruction.op() {
        Op::Access(access) if access.may_be_global() => match access.effect {
            MemoryEffect::Load if access.order == MemoryOrder::Weak => AccessMode::Read,
            MemoryEffect::Store if access.order == MemoryOrder::Weak => AccessMode::Write,
            _ => AccessMode::Atomic,
        },
        Op::AsyncCopy(_) => AccessMode::Read,
        _ => return None,
    };
    let mut operands = instruction.operands.iter().rev().filter(|_| own == mode);
    operands.find_map(|it| {
        if let Operand::Address(Address { base, .. }) = it { Some(*base) } else { None }
    })
}

fn site_of(module: &Module, instruction: &Instruction) -> DeviceSite {
    let chain = std::iter::successors(instruction.location, |&id| module.locations[id].inlined_at);
    let chain = chain.take(module.locations.len()).map(|id| &module.locations[id]);
    let frames = chain.filter(|at| at.line != 0).map(|at| SourceFrame {
        file: module.files[at.file].clone(),
        line: at.line,
        column: at.column,
        function: at.function.clone(),
    });
    DeviceSite { frames: frames.collect(), ptx_line: instruction.ptx_line, is_merged: false }
}

fn value_of(bytes: &[u8], of: &LaunchType) -> ArgumentValue {
    let part = |offset: u64, of: &LaunchType| {
        let bytes = bytes.get(offset as usize..).and_then(|rest| rest.get(..of.size as usize));
        bytes.map_or(ArgumentValue::Opaque, |bytes| value_of(bytes, of))
    };
    let bits = bytes.iter().rev().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte));
    let float = |format| ArgumentValue::Float(Float::new(format, bits));
    // PTX calls pointers and signed integers unsigned, or only bits.
    let is_from_ptx = of.name.starts_with('.');
    match (&of.form, bytes.len()) {
        (Form::Struct(members), _) if members.len() <= MOST_FIELDS => ArgumentValue::Fields(
            members
                .iter()
                .map(|it| NamedValue {
                    name: Some(it.name.clone()),
                    value: part(it.offset, &it.of),
                })
                .collect(),
        ),
        (Form::Array(element), _) if (1..=4).contains(&(of.size / element.size.max(1))) => {
            let offsets = (0..of.size).step_by(element.size.max(1) as usize);
            ArgumentValue::Fields(
                offsets.map(|at| NamedValue { name: None, value: part(at, element) }).collect(),
            )
        }
        (Form::Pointer(_), 8) => ArgumentValue::Address(bits),
        (Form::Integer { .. } | Form::Opaque, 8) if LIKELY_ADDRESSES.contains(&bits) => {
            ArgumentValue::Address(bits)
        }
        (Form::Integer { is_signed }, size @ 1..=8) => {
            let unused = 64 - 8 * size;
            let signed = (bits << unused) as i64 >> unused;
            ArgumentValue::Integer(if *is_signed || is_from_ptx {
                signed.into()
            } else {
                bits.into()
            })
        }
        (Form::Bool, 1) => ArgumentValue::Bool(bits != 0),
        (Form::BrainFloat, 2) => float(FloatFormat::Bf16),
        (Form::Float, 2) => float(FloatFormat::F16),
        (Form::Float, 4) => float(FloatFormat::F32),
        (Form::Float, 8) => float(FloatFormat::F64),
        _ => ArgumentValue::Opaque,
    }
}
