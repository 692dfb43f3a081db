//! Lowers the instructions of textures and surfaces.

use gpusan_ptx::instruction::{Address, Base, Operand, Type};
use gpusan_ptx::op::{FetchKind, ImageAction, ImageOp};

use super::body::Lowering;
use super::memory::{PLAIN_READ, PLAIN_WRITE};
use crate::program::{ImageAccess, LoweredAccess, Rare, Transfer, Value, Width};

impl Lowering<'_> {
    fn sources(&mut self, operands: &[Operand], ty: Type) -> Option<Vec<Value>> {
        operands.iter().map(|operand| self.source(operand, ty)).collect()
    }

    pub fn image(&mut self, image: ImageOp) -> Option<()> {
        let ImageOp { action, geometry, element, .. } = image;
        let (is_fetch, is_store) =
            (matches!(action, ImageAction::Fetch(_)), matches!(action, ImageAction::Store(_)));
        let is_float = is_fetch && action != ImageAction::Fetch(FetchKind::ByIndex);
        let coordinates =
            self.sources(image.coordinates, if is_float { Type::F32 } else { Type::S32 })?;
        let layer =
            image.layer.map_or(Some(None), |layer| self.source(layer, Type::S32).map(Some))?;
        let level =
            image.level.map_or(Some(None), |level| self.source(level, Type::F32).map(Some))?;
        let gradients = match image.gradients {
            Some([x, y]) => Some([self.sources(x, Type::F32)?, self.sources(y, Type::F32)?]),
            None => None,
        };
        let base = self.source(image.handle, Type::B64)?;
        let part = |value| {
            if is_store { self.source(value, element).map(Some) } else { self.destination(value) }
        };
        let parts: Vec<_> = image.values.iter().map(part).collect::<Option<_>>()?;
        let is_sound = parts.iter().flatten().all(|part| part.width == Width::of(element));
        let size = Some(element.bytes() * parts.len() as u32)
            .filter(|&size| is_sound && (size == 16 || !is_fetch))?;
        let anywhere = Address { base: Base::Absolute, offset: 0 };
        let access =
            self.access(anywhere, None, size, if is_store { PLAIN_WRITE } else { PLAIN_READ })?;
        let tag = self.temporary(Width::Narrow).slot;
        let access = LoweredAccess { base, tag, is_image: true, is_read_only: is_fetch, ..access };
        let transfer = Transfer { access, element, parts };
        let lowered =
            ImageAccess { action, geometry, transfer, layer, coordinates, level, gradients };
        self.emit_rare(Rare::Image(Box::new(lowered)));
        Some(())
    }
}
