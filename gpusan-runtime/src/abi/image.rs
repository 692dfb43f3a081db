//! The structures that describe arrays, textures and surfaces.

use gpusan_core::image::{
    AddressMode, ChannelKind, Image, ImageLayout, ImageLevel, Sampling, TexelFormat,
};

use crate::error::{Refusal, Result, require};
use crate::model::HostChecks;
use crate::model::arrays::{ArrayShape, CudaArray};

/// The numbers of `CUresourcetype`.
pub mod resource {
    pub const ARRAY: u32 = 0;
    pub const MIPMAPPED_ARRAY: u32 = 1;
    pub const LINEAR: u32 = 2;
    pub const PITCHED: u32 = 3;
}

/// The flags of `CUDA_TEXTURE_DESC`.
pub mod sampling {
    pub const READ_AS_INTEGER: u32 = 0x1;
    pub const NORMALIZED_COORDINATES: u32 = 0x2;
    pub const SRGB: u32 = 0x10;
    pub const PLAIN_TRILINEAR: u32 = 0x20;
    pub const SEAMLESS_CUBEMAP: u32 = 0x40;
}

/// Each `CUarray_format` of plain channels, with their kind and size.
const PLAIN_FORMATS: [(u32, ChannelKind, u8); 8] = [
    (0x01, ChannelKind::Unsigned, 1),
    (0x02, ChannelKind::Unsigned, 2),
    (0x03, ChannelKind::Unsigned, 4),
    (0x08, ChannelKind::Signed, 1),
    (0x09, ChannelKind::Signed, 2),
    (0x0a, ChannelKind::Signed, 4),
    (0x10, ChannelKind::Float, 2),
    (0x20, ChannelKind::Float, 4),
];
/// Twelve normalized formats start here: unsigned and signed, each of 8 and 16 bits, each of 1, 2 and 4 channels.
pub const FIRST_NORMALIZED: u32 = 0xc0;

/// A `CUarray_format` and a number of channels, which the structures have side by side.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub struct FormatNumbers {
    pub format: u32,
    pub channels: u32,
}

impl FormatNumbers {
    pub fn read(self) -> Result<TexelFormat> {
        let Self { format, channels } = self;
        require!(
            matches!(channels, 1 | 2 | 4),
            "an element has 1, 2 or 4 channels, not {channels}"
        );
        let channels = channels as u8;
        if let Some(&(_, kind, channel_bytes)) = PLAIN_FORMATS.iter().find(|own| own.0 == format) {
            return Ok(TexelFormat { kind, channel_bytes, channels, is_normalized: false });
        }
        match format.wrapping_sub(FIRST_NORMALIZED) as usize {
            index @ ..12 => {
                require!(channels == 1 << (index % 3), "the format has another number of channels");
                let kind = [ChannelKind::Unsigned, ChannelKind::Signed][index / 6];
                Ok(TexelFormat {
                    kind,
                    channel_bytes: [1, 2][index / 3 % 2],
                    channels,
                    is_normalized: true,
                })
            }
            _ if matches!(format, 0x50 | 0x91..=0xb5) => {
                Err(Refusal::unsupported("packed, compressed and video formats"))
            }
            _ => Err(Refusal::invalid(format!("there is no format {format:#x}"))),
        }
    }

    pub fn of(format: TexelFormat) -> Self {
        let numbers =
            PLAIN_FORMATS.iter().map(|own| own.0).chain(FIRST_NORMALIZED..FIRST_NORMALIZED + 12);
        let mut all =
            numbers.map(|number| Self { format: number, channels: format.channels.into() });
        all.find(|own| own.read().is_ok_and(|own| own == format)).unwrap_or_default()
    }
}

/// `CUDA_ARRAY_DESCRIPTOR`
#[repr(C)]
pub struct FlatArrayDescription {
    pub size: [u64; 2],
    pub format: FormatNumbers,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ArrayDescription {
    pub size: [u64; 3],
    pub format: FormatNumbers,
    pub flags: u32,
}

impl From<FlatArrayDescription> for ArrayDescription {
    fn from(FlatArrayDescription { size: [width, height], format }: FlatArrayDescription) -> Self {
        Self { size: [width, height, 0], format, flags: 0 }
    }
}

impl ArrayDescription {
    pub fn of(ArrayShape { size, format, flags }: ArrayShape) -> Self {
        Self { size, format: FormatNumbers::of(format), flags }
    }

