//! Words for the faults of textures, surfaces and CUDA arrays.

use gpusan_core::image::{ImageFault, ImageKind, ImageLayout};

use super::{Wording, mode, object};

pub fn noun(kind: ImageKind) -> &'static str {
    match kind {
        ImageKind::Texture => "texture",
        ImageKind::Surface => "surface",
    }
}

/// What an image with this layout is, and what fetches from it.
fn layout(layout: ImageLayout) -> (&'static str, &'static str) {
    match layout {
        ImageLayout::Indexed => ("linear memory", "`tex1Dfetch`"),
        ImageLayout::Plain => ("a plain array or pitched memory", "`tex1D`, `tex2D` or `tex3D`"),
        ImageLayout::Layered => ("a layered array", "`tex1DLayered` or `tex2DLayered`"),
        ImageLayout::Cubemap => ("a cubemap", "`texCubemap`"),
        ImageLayout::LayeredCubemap => ("a layered cubemap", "`texCubemapLayered`"),
    }
}

pub fn word(fault: &ImageFault, in_kernel: bool) -> Wording {
    match fault {
        ImageFault::Unknown { kind, handle } => {
            Wording::new(format!("use of a handle that names no {} object", noun(*kind)))
                .note(format!("the handle is {handle:#x}"))
                .help("check that its creation succeeded, and on this device")
        }
        ImageFault::Destroyed { object: target } => {
            Wording::new(format!("use of {} that was destroyed", object(target)))
                .help("keep the object until the last kernel that uses it has ended")
        }
        ImageFault::WrongLayout { actual, used_as } => {
            let ((actual, function), (used_as, _)) = (layout(*actual), layout(*used_as));
            Wording::new(format!(
                "a texture of {actual} is fetched from as if it were of {used_as}"
            ))
            .help(format!("fetch from it with {function}"))
        }
        ImageFault::Outside { mode: own, object: target, axis, reached, size } => {
            let (own, target, unit) =
                (mode(*own), object(target), ["bytes of a row", "rows", "slices"][*axis]);
            let message = format!(
                "{own} outside {target}: it reaches {}..{} of the {size} {unit}",
                reached.start, reached.end
            );
            Wording::summarised(message, format!("{own} outside {target}")).help(match in_kernel {
                true => "a surface's x counts bytes; check each coordinate, or choose a boundary mode",
                false => "widths and x offsets count bytes, but elements in `cudaMemcpy3D` and in batches",
            })
        }
    }
}
