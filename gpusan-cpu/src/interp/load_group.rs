//! Carries out a group of shared loads in one step.

use super::machine::Machine;
use crate::checks::KernelCheck;
use crate::memory::access::GroupAccess;
use crate::memory::bytes::Bytes;
use crate::memory::group::read_words;
use crate::program::{LoadGroup, OpKind};
use crate::registers::LaneMask;

impl Machine<'_> {
    /// Gives up before it has done anything if a load would be a fault, or if a check has to see each one.
    #[inline(never)]
    pub fn load_group(&mut self, group: &LoadGroup, lanes: LaneMask) -> Option<()> {
        let access = &group.access;
        if self.checks.follows_registers(&self.cx, &[access.base], lanes) {
            return None;
        }
        self.cx.grid.program.vectors.run(
            #[inline(always)]
            || {
                let index = self.only_object(access, lanes)?;
                self.with_shared_part(
                    access,
                    lanes,
                    (index, group.span),
                    #[inline(always)]
                    |machine, first| {
                        let access = GroupAccess::new(first, group, index);
                        if machine.checks.follows_group(&machine.cx, &access) {
                            return None;
                        }
                        machine.checks.after_group(&mut machine.cx, &access);
                        machine.checks.on_compiled(&mut machine.cx, &group.results, lanes);
                        let cx = &mut machine.cx;
                        if read_words(cx.scratch.shared, &access, &mut cx.registers).is_none() {
                            machine.read_members(&access);
                        }
                        Some(())
                    },
                )?
            },
        )
    }

    #[inline(always)]
    fn read_members(&mut self, GroupAccess { first, group, .. }: &GroupAccess) {
        let (cx, size) = (&mut self.cx, first.access.size);
        let (program, staging) = (cx.grid.program, &mut cx.worker.staging);
        for (member, op) in group.members.iter().zip(&program.ops[cx.pc as usize + 1..]) {
            let OpKind::Load(transfer) = &op.action else {
                unreachable!("its loads follow a group")
            };
            let bytes = Bytes::of_slice(&mut cx.scratch.shared[member.delta as usize..]);
            bytes.gather(first.offsets, first.lanes, size, &mut staging.data);
            staging.unpack(program.vectors, transfer, &mut cx.registers, first.lanes);
        }
    }
}
