//! The lifetimes of texture and surface objects. Destroying one need not wait for its kernels.

use std::sync::Arc;

use gpusan_core::fault::{Access, AccessMode, Fault};
use gpusan_core::image::{Image, ImageFault, ImageKind};
use gpusan_core::memory::{AllocationId, MemoryKind};
use rustc_hash::FxHashMap;

use super::allocations::{Family, NewAllocation, Release};
use super::clock::{Chain, Stamp};
use super::{CallOrigin, CallSite, ContextId, HostChecks};
use crate::error::{Refusal, Result};

/// A handle means something only in its context.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ImageHandle {
    pub context: ContextId,
    pub kind: ImageKind,
    pub number: u64,
}

pub(super) struct ImageObject {
    /// Holds its lifetime, and the calls that began and ended that.
    allocation: AllocationId,
    image: Arc<Image>,
    /// The latest launch of each chain that has used it.
    users: FxHashMap<Chain, (Stamp, CallOrigin)>,
}

pub(super) type ImageObjects = FxHashMap<ImageHandle, ImageObject>;

impl HostChecks {
    pub fn add_image(&mut self, handle: ImageHandle, image: Image, call: CallSite) {
        if self.images.len().is_power_of_two() {
            self.images.retain(|_, own| self.allocations.get(own.allocation).is_some());
        }
        let request = NewAllocation::new(
            0,
            MemoryKind::Image(handle.kind),
            Family::Image,
            handle.context,
            call,
        );
        let allocation = self.allocations.insert_placeless(request, self.order.next_seq()).id;
        self.images.insert(
            handle,
            ImageObject { allocation, image: image.into(), users: FxHashMap::default() },
        );
    }

    /// A card has used a handle again, for an object that we do not follow.
    pub fn forget_image(&mut self, handle: ImageHandle) {
        self.images.remove(&handle);
    }

    pub fn knows_image(&self, handle: ImageHandle) -> bool {
        self.images.contains_key(&handle)
    }

    pub fn destroy_image(&mut self, handle: ImageHandle, call: CallSite) -> Result {
        self.notice_signals();
        let unknown =
            || Refusal::invalid("the object was destroyed, or never created in this context");
        let own = self.images.get_mut(&handle).ok_or_else(unknown)?;
        let (id, users) = (own.allocation, std::mem::take(&mut own.users));
        let base = self.allocations.get(id).ok_or_else(unknown)?.region.base;
        let object =
            self.allocations.check_call_to_free(base, Release::DestroyImage)?.region.object();
        let unawaited = users.into_values().filter(|(stamp, _)| !self.order.has_host_seen(stamp));
        if let Some((_, user)) = unawaited.max_by_key(|(stamp, _)| stamp.seq) {
            self.report_freed_in_use(object, &call, user);
        }
        self.allocations.free(id, self.order.next_seq(), call);
        Ok(())
    }

    /// The image that a launch finds under a handle.
    pub fn use_image(
        &mut self,
        handle: ImageHandle,
        stamp: &Stamp,
        user: &CallOrigin,
    ) -> std::result::Result<Arc<Image>, ImageFault> {
        let unknown = || ImageFault::Unknown { kind: handle.kind, handle: handle.number };
        let own = self.images.get_mut(&handle).ok_or_else(unknown)?;
        let (found, image) =
            (self.allocations.get(own.allocation).ok_or_else(unknown)?, own.image.clone());
        match &found.freed {
            None => drop(own.users.insert(stamp.chain, (stamp.clone(), user.clone()))),
            Some((seq, _)) if *seq < stamp.seq => {
                return Err(ImageFault::Destroyed { object: found.region.object() });
            }
            Some((_, call)) => self.report_freed_in_use(found.region.object(), call, user.clone()),
        }
        Ok(image)
    }

    /// For a card, which does not tell what a kernel fetches: checks that an image which is an
    /// argument is alive, and its memory too.
    pub fn pass_image(&mut self, handle: ImageHandle, stamp: &Stamp, user: &CallOrigin) {
        let fault = match self.use_image(handle, stamp, user) {
            Ok(image) => {
                let access = Access { mode: AccessMode::Read, bytes: image.format.bytes().into() };
                let fault = self.allocations.place(image.levels[0].address, access, false).err();
                fault.filter(|fault| matches!(fault, Fault::UseAfterFree { .. }))
            }
            Err(ImageFault::Unknown { .. }) => None,
            Err(fault) => Some(Fault::Image(fault)),
        };
        fault.into_iter().for_each(|fault| self.report(fault, user.clone()));
    }
}
