//! Fetches from textures, and loads and stores of surfaces.

use crate::syntax::instruction::{Instruction, Opcode, Operand, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// How many coordinates it takes. A cubemap's three are a direction.
    pub dimensions: usize,
    pub is_layered: bool,
    pub is_cubemap: bool,
}

/// What becomes of a surface's access that is out of range.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Boundary {
    Trap,
    Clamp,
    Zero,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchKind {
    /// The coordinates are integers.
    ByIndex,
    Filtered,
    /// `tld4`: this channel of each of the four texels that a filter would blend.
    Gather(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageAction {
    Fetch(FetchKind),
    Load(Boundary),
    Store(Boundary),
}

#[derive(Clone, Copy, Debug)]
pub struct ImageOp<'a> {
    pub action: ImageAction,
    pub geometry: Geometry,
    pub element: Type,
    pub handle: &'a Operand,
    pub layer: Option<&'a Operand>,
    pub coordinates: &'a [Operand],
    /// The level of a mipmap, if it is given outright.
    pub level: Option<&'a Operand>,
    /// Or else perhaps the two gradients from which it follows.
    pub gradients: Option<[&'a [Operand]; 2]>,
    /// The results, or what a store writes.
    pub values: &'a [Operand],
}

impl<'a> ImageOp<'a> {
    /// Offsets, depth comparisons, separate samplers and formatted stores are not known.
    pub(super) fn decode(instruction: &'a Instruction) -> Option<Self> {
        let (mut geometry, mut boundary, mut channel) = (None, None, None);
        let shaped = |dimensions, is_layered, is_cubemap| {
            Some(Geometry { dimensions, is_layered, is_cubemap })
        };
        let is_surface = matches!(instruction.opcode, Opcode::Suld | Opcode::Sust);
        for word in instruction.words() {
            match word {
                "1d" | "a1d" => geometry = shaped(1, word == "a1d", false),
                "2d" | "a2d" => geometry = shaped(2, word == "a2d", false),
                "3d" => geometry = shaped(3, false, false),
                "cube" | "acube" => geometry = shaped(3, word == "acube", true),
                "trap" => boundary = Some(Boundary::Trap),
                "clamp" => boundary = Some(Boundary::Clamp),
                "zero" => boundary = Some(Boundary::Zero),
                "r" | "g" | "b" | "a" => channel = "rgba".find(word),
                "base" | "level" | "grad" | "ca" | "cg" | "cs" | "cv" | "wb" | "wt" => {}
                _ => return None,
            }
        }
        let (geometry, mut types) = (geometry?, instruction.types());
        let element = types
            .next()
            .filter(|ty| is_surface || matches!(ty, Type::F32 | Type::S32 | Type::U32))?;
        let action = match instruction.opcode {
            Opcode::Suld => ImageAction::Load(boundary?),
            Opcode::Sust => ImageAction::Store(boundary?),
            Opcode::Tld4 => ImageAction::Fetch(FetchKind::Gather(channel?)),
            _ if types.next()? == Type::S32 => ImageAction::Fetch(FetchKind::ByIndex),
            _ => ImageAction::Fetch(FetchKind::Filtered),
        };
        let (values, place, rest) = match &instruction.operands[..] {
            [place, values, rest @ ..] if instruction.opcode == Opcode::Sust => {
                (values, place, rest)
            }
            [values, place, rest @ ..] => (values, place, rest),
            _ => return None,
        };
        let Operand::Opaque { operands: place, .. } = place else { return None };
        let [handle @ Operand::Register(_), coordinates] = &place[..] else { return None };
        let (layer, coordinates) =
            coordinates.elements().split_at_checked(geometry.is_layered.into())?;
        let (level, gradients) = match (rest, instruction.has("level"), instruction.has("grad")) {
            ([], false, false) => (None, None),
            ([level], true, false) => (Some(level), None),
            ([x, y], false, true) => (
                None,
                Some([
                    x.elements().get(..geometry.dimensions)?,
                    y.elements().get(..geometry.dimensions)?,
                ]),
            ),
            _ => return None,
        };
        let coordinates = coordinates.get(..geometry.dimensions)?;
        let (layer, values) = (layer.first(), values.elements());
        Some(Self {
            action,
            geometry,
            element,
            handle,
            layer,
            coordinates,
            level,
            gradients,
            values,
        })
    }
}
