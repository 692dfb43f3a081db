//! CUDA arrays, and texture and surface objects.

use gpusan_core::image::ImageKind;

use super::call::{Call, Cuda};
use crate::abi::image::{
    ArrayDescription, FlatArrayDescription, FormatNumbers, ResourceDescription, TextureDescription,
};
use crate::abi::{In, Out};
use crate::backend::emulated::arrays::longest_linear_texture;
use crate::error::{Refusal, Result};

impl Call {
    /// `levels` is set for a mipmapped array.
    pub(super) fn create_array(
        &self,
        out: Out<u64>,
        description: Result<ArrayDescription>,
        levels: Option<u32>,
    ) -> Result {
        let shape = description.and_then(ArrayDescription::read);
        if let Some(card) = self.card() {
            self.forward()?;
            return card.note_array(out.get()?, shape.ok(), levels, self.site());
        }
        let mut driver = self.driver()?;
        out.make(|| driver.create_array(shape?, levels, self.site()))
    }

    /// A texture, or with no description of one a surface.
    pub(super) fn create_image(
        &self,
        out: Out<u64>,
        resource: Result<ResourceDescription>,
        texture: Option<Result<TextureDescription>>,
    ) -> Result {
        if let Some(card) = self.card() {
            self.forward()?;
            return card.note_image(
                out.get()?,
                &resource?,
                texture.transpose()?.as_ref(),
                self.site(),
            );
        }
        let mut driver = self.driver()?;
        out.make(|| driver.create_image(resource?, texture.transpose()?, self.site()))
    }
}

entry_points! { Cuda, call;
    fn cuArrayCreate_v2(out: Out<u64>, description: In<FlatArrayDescription>) as Shared {
        call.create_array(out, description.get().map(ArrayDescription::from), None)
    }

    fn cuArray3DCreate_v2(out: Out<u64>, description: In<ArrayDescription>) as Shared {
        call.create_array(out, description.get(), None)
    }

    fn cuMipmappedArrayCreate(out: Out<u64>, description: In<ArrayDescription>, levels: u32) as Shared {
        call.create_array(out, description.get(), Some(levels))
    }

    fn cuArrayDestroy(handle: u64) {
        call.driver()?.destroy_array(handle, false, call.site())
    } passthrough(card) {
        card.destroy_array(handle, false, call)
    }

    fn cuMipmappedArrayDestroy(handle: u64) {
        call.driver()?.destroy_array(handle, true, call.site())
    } passthrough(card) {
        card.destroy_array(handle, true, call)
    }

    fn cuMipmappedArrayGetLevel, cudaGetMipmappedArrayLevel(out: Out<u64>, handle: u64, level: u32) {
        let mut driver = call.driver()?;
        out.make(|| driver.array_level(handle, level))
    } passthrough(card) {
        call.forward()?;
        let (own, arrays) = (out.get()?, &mut card.lock().host.arrays);
        match arrays.levels(handle).ok().and_then(|levels| levels.get(level as usize)) {
            Some(&level) => arrays.name_level(own, level),
            None => arrays.forget(own),
        }
        Ok(())
    }

    fn cuArrayGetDescriptor_v2(out: Out<FlatArrayDescription>, handle: u64) {
        let ArrayDescription { size: [width, height, _], format, .. } = call.driver()?.describe_array(handle)?;
        out.set(FlatArrayDescription { size: [width, height], format })
    }

    fn cuArray3DGetDescriptor_v2(out: Out<ArrayDescription>, handle: u64) {
        out.set(call.driver()?.describe_array(handle)?)
    }

    fn cuDeviceGetTexture1DLinearMaxWidth(out: Out<u64>, format: u32, channels: u32, device: i32) {
        call.device(device)?;
        out.set(longest_linear_texture(FormatNumbers { format, channels }.read()?))
    }

    fn cuTexObjectCreate(out: Out<u64>, resource: In<ResourceDescription>, texture: In<TextureDescription>, view: In<u8>) as Shared {
        if !view.is_null() && call.card().is_none() {
            return Err(Refusal::unsupported("resource views"));
        }
        call.create_image(out, resource.get(), Some(texture.get()))
    }

    fn cuSurfObjectCreate(out: Out<u64>, resource: In<ResourceDescription>) as Shared {
        call.create_image(out, resource.get(), None)
    }

    fn cuTexObjectDestroy, cudaDestroyTextureObject(handle: u64) {
        call.driver()?.destroy_image(ImageKind::Texture, handle, call.site())
    } passthrough(card) {
        card.destroy_image(ImageKind::Texture, handle, call)
    }

    fn cuSurfObjectDestroy, cudaDestroySurfaceObject(handle: u64) {
        call.driver()?.destroy_image(ImageKind::Surface, handle, call.site())
    } passthrough(card) {
        card.destroy_image(ImageKind::Surface, handle, call)
    }

    fn cuTexObjectGetResourceDesc | cuSurfObjectGetResourceDesc(out: Out<ResourceDescription>, handle: u64) {
        out.set(call.driver()?.describe_image(handle)?.0)
    }

    fn cuTexObjectGetTextureDesc(out: Out<TextureDescription>, handle: u64) {
        out.set(call.driver()?.describe_texture(handle)?)
    }
}
