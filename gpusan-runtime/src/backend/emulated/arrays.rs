//! CUDA arrays, textures and surfaces, with the limits that a card puts on them.
//!
//! The handle of an array is its address, which only images and copies for arrays may use.

use gpusan_core::fault::{Access, AccessMode, BadAddress, Fault};
use gpusan_core::image::{Image, ImageKind, ImageLayout, TexelFormat};
use gpusan_core::memory::MemoryKind;

use super::Driver;
use super::profile::TEXTURE_ALIGNMENT;
use crate::abi::image::{ArrayDescription, ResourceDescription, TextureDescription, resource};
use crate::error::{Code, Refusal, Result, require};
use crate::model::CallSite;
use crate::model::allocations::{Family, Release};
use crate::model::arrays::{ArrayShape, flag};
use crate::model::command::Command;
use crate::model::images::ImageHandle;
use crate::model::transfer::{Copy, Fill};

/// In elements, for every format.
const LONGEST_LINEAR_TEXTURE: u32 = 1 << 28;
pub const PITCH_ALIGNMENT: u64 = 32;
const LARGEST_1D: u32 = 1 << 17;
const LARGEST_2D: [u32; 2] = [1 << 17, 1 << 16];
const LARGEST_3D: [[u32; 3]; 2] = [[1 << 14; 3], [1 << 13, 1 << 13, 1 << 15]];
/// Of a layer, a cubemap, a mipmap, an array for gathering, and a surface of one dimension.
const LONGEST_SIDE: u32 = 1 << 15;
const MOST_LAYERS: u32 = 2048;
const LARGEST_PITCHED: [u32; 3] = [1 << 17, 65000, (2 << 20) - 32];

/// In elements.
pub fn longest_linear_texture(format: TexelFormat) -> u64 {
    (1 << 32) / u64::from(format.bytes().max(4))
}

/// The device attributes that are limits of textures and surfaces.
pub fn limit(attribute: u32) -> Option<u32> {
    let within = |first: u32| (attribute - first) as usize;
    Some(match attribute {
        21 => LARGEST_1D,
        22..=23 => LARGEST_2D[within(22)],
        24..=26 => LARGEST_3D[0][within(24)],
        47..=49 => LARGEST_3D[1][within(47)],
        56..=57 => LARGEST_2D[within(56)],
        58..=60 => LARGEST_3D[0][within(58)],
        27 | 28 | 42 | 45 | 46 | 52 | 53 | 55 | 61 | 63 | 64 | 66 | 67 | 73 | 74 | 77 => {
            LONGEST_SIDE
        }
        29 | 43 | 62 | 65 => MOST_LAYERS,
        54 | 68 => MOST_LAYERS / 6 * 6,
        69 => LONGEST_LINEAR_TEXTURE,
        70..=72 => LARGEST_PITCHED[within(70)],
        _ => return None,
    })
}

fn check_shape(shape: &ArrayShape, is_mipmapped: bool) -> Result {
    const FOR_GRAPHICS: u32 = 0x10 | 0x20 | 0x100;
    const MAPPED_LATER: u32 = 0x40 | 0x80;
    let ArrayShape { size: size @ [width, height, depth], flags, .. } = *shape;
    require!(flags < 0x200, "{flags:#x} is no valid set of flags");
    if flags & (FOR_GRAPHICS | MAPPED_LATER) != 0 {
        return Err(Refusal::unsupported(
            "arrays that are sparse, mapped later, or for graphics or video",
        ));
    }
    let (layout, gathers) = (shape.layout(), flags & flag::GATHER != 0);
    let is_formed = match layout {
        ImageLayout::Cubemap => width == height && depth == 6,
        ImageLayout::LayeredCubemap => width == height && depth > 0 && depth.is_multiple_of(6),
        ImageLayout::Layered => depth > 0,
        _ => height > 0 || depth == 0,
    };
    require!(
        width > 0 && is_formed,
        "no array with these flags has the size {width} x {height} x {depth}"
    );
    require!(
        !gathers || height > 0 && depth == 0,
        "only an array of two dimensions can be gathered from"
    );
    let fits = |most: [u32; 3]| size.iter().zip(most).all(|(&own, most)| own <= most.into());
    let is_within = match (height, depth) {
        _ if layout != ImageLayout::Plain => fits([LONGEST_SIDE, LONGEST_SIDE, MOST_LAYERS]),
        (_, 1..) => LARGEST_3D.into_iter().any(fits),
        _ if is_mipmapped || gathers || height == 0 && flags & flag::SURFACE != 0 => {
            fits([LONGEST_SIDE; 3])
        }
        (0, _) => fits([LARGEST_1D, 0, 0]),
        _ => fits([LARGEST_2D[0], LARGEST_2D[1], 0]),
    };
    require!(
        is_within,
        "the size {width} x {height} x {depth} is past the device's limit for such an array"
    );
    Ok(())
}

