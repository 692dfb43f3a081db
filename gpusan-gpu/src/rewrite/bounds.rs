//! Tests the accesses whose object is known when the kernel is compiled.
//!
//! A branch before every access would keep the compiler from issuing loads together. So one test
//! covers a whole segment of straight code: it works out the addresses ahead, and compares only the
//! lowest and the highest from each base. The segment then runs as it was written. If the test fails,
//! a second copy runs that tests each access alone.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use gpusan_ptx::instruction::{Base, Guard, Instruction, Opcode, Operand, Space};
use gpusan_ptx::ir::{RegisterId, Statement};

use super::objects::Target;
use super::{Bounds, Rewriter};
use crate::code::{compute, unless};
use crate::program::Place;
use crate::program::access::Access;
use crate::program::marks::Mark;
use crate::program::recursion::Frames;
use crate::program::sync::Ordering;
use crate::variant::Field;

const LONGEST_SEGMENT: usize = 256;
/// Each address that is worked out ahead may hold two registers until it is used.
const MOST_BASES: usize = 16;

/// Whether an instruction may be in a segment, of which threads of one warp may run different copies.
fn may_be_copied(instruction: &Instruction) -> bool {
    use Opcode::*;
    !matches!(instruction.opcode, Bra | Brx | Ret | Exit | Trap | Call | Activemask)
        && Ordering::of(instruction).is_none()
        && Mark::of(instruction).is_none()
        && !["sync", "aligned"].iter().any(|word| instruction.has(word))
}

/// Whether an instruction gives the same result whenever it runs, and does nothing else.
fn is_pure(instruction: &Instruction) -> bool {
    use Opcode::*;
    let is_steady = |operand: &Operand| match operand {
        Operand::Special(name) => name.contains("tid.") || name.contains("ctaid."),
        Operand::Address(address) => !matches!(address.base, Base::Register(_)),
        _ => true,
    };
    let is_arithmetic = matches!(
        instruction.opcode,
        Mov | Add
            | Sub
            | Mul
            | Mad
            | Div
            | Rem
            | Neg
            | Abs
            | Min
            | Max
            | Shl
            | Shr
            | And
            | Or
            | Xor
            | Not
            | Bfe
            | Prmt
            | Lop3
            | Cvt
            | Cvta
            | Selp
            | Setp
    );
    (is_arithmetic || (instruction.opcode == Ld && instruction.space() == Some(Space::Param)))
        && instruction.guard.is_none()
        && !instruction.has("cc")
        && instruction.operands.iter().all(is_steady)
}

/// The registers that decide where an access goes, and whether it happens.
fn deciders(
    instruction: &Instruction,
    access: &Access,
) -> impl Iterator<Item = RegisterId> + use<> {
    instruction.guard.map(|guard| guard.predicate).into_iter().chain([access.tested()])
}

/// Accesses to one object from one base, under one guard.
struct Group<'a> {
    place: Place,
    base: RegisterId,
    guard: Option<Guard>,
    accesses: Vec<&'a Access>,
}

impl<'a> Rewriter<'a> {
    fn known_access(&self, index: usize) -> Option<(&'a Access, Place)> {
        let access = self.program.accesses.get(&index)?;
        match self.target(access) {
            Target::Known(place) => Some((access, place)),
            _ => None,
        }
    }

    /// A large kernel with shadows would take much longer to compile, and run no faster.
    pub(super) fn segments_pay(&self) -> bool {
        const MOST_ACCESSES: usize = 100;
        let checks = self.variant.checks;
        !(checks.init || checks.race) || self.program.accesses.len() <= MOST_ACCESSES
    }

