//! CUDA arrays, and texture and surface objects.

use gpusan_core::image::{ChannelKind, TexelFormat};

use super::Cudart;
use super::copy::Extent3d;
use super::error::{
    CudartError, CudartResult, INVALID_CHANNELS, INVALID_FILTER, INVALID_NORMALIZATION,
};
use crate::abi::image::{
    ArrayDescription, FIRST_NORMALIZED, FormatNumbers, ResourceDescription, TextureDescription,
    resource, sampling,
};
use crate::abi::{In, Out};
use crate::api::call::Call;
use crate::api::image::{
    cuArrayDestroy, cuDeviceGetTexture1DLinearMaxWidth, cuMipmappedArrayDestroy,
};
use crate::error::Refusal;
use crate::model::arrays::flag;

/// By `cudaChannelFormatKind`.
const KINDS: [ChannelKind; 3] = [ChannelKind::Signed, ChannelKind::Unsigned, ChannelKind::Float];
/// From here on, twelve kinds stand for the driver's normalized formats.
const FIRST_NORMALIZED_KIND: u32 = 5;
const NO_KIND: u32 = 3;

/// `cudaChannelFormatDesc`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct ChannelFormat {
    bits: [u32; 4],
    kind: u32,
}

impl ChannelFormat {
    fn read(self) -> CudartResult<FormatNumbers> {
        let channels = self.bits.iter().take_while(|&&bits| bits == self.bits[0]).count();
        let is_even = channels != 3 && self.bits[channels..].iter().all(|&bits| bits == 0);
        let numbers =
            match (KINDS.get(self.kind as usize), self.kind.wrapping_sub(FIRST_NORMALIZED_KIND)) {
                (Some(&kind), _) if matches!(self.bits[0], 8 | 16 | 32) => {
                    let channel_bytes = (self.bits[0] / 8) as u8;
                    FormatNumbers::of(TexelFormat {
                        kind,
                        channel_bytes,
                        channels: channels as u8,
                        is_normalized: false,
                    })
                }
                (None, index @ ..12) => {
                    FormatNumbers { format: FIRST_NORMALIZED + index, channels: channels as u32 }
                }
                (None, _) if (NO_KIND + 1..32).contains(&self.kind) => {
                    return Err(Refusal::unsupported("packed, compressed and video formats").into());
                }
                _ => FormatNumbers::default(),
            };
        let reason = "an element has 1, 2 or 4 channels, all of 8, 16 or 32 bits, and a float has at least 16";
        (is_even && numbers.read().is_ok())
            .then_some(numbers)
            .ok_or_else(|| CudartError::misuse(INVALID_CHANNELS, reason))
    }

    fn of(numbers: FormatNumbers) -> Self {
        let Ok(format) = numbers.read() else { return Self::default() };
        let bits = [0, 1, 2, 3].map(|channel| {
            8 * u32::from(format.channel_bytes) * u32::from(channel < format.channels)
        });
        let plain = KINDS.iter().take_while(|&&kind| kind != format.kind).count() as u32;
        let normalized = numbers.format.checked_sub(FIRST_NORMALIZED);
        Self { bits, kind: normalized.map_or(plain, |index| FIRST_NORMALIZED_KIND + index) }
    }
}

/// The head of `cudaResourceDesc`.
#[repr(C)]
struct ResourceParameters {
    kind: u32,
    memory: u64,
    format: ChannelFormat,
    sizes: [u64; 3],
}

impl ResourceParameters {
    fn read(self) -> CudartResult<ResourceDescription> {
        let Self { kind, memory, format, sizes } = self;
        let has_format = matches!(kind, resource::LINEAR | resource::PITCHED);
        let format = if has_format { format.read()? } else { FormatNumbers::default() };
        Ok(ResourceDescription { kind, memory, format, sizes })
    }
}

/// `cudaTextureDesc`
#[repr(C)]
struct TextureParameters {
    address_modes: [u32; 3],
    filter: u32,
    reads_fractions: u32,
    is_srgb: u32,
    border: [f32; 4],
    is_normalized: u32,
    anisotropy: u32,
    level_filter: u32,
    level_bias: f32,
    level_limits: [f32; 2],
    is_plain_trilinear: u32,
    is_seamless: u32,
}

impl TextureParameters {
    fn read(&self, format: TexelFormat) -> CudartResult<TextureDescription> {
        let (is_integer, reads_fractions) =
            (format.kind != ChannelKind::Float && !format.is_normalized, self.reads_fractions != 0);
        if is_integer && !reads_fractions && self.filter != 0 {
            return Err(CudartError::misuse(
                INVALID_FILTER,
                "integers can be filtered only if they are read as normalized floats",
            ));
        }
        if reads_fractions && (format.kind == ChannelKind::Float || format.channel_bytes == 4) {
            return Err(CudartError::misuse(
                INVALID_NORMALIZATION,
                "only integers of 8 and 16 bits can be read as normalized floats",
            ));
        }
        let switches = [
            (u32::from(!reads_fractions), sampling::READ_AS_INTEGER),
            (self.is_normalized, sampling::NORMALIZED_COORDINATES),
            (self.is_srgb, sampling::SRGB),
            (self.is_plain_trilinear, sampling::PLAIN_TRILINEAR),
            (self.is_seamless, sampling::SEAMLESS_CUBEMAP),
        ];
        let flags =
            switches.into_iter().filter(|&(is_on, _)| is_on != 0).map(|(_, flag)| flag).sum();
        let Self {
            address_modes,
            filter,
            anisotropy,
            level_filter,
            level_bias,
            level_limits,
            border,
            ..
        } = *self;
        Ok(TextureDescription {
            address_modes,
            filter,
            flags,
            anisotropy,
            level_filter,
            level_bias,
            level_limits,
            border,
        })
    }

