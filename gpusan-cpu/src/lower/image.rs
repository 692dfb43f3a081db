//! Lowers the instructions of textures and surfaces.

use gpusan_core::image::ImageKind;
use gpusan_ptx::instruction::{Address, Base, Opcode, Operand, Type};
use gpusan_ptx::op::{Alu, FetchKind, ImageAction, ImageOp, ImageQuery, Qualifier, Rounding};

use super::body::Lowering;
use super::bulk::REDUCTION;
use super::memory::{PLAIN_READ, PLAIN_WRITE};
use crate::program::{
    ImageAccess, LoweredAccess, LoweredQuery, Rare, Transfer, Value, Width, ZERO,
};

impl Lowering<'_> {
    fn sources(&mut self, operands: &[Operand], ty: Type) -> Option<Vec<Value>> {
        operands.iter().map(|operand| self.source(operand, ty)).collect()
    }

    pub fn image(&mut self, image: ImageOp) -> Option<()> {
        let ImageOp { action, geometry, element, is_formatted, .. } = image;
        let class = match action {
            ImageAction::Fetch(_) | ImageAction::Load(_) => PLAIN_READ,
            ImageAction::Store(_) => PLAIN_WRITE,
            ImageAction::Reduce(..) => REDUCTION,
        };
        let (is_fetch, is_store) = (matches!(action, ImageAction::Fetch(_)), class != PLAIN_READ);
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
        let mut parts: Vec<_> = image.values.iter().map(part).collect::<Option<_>>()?;
        if is_formatted && matches!(action, ImageAction::Store(_)) {
            // The ISA leaves open what the channels get for which there is no value.
            parts.resize(4, Some(ZERO));
            for part in parts.iter_mut().flatten() {
                let value = std::mem::replace(part, self.temporary(Width::Narrow));
                self.synthesize_alu(Alu::new(Opcode::Mov, &[Type::B32], &[]), *part, &[value])?;
            }
        }
        let halves = matches!(element, Type::F16 | Type::F16x2).then(|| {
            std::mem::replace(
                &mut parts,
                [(); 4].map(|()| Some(self.temporary(Width::Narrow))).into(),
            )
        });
        let element = if halves.is_some() { Type::F32 } else { element };
        let is_sound = parts.iter().flatten().all(|part| part.width == Width::of(element));
        let size = Some(element.bytes() * parts.len() as u32)
            .filter(|&size| is_sound && (size == 16 || !is_fetch))?;
        let anywhere = Address { base: Base::Absolute, offset: 0 };
        let access = self.access(anywhere, None, size, class)?;
        let tag = self.temporary(Width::Narrow).slot;
        let access = LoweredAccess { base, tag, is_image: true, is_read_only: is_fetch, ..access };
        let floats = Vec::from_iter(parts.iter().flatten().copied());
        let transfer = Transfer { access, element, parts };
        let (offsets, addresses) =
            (self.sources(image.offsets, Type::S32)?, self.temporary(Width::Wide));
        let lowered = ImageAccess {
            action,
            geometry,
            is_formatted,
            transfer,
            layer,
            coordinates,
            level,
            gradients,
            offsets,
            addresses,
        };
        self.emit_rare(Rare::Image(Box::new(lowered)));
        if let Some(halves) = halves {
            self.round_to_halves(image.element, &halves, &floats)?;
        }
        // Sparse arrays are refused when they are made, so every texel is mapped.
        image.residency.map_or(Some(()), |predicate| {
            let always = self.source(&Operand::Integer(1), Type::Pred)?;
            self.assign(predicate, always)
        })
    }

    fn round_to_halves(
        &mut self,
        ty: Type,
        results: &[Option<Value>],
        floats: &[Value],
    ) -> Option<()> {
        for (result, floats) in results.iter().zip(floats.chunks(ty.bytes() as usize / 2)) {
            let convert =
                Alu::new(Opcode::Cvt, &[ty, Type::F32], &[Qualifier::Round(Rounding::Nearest)]);
            let highest_first = Vec::from_iter(floats.iter().rev().copied());
            result
                .map_or(Some(()), |result| self.synthesize_alu(convert, result, &highest_first))?;
        }
        Some(())
    }

    pub fn image_query(&mut self, query: ImageQuery) -> Option<()> {
        let lowered = LoweredQuery {
            kind: if query.is_surface { ImageKind::Surface } else { ImageKind::Texture },
            axis: query.axis,
            result: self.destination(query.result)??,
            handle: self.register(query.handle),
            level: self.optional(query.level)?.unwrap_or(ZERO),
        };
        self.emit_rare(Rare::ImageQuery(lowered));
        Some(())
    }
}