    pub fn read(self) -> Result<ArrayShape> {
        Ok(ArrayShape { size: self.size, format: self.format.read()?, flags: self.flags })
    }
}

/// The head of `CUDA_RESOURCE_DESC`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ResourceDescription {
    pub kind: u32,
    /// An array's handle, or an address.
    pub memory: u64,
    pub format: FormatNumbers,
    /// Linear memory's bytes, or pitched memory's width, height and pitch.
    pub sizes: [u64; 3],
}

/// The head of `CUDA_TEXTURE_DESC`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct TextureDescription {
    pub address_modes: [u32; 3],
    pub filter: u32,
    pub flags: u32,
    pub anisotropy: u32,
    pub level_filter: u32,
    pub level_bias: f32,
    pub level_limits: [f32; 2],
    pub border: [f32; 4],
}

impl TextureDescription {
    fn read(&self, format: TexelFormat) -> Result<Sampling> {
        use AddressMode::{Border, Clamp, Mirror, Wrap};
        require!(self.address_modes.iter().all(|&mode| mode < 4), "there is no such address mode");
        require!(self.filter | self.level_filter <= 1, "there is no such filter mode");
        require!(self.flags < 0x80, "{:#x} is no valid set of flags", self.flags);
        let has = |flag| self.flags & flag != 0;
        let can_be_fraction = format.kind != ChannelKind::Float && format.channel_bytes < 4;
        Ok(Sampling {
            address_modes: self
                .address_modes
                .map(|mode| [Wrap, Clamp, Mirror, Border][mode as usize]),
            border: self.border,
            is_filtered: self.filter == 1,
            has_normalized_coordinates: has(sampling::NORMALIZED_COORDINATES),
            reads_fractions: format.is_normalized
                || can_be_fraction && !has(sampling::READ_AS_INTEGER),
            is_srgb: has(sampling::SRGB),
            is_seamless: has(sampling::SEAMLESS_CUBEMAP),
            is_anisotropic: self.anisotropy > 1,
            blends_levels: self.level_filter == 1,
            level_bias: self.level_bias,
            level_limits: self.level_limits,
        })
    }
}

impl ResourceDescription {
    /// A texture of it, or with no description of one a surface.
    pub fn image(&self, texture: Option<&TextureDescription>, host: &HostChecks) -> Result<Image> {
        let of_levels = |levels: &[CudaArray]| -> Result<_> {
            let shape = host.live_array(levels[0])?.shape;
            Ok((shape.format, shape.layout(), levels.iter().map(CudaArray::level).collect()))
        };
        let in_memory = |format, layout, [width, height]: [u64; 2], row_bytes| {
            let size = [width, height, 1].map(|size| size.try_into().unwrap_or(u32::MAX));
            (format, layout, vec![ImageLevel { address: self.memory, size, row_bytes }])
        };
        let [first, height, pitch] = self.sizes;
        let (format, layout, levels) = match self.kind {
            resource::ARRAY => of_levels(&[host.arrays.get(self.memory)?])?,
            resource::MIPMAPPED_ARRAY => of_levels(host.arrays.levels(self.memory)?)?,
            resource::LINEAR => {
                let format = self.format.read()?;
                in_memory(
                    format,
                    ImageLayout::Indexed,
                    [first / u64::from(format.bytes()), 1],
                    first,
                )
            }
            resource::PITCHED => {
                in_memory(self.format.read()?, ImageLayout::Plain, [first, height], pitch)
            }
            other => return Err(Refusal::invalid(format!("there is no type of resource {other}"))),
        };
        let dimensions = match self.kind {
            resource::ARRAY => host.arrays.get(self.memory)?.shape.dimensions(),
            resource::MIPMAPPED_ARRAY => host.arrays.levels(self.memory)?[0].shape.dimensions(),
            resource::LINEAR => 1,
            _ => 2,
        };
        Ok(Image {
            dimensions,
            format,
            layout,
            levels,
            sampling: texture.map(|it| it.read(format)).transpose()?,
        })
    }
}