/// For a texture of linear or pitched memory.
fn check_memory(image: &Image) -> Result {
    let (level, [width, height, _]) = (&image.levels[0], image.levels[0].size);
    require!(
        level.address != 0 && level.address.is_multiple_of(TEXTURE_ALIGNMENT),
        "the address is null, or no multiple of {TEXTURE_ALIGNMENT}"
    );
    if image.layout == ImageLayout::Indexed {
        let most = longest_linear_texture(image.format);
        require!(
            u64::from(width) <= most,
            "the texture has {width} elements, and the limit is {most}"
        );
        return Ok(());
    }
    let (pitch, [most_width, most_height, most_pitch]) = (level.row_bytes, LARGEST_PITCHED);
    require!(
        width <= most_width && height <= most_height && pitch <= most_pitch.into(),
        "the size {width} x {height} or the pitch {pitch} is past the device's limit"
    );
    require!(
        pitch.is_multiple_of(PITCH_ALIGNMENT),
        "the pitch, {pitch}, is no multiple of {PITCH_ALIGNMENT}"
    );
    Ok(())
}

impl Driver {
    pub fn create_array(
        &mut self,
        shape: ArrayShape,
        levels: Option<u32>,
        call: CallSite,
    ) -> Result<u64> {
        check_shape(&shape, levels.is_some())?;
        let family = if levels.is_some() { Family::MipmappedArray } else { Family::Array };
        let handle = self.allocate_now(
            shape.total_bytes(levels.unwrap_or(1)),
            MemoryKind::Array,
            family,
            call,
        )?;
        let region =
            self.host.allocations.live_at(handle).expect("it was just allocated").region.clone();
        self.host.add_array(handle, &region, shape, levels);
        Ok(handle)
    }

    pub fn destroy_array(&mut self, handle: u64, is_mipmapped: bool, call: CallSite) -> Result {
        require!(CUDA_ERROR_INVALID_HANDLE: handle != 0, "the array is null");
        self.free_now(
            handle,
            if is_mipmapped { Release::DestroyMipmappedArray } else { Release::DestroyArray },
            call,
        )
    }

    pub fn array_level(&mut self, handle: u64, level: u32) -> Result<u64> {
        let levels = self.host.arrays.levels(handle)?;
        require!(
            (level as usize) < levels.len(),
            "there is no level {level}, only {}",
            levels.len()
        );
        let array = self.host.live_array(levels[level as usize])?;
        self.host.arrays.name_level(array.address, array);
        Ok(array.address)
    }

    pub fn describe_array(&self, handle: u64) -> Result<ArrayDescription> {
        Ok(ArrayDescription::of(self.host.live_array(self.host.arrays.get(handle)?)?.shape))
    }

    /// Refuses a copy or memset that takes the handle of an array for a pointer.
    pub(super) fn check_not_array(&self, command: &Command) -> Result {
        let is_array = |&at: &u64| {
            self.host.allocations.live_at(at).is_some_and(|it| it.region.kind == MemoryKind::Array)
        };
        let (Command::Copy(Copy { to, extent, .. }) | Command::Fill(Fill { to, extent, .. })) =
            command
        else {
            return Ok(());
        };
        let Some(address) = command.addresses().find(is_array) else { return Ok(()) };
        let mode = if address == to.address { AccessMode::Write } else { AccessMode::Read };
        let fault = Fault::InvalidAddress {
            access: Access { mode, bytes: extent.bytes() },
            address,
            why: BadAddress::ArrayHandle,
        };
        Err(Refusal::fault(Code::CUDA_ERROR_INVALID_VALUE, fault)
            .with_targets(to.span(*extent, &self.host.allocations)))
    }

    pub fn create_image(
        &mut self,
        resource: ResourceDescription,
        texture: Option<TextureDescription>,
        call: CallSite,
    ) -> Result<u64> {
        let (context, image) = (self.current()?, resource.image(texture.as_ref(), &self.host)?);
        let kind = if texture.is_some() { ImageKind::Texture } else { ImageKind::Surface };
        require!(
            texture.is_some() || resource.kind == resource::ARRAY,
            "a surface must be of an array"
        );
        if resource.kind >= resource::LINEAR {
            check_memory(&image)?;
        }
        self.last_image += 1;
        let number = self.last_image;
        self.image_descriptions.insert(number, (resource, texture));
        self.host.add_image(ImageHandle { context, kind, number }, image, call);
        Ok(number)
    }

    pub fn destroy_image(&mut self, kind: ImageKind, number: u64, call: CallSite) -> Result {
        let context = self.current()?;
        if number == 0 {
            return Ok(());
        }
        self.notice_polls();
        self.host.destroy_image(ImageHandle { context, kind, number }, call)?;
        self.image_descriptions.remove(&number);
        self.retire();
        Ok(())
    }

    pub fn describe_image(
        &self,
        number: u64,
    ) -> Result<(ResourceDescription, Option<TextureDescription>)> {
        let found = self.image_descriptions.get(&number).copied();
        found.ok_or_else(|| Refusal::invalid("the object was destroyed, or never created"))
    }

    pub fn describe_texture(&self, number: u64) -> Result<TextureDescription> {
        self.describe_image(number)?.1.ok_or_else(|| Refusal::invalid("the object is a surface"))
    }
}
