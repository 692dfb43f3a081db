//! Follows CUDA arrays, textures and surfaces, for the host checks. No check sees a kernel's fetches.

use gpusan_core::image::ImageKind;
use gpusan_core::memory::MemoryKind;

use super::context::current;
use super::function::Checkability;
use super::{Card, CardState};
use crate::abi::image::{ResourceDescription, TextureDescription};
use crate::backend::ApiCall;
use crate::error::Result;
use crate::model::allocations::{Family, NewAllocation, Release};
use crate::model::arrays::ArrayShape;
use crate::model::clock::Stamp;
use crate::model::images::ImageHandle;
use crate::model::launch::KernelLaunch;
use crate::model::{CallOrigin, CallSite, ContextId};

impl Card {
    /// `shape` is `None` for a format that we do not know.
    pub fn note_array(
        &self,
        handle: u64,
        shape: Option<ArrayShape>,
        levels: Option<u32>,
        by: CallSite,
    ) -> Result {
        let (context, host) = (current()?, &mut self.lock().host);
        host.arrays.forget(handle);
        if let Some(shape) = shape.filter(|_| !by.is_closed()) {
            let family = if levels.is_some() { Family::MipmappedArray } else { Family::Array };
            let request = NewAllocation::new(
                shape.total_bytes(levels.unwrap_or(1)),
                MemoryKind::Array,
                family,
                context,
                by,
            );
            let seq = host.order.next_seq();
            let region = host.allocations.insert_placeless(request, seq);
            host.add_array(handle, &region, shape, levels);
        }
        Ok(())
    }

    pub fn destroy_array(&self, handle: u64, is_mipmapped: bool, call: &ApiCall) -> Result {
        let (by, mut state) = (call.site(), self.lock());
        let (array, how) = match is_mipmapped {
            true => (
                state.host.arrays.levels(handle).map(|levels| levels[0]),
                Release::DestroyMipmappedArray,
            ),
            false => (state.host.arrays.get(handle), Release::DestroyArray),
        };
        let Ok(array) = array else {
            drop(state);
            return call.forward();
        };
        let context = state.host.allocations.check_call_to_free(array.address, how)?.context;
        let has_captures = state.has_captures();
        drop(state);
        if !has_captures {
            self.synchronize_context(context)?;
        }
        call.forward()?;
        let host = &mut self.lock().host;
        let seq = host.order.next_seq();
        host.allocations.free(array.allocation, seq, by);
        Ok(())
    }

    pub fn note_image(
        &self,
        number: u64,
        resource: &ResourceDescription,
        texture: Option<&TextureDescription>,
        by: CallSite,
    ) -> Result {
        let kind = if texture.is_some() { ImageKind::Texture } else { ImageKind::Surface };
        let (handle, host) =
            (ImageHandle { context: current()?, kind, number }, &mut self.lock().host);
        match resource.image(texture, host) {
            Ok(image) if !by.is_closed() => host.add_image(handle, image, by),
            _ => host.forget_image(handle),
        }
        Ok(())
    }

    pub fn destroy_image(&self, kind: ImageKind, number: u64, call: &ApiCall) -> Result {
        let (handle, by) =
            (ImageHandle { context: current().unwrap_or_default(), kind, number }, call.site());
        let mut state = self.lock();
        if state.host.knows_image(handle) {
            state.host.notice_polls(|_| true);
            state.host.destroy_image(handle, by)?;
        }
        drop(state);
        call.forward()
    }
}

impl CardState {
    /// Checks the textures and surfaces among a launch's arguments.
    pub(super) fn pass_images(
        &mut self,
        launch: &KernelLaunch,
        context: ContextId,
        stamp: &Stamp,
        origin: &CallOrigin,
    ) {
        let function =
            self.contexts.get(&context).and_then(|own| own.functions.get(&launch.function));
        let Some(Checkability::Checked(checked)) = function.map(|function| &function.code) else {
            return;
        };
        for (kind, number) in checked.source.images_in(launch.arguments.buffer()) {
            self.host.pass_image(ImageHandle { context, kind, number }, stamp, origin);
        }
    }
}