    fn of(description: TextureDescription) -> Self {
        let TextureDescription {
            address_modes,
            filter,
            flags,
            anisotropy,
            level_filter,
            level_bias,
            level_limits,
            border,
        } = description;
        let has = |flag: u32| u32::from(flags & flag != 0);
        Self {
            address_modes,
            filter,
            reads_fractions: 1 - has(sampling::READ_AS_INTEGER),
            is_srgb: has(sampling::SRGB),
            border,
            is_normalized: has(sampling::NORMALIZED_COORDINATES),
            anisotropy,
            level_filter,
            level_bias,
            level_limits,
            is_plain_trilinear: has(sampling::PLAIN_TRILINEAR),
            is_seamless: has(sampling::SEAMLESS_CUBEMAP),
        }
    }
}

fn allocate(
    call: &Call,
    out: Out<u64>,
    format: In<ChannelFormat>,
    size: Extent3d,
    levels: Option<u32>,
    flags: u32,
) -> CudartResult {
    out.set(0)?;
    let description = ArrayDescription {
        size: [size.width, size.height, size.depth],
        format: format.get()?.read()?,
        flags,
    };
    Ok(call.create_array(out, Ok(description), levels)?)
}

/// The one function that returns a structure.
pub mod format {
    use super::{Call, ChannelFormat};
    use crate::api::call::Library;

    struct Formats;

    impl Library for Formats {
        type Outcome = ChannelFormat;
        type Returned = ChannelFormat;
        const AFTER_PANIC: ChannelFormat = ChannelFormat { bits: [0; 4], kind: super::NO_KIND };

        fn finish(_: &Call, format: ChannelFormat) -> ChannelFormat {
            format
        }
    }

    entry_points! { Formats, call;
        fn cudaCreateChannelDesc(x: u32, y: u32, z: u32, w: u32, kind: u32) {
            ChannelFormat { bits: [x, y, z, w], kind }
        }
    }
}

entry_points! { Cudart, call;
    fn cudaMallocArray(out: Out<u64>, format: In<ChannelFormat>, width: u64, height: u64, flags: u32) {
        if flags & (flag::LAYERED | flag::CUBEMAP) != 0 {
            return Err(Refusal::invalid("layered arrays and cubemaps come from `cudaMalloc3DArray`").into());
        }
        allocate(call, out, format, Extent3d { width, height, depth: 0 }, None, flags)
    }

    fn cudaMalloc3DArray(out: Out<u64>, format: In<ChannelFormat>, size: Extent3d, flags: u32) {
        allocate(call, out, format, size, None, flags)
    }

    fn cudaMallocMipmappedArray(out: Out<u64>, format: In<ChannelFormat>, size: Extent3d, levels: u32, flags: u32) {
        allocate(call, out, format, size, Some(levels), flags)
    }

    fn cudaFreeArray(handle: u64) {
        Ok(if handle == 0 { Ok(()) } else { cuArrayDestroy(call, handle) }?)
    }

    fn cudaFreeMipmappedArray(handle: u64) {
        Ok(if handle == 0 { Ok(()) } else { cuMipmappedArrayDestroy(call, handle) }?)
    }

    fn cudaArrayGetInfo(format: Out<ChannelFormat>, size: Out<[u64; 3]>, flags: Out<u32>, handle: u64) {
        let description = call.driver()?.describe_array(handle)?;
        format.set_if_given(ChannelFormat::of(description.format))?;
        Ok(size.set_if_given(description.size).and(flags.set_if_given(description.flags))?)
    }

    fn cudaGetChannelDesc(out: Out<ChannelFormat>, handle: u64) {
        Ok(out.set(ChannelFormat::of(call.driver()?.describe_array(handle)?.format))?)
    }

    fn cudaDeviceGetTexture1DLinearMaxWidth(out: Out<u64>, format: In<ChannelFormat>, device: i32) {
        let FormatNumbers { format, channels } = format.get()?.read()?;
        Ok(cuDeviceGetTexture1DLinearMaxWidth(call, out, format, channels, device)?)
    }

    fn cudaCreateTextureObject(out: Out<u64>, resource: In<ResourceParameters>, texture: In<TextureParameters>, view: In<u8>) {
        if !view.is_null() {
            return Err(Refusal::unsupported("resource views").into());
        }
        let resource = resource.get()?.read()?;
        let format = resource.image(None, &call.driver()?.host)?.format;
        Ok(call.create_image(out, Ok(resource), Some(Ok(texture.get()?.read(format)?)))?)
    }

    fn cudaCreateSurfaceObject(out: Out<u64>, resource: In<ResourceParameters>) {
        Ok(call.create_image(out, Ok(resource.get()?.read()?), None)?)
    }

    fn cudaGetTextureObjectResourceDesc | cudaGetSurfaceObjectResourceDesc(out: Out<ResourceParameters>, handle: u64) {
        let (ResourceDescription { kind, memory, format, sizes }, _) = call.driver()?.describe_image(handle)?;
        Ok(out.set(ResourceParameters { kind, memory, format: ChannelFormat::of(format), sizes })?)
    }

    fn cudaGetTextureObjectTextureDesc(out: Out<TextureParameters>, handle: u64) {
        Ok(out.set(TextureParameters::of(call.driver()?.describe_texture(handle)?))?)
    }
}