    /// Emits the segment that starts at this statement, if one does, and gives its end.
    pub(super) fn segment(&mut self, start: usize) -> Option<usize> {
        let segment = self.extent(start)?;
        let first = self.instruction(start)?;
        self.code.place = (first.location, first.ptx_line);
        let groups = self.addresses_ahead(segment.clone());
        let tests: Vec<_> = groups.iter().map(|group| self.group_fits(group)).collect();
        let fits = self.all(tests);
        let copy = |bounds| {
            let segment = segment.clone();
            move |this: &mut Self| segment.for_each(|index| this.statement(index, bounds))
        };
        self.either(unless(fits), copy(Bounds::Unchecked), copy(Bounds::Checked));
        Some(segment.end)
    }

    /// From an access to the last one whose address does not depend on what happens in between.
    fn extent(&self, start: usize) -> Option<Range<usize>> {
        self.known_access(start)?;
        let body = self.program.body();
        let (mut unforeseeable, mut bases, mut end) = (HashSet::new(), HashSet::new(), None);
        for (index, statement) in body.iter().enumerate().skip(start).take(LONGEST_SEGMENT) {
            let instruction = match statement {
                Statement::Instruction(instruction) if may_be_copied(instruction) => instruction,
                Statement::Pragma(text) if text != "nounroll" => continue,
                _ => break,
            };
            if let Some((access, _)) = self.known_access(index) {
                bases.insert(access.base);
                if deciders(instruction, access).any(|id| unforeseeable.contains(&id))
                    || bases.len() > MOST_BASES
                {
                    break;
                }
                end = Some(index + 1);
            }
            if !is_pure(instruction)
                || instruction.read().iter().any(|id| unforeseeable.contains(id))
            {
                unforeseeable.extend(instruction.written());
            } else {
                instruction.written().iter().for_each(|id| _ = unforeseeable.remove(id));
            }
        }
        Some(start..end?)
    }

