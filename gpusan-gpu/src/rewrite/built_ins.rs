//! The calls that are left after inlining: of the driver's functions, and of no function at all.

use gpusan_core::fault::Use;
use gpusan_ptx::instruction::{Instruction, Operand};
use gpusan_ptx::ir::RegisterId;

use super::{Rewriter, Role};
use crate::code::{compute, emit, unless};
use crate::layout::Kind;
use crate::program::printf::arguments_of;

impl Rewriter<'_> {
    pub(super) fn built_in(&mut self, index: usize, call: Instruction) {
        if self.program.assertions.contains_key(&index) {
            self.report_fatal(Role::Assertion(index));
        }
        self.make_defined(&call);
        let called = |name| {
            arguments_of(&self.program.module, &call, name).filter(|_| self.program.replaces_heap())
        };
        let (name, own, given): (_, &[Operand], _) = match (called("malloc"), called("free")) {
            (Some(size), _) => {
                ("gpusan_malloc", &[u32::from(self.variant.checks.init).into()], size)
            }
            (_, Some(block)) => ("gpusan_free", &[], block),
            _ => return self.push_original(call),
        };
        let first = [self.scope(0).into(), self.site(Role::Call).into()];
        self.call(call.written().first().copied(), name, [&first, own, given].concat());
    }

    /// A pointer that is undefined, or that a skipped load gave, has been reported as that.
    pub(super) fn bad_call(&mut self, pointer: RegisterId) {
        self.require_defined(pointer, Use::Address);
        let is_null = compute!(self.code, "setp.eq.u64", pointer, 0);
        let mut is_quiet =
            compute!(self.code, "setp.ne.and.u32", self.tags.has_skipped, 0, is_null);
        if let Some(undefined) = self.is_undefined(pointer) {
            is_quiet = compute!(self.code, "or.pred", is_quiet, undefined);
        }
        let (end, site) = (self.code.open(unless(is_quiet)), self.site(Role::Call));
        self.report(Kind::BadAccess, site, 0.into(), [pointer.into(), 0.into()]);
        self.code.close(end);
        emit!(self.code, "mov.u32", self.tags.has_skipped, 1);
    }
}