    /// Repeats, into new registers, the part of the segment that its addresses depend on.
    fn addresses_ahead(&mut self, segment: Range<usize>) -> Vec<Group<'a>> {
        let instructions: Vec<_> =
            segment.filter_map(|index| Some((index, self.instruction(index)?))).collect();
        let (mut needed, mut repeated) = (HashSet::new(), HashSet::new());
        for &(index, instruction) in instructions.iter().rev() {
            if instruction.written().iter().filter(|&id| needed.remove(id)).count() > 0 {
                repeated.insert(index);
                needed.extend(instruction.read());
            }
            if let Some((access, _)) = self.known_access(index) {
                needed.extend(deciders(instruction, access));
            }
        }
        let (mut twins, mut groups) = (HashMap::new(), Vec::<Group>::new());
        for (index, instruction) in instructions {
            if repeated.contains(&index) {
                self.repeat(instruction.clone(), &mut twins);
            }
            let Some((access, place)) = self.known_access(index) else { continue };
            let twin = |id| twins.get(&id).copied().unwrap_or(id);
            let guard =
                instruction.guard.map(|guard| Guard { predicate: twin(guard.predicate), ..guard });
            let key = (place, twin(access.tested()), guard, access.space);
            match groups
                .iter_mut()
                .find(|own| (own.place, own.base, own.guard, own.accesses[0].space) == key)
            {
                Some(group) => group.accesses.push(access),
                None => groups.push(Group { place, base: key.1, guard, accesses: vec![access] }),
            }
        }
        groups
    }

    fn repeat(
        &mut self,
        mut instruction: Instruction,
        twins: &mut HashMap<RegisterId, RegisterId>,
    ) {
        for (position, operand) in instruction.operands.iter_mut().enumerate().rev() {
            operand.for_each_leaf(&mut |leaf| {
                let (Operand::Register(id) | Operand::Not(id)) = leaf else { return };
                if position == 0 {
                    twins.insert(*id, self.code.register(self.code.function.registers[*id].ty));
                }
                *id = twins.get(id).copied().unwrap_or(*id);
            });
        }
        self.push_original(instruction);
    }

    fn group_fits(&mut self, group: &Group) -> RegisterId {
        let Group { place, base, guard, ref accesses } = *group;
        let start = |access: &&&Access| access.offset.wrapping_add(access.used.start.into());
        let end = |access: &&&Access| access.offset.wrapping_add(access.used.end.into());
        let mut extremes: Vec<_> = accesses
            .iter()
            .min_by_key(start)
            .into_iter()
            .chain(accesses.iter().max_by_key(end))
            .collect();
        extremes.dedup_by_key(|access| (access.offset, access.used.clone()));
        let mut tests: Vec<_> =
            extremes.into_iter().map(|access| self.is_inside(access, base, place)).collect();
        let mut residues = BTreeSet::new();
        for access in accesses {
            if residues
                .insert((access.manner.size, access.offset.rem_euclid(access.manner.size.into())))
            {
                tests.extend(self.is_aligned(access, base));
            }
        }
        let fits = self.all(tests);
        match guard {
            Some(Guard { predicate, negated: true }) => {
                compute!(self.code, "or.pred", fits, predicate)
            }
            Some(Guard { predicate, .. }) => {
                compute!(self.code, "or.pred", fits, compute!(self.code, "not.pred", predicate))
            }
            None => fits,
        }
    }

    pub(super) fn all(&mut self, tests: Vec<RegisterId>) -> RegisterId {
        let all = tests.into_iter().reduce(|a, b| compute!(self.code, "and.pred", a, b));
        all.unwrap_or_else(|| compute!(self.code, "setp.eq.u32", 0, 0))
    }

    /// The distance from the object's start to `base` plus `offset`, as wide as the object's address.
    /// Here and below, `base` is [`Access::tested`] or a copy of it.
    pub(super) fn offset_in(
        &mut self,
        place: Place,
        access: &Access,
        base: RegisterId,
        offset: i64,
    ) -> RegisterId {
        if access.offset_twin.is_some() {
            return compute!(self.code, "add.s32", base, offset);
        }
        let start = self.base(place, access.space);
        let bits = self.code.bits(start);
        let address = self.code.resized(&base.into(), bits);
        let distance = compute!(self.code, &format!("sub.s{bits}"), address, start);
        compute!(self.code, &format!("add.s{bits}"), distance, offset)
    }

    pub(super) fn is_inside(
        &mut self,
        access: &Access,
        base: RegisterId,
        place: Place,
    ) -> RegisterId {
        let first = access.offset.wrapping_add(access.used.start.into());
        let offset = self.offset_in(place, access, base, first);
        let (bits, length) = (self.code.bits(offset), access.used.len() as u32);
        let limit: Operand = match place {
            Place::Outer(index) => self.field(Field::Limit(index, length)).into(),
            Place::Own(_) => match self.size(place) {
                Operand::Integer(size) => (size - i64::from(length) + 1).max(0).into(),
                size => {
                    let spare = compute!(self.code, "sub.s32", size, length - 1);
                    let limit = compute!(self.code, "max.s32", spare, 0);
                    self.code.resized(&limit.into(), bits).into()
                }
            },
        };
        let is_inside = compute!(self.code, &format!("setp.lt.u{bits}"), offset, limit);
        let Some(Frames { size, step }) = self.program.frames(place) else { return is_inside };
        let within = compute!(self.code, "rem.u32", self.code.resized(&offset.into(), 32), step);
        let limit = (size + 1).saturating_sub(length.into());
        compute!(self.code, "setp.lt.and.u32", within, limit, is_inside)
    }

    /// `None` for a single byte.
    pub(super) fn is_aligned(&mut self, access: &Access, base: RegisterId) -> Option<RegisterId> {
        let size = Some(access.manner.size).filter(|&size| size > 1)?;
        let low = self.code.resized(&base.into(), 32);
        let residue = compute!(self.code, "and.b32", low, size - 1);
        Some(compute!(
            self.code,
            "setp.eq.u32",
            residue,
            access.offset.wrapping_neg().rem_euclid(size.into())
        ))
    }
}
