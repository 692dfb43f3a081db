//! Fetches from textures, and loads and stores of surfaces.

use super::Update;
use crate::syntax::instruction::{Address, Base, Instruction, Opcode, Operand, Type};
use crate::syntax::ir::RegisterId;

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
    Reduce(Boundary, Update),
}

#[derive(Clone, Copy, Debug)]
pub struct ImageOp<'a> {
    pub action: ImageAction,
    pub geometry: Geometry,
    pub element: Type,
    /// `.p`: the first coordinate counts texels and not bytes, and the values take the surface's format.
    pub is_formatted: bool,
    pub handle: &'a Operand,
    pub layer: Option<&'a Operand>,
    pub coordinates: &'a [Operand],
    /// The level of a mipmap, if it is given outright.
    pub level: Option<&'a Operand>,
    /// Or else perhaps the two gradients from which it follows.
    pub gradients: Option<[&'a [Operand]; 2]>,
    /// The texels by which a fetch is moved along each axis. It may have none.
    pub offsets: &'a [Operand],
    /// The results, or what a store writes.
    pub values: &'a [Operand],
    /// The predicate that learns whether a sparse texture's texels are mapped.
    pub residency: Option<&'a Operand>,
}

impl<'a> ImageOp<'a> {
    /// Depth comparisons and separate samplers are not known.
    pub(super) fn decode(instruction: &'a Instruction) -> Option<Self> {
        let (mut geometry, mut boundary, mut channel, mut update) = (None, None, None, None);
        let shaped = |dimensions, is_layered, is_cubemap| {
            Some(Geometry { dimensions, is_layered, is_cubemap })
        };
        let writes = matches!(instruction.opcode, Opcode::Sust | Opcode::Sured);
        let is_surface = writes || instruction.opcode == Opcode::Suld;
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
                "p" if writes => {}
                "base" | "level" | "grad" | "ca" | "cg" | "cs" | "cv" | "wb" | "wt" => {}
                _ => {
                    update = Some(
                        Update::from_word(word).filter(|_| instruction.opcode == Opcode::Sured)?,
                    )
                }
            }
        }
        let (geometry, mut types) = (geometry?, instruction.types());
        let element = types.next().filter(|ty| {
            is_surface || matches!(ty, Type::F32 | Type::S32 | Type::U32 | Type::F16 | Type::F16x2)
        })?;
        let is_formatted = instruction.has("p");
        if is_formatted && element != Type::B32 {
            return None;
        }
        let action = match instruction.opcode {
            Opcode::Suld => ImageAction::Load(boundary?),
            Opcode::Sust => ImageAction::Store(boundary?),
            Opcode::Sured => ImageAction::Reduce(boundary?, update?),
            Opcode::Tld4 => ImageAction::Fetch(FetchKind::Gather(channel?)),
            _ if types.next()? == Type::S32 => ImageAction::Fetch(FetchKind::ByIndex),
            _ => ImageAction::Fetch(FetchKind::Filtered),
        };
        let (values, place, rest) = match &instruction.operands[..] {
            [place, values, rest @ ..] if writes => (values, place, rest),
            [values, place, rest @ ..] => (values, place, rest),
            _ => return None,
        };
        let Operand::Opaque { operands: place, .. } = place else { return None };
        let [handle @ Operand::Register(_), coordinates] = &place[..] else { return None };
        let (layer, coordinates) =
            coordinates.elements().split_at_checked(geometry.is_layered.into())?;
        let along_axes = |vector: &'a Operand| vector.elements().get(..geometry.dimensions);
        let (level, gradients, rest) =
            match (rest, instruction.has("level"), instruction.has("grad")) {
                (rest, false, false) => (None, None, rest),
                ([level, rest @ ..], true, false) => (Some(level), None, rest),
                ([x, y, rest @ ..], false, true) => {
                    (None, Some([along_axes(x)?, along_axes(y)?]), rest)
                }
                _ => return None,
            };
        let offsets = match rest {
            [] => &[],
            [offsets @ Operand::Vector(_)] if !is_surface && !geometry.is_cubemap => {
                along_axes(offsets)?
            }
            _ => return None,
        };
        let (values, residency) = match values {
            Operand::Pair(pair) if !is_surface => (pair[0].elements(), Some(&pair[1])),
            _ => (values.elements(), None),
        };
        let (layer, coordinates) = (layer.first(), coordinates.get(..geometry.dimensions)?);
        Some(Self {
            action,
            geometry,
            element,
            is_formatted,
            handle,
            layer,
            coordinates,
            level,
            gradients,
            offsets,
            values,
            residency,
        })
    }
}

/// `txq` and `suq`
#[derive(Clone, Copy, Debug)]
pub struct ImageQuery<'a> {
    pub is_surface: bool,
    /// Whether it asks for the width, the height or the depth.
    pub axis: usize,
    pub result: &'a Operand,
    pub handle: RegisterId,
    pub level: Option<&'a Operand>,
}

impl<'a> ImageQuery<'a> {
    /// The questions about formats and samplers, which are OpenCL's, are not known. Nor are those about the
    /// number of layers or levels, whose module a card does not load.
    pub(super) fn decode(instruction: &'a Instruction) -> Option<Self> {
        let question = instruction.words().find(|&word| word != "level")?;
        let axis = ["width", "height", "depth"].iter().position(|&known| known == question)?;
        let [
            result,
            Operand::Address(Address { base: Base::Register(handle), offset: 0 }),
            level @ ..,
        ] = &instruction.operands[..]
        else {
            return None;
        };
        let is_surface = instruction.opcode == Opcode::Suq;
        Some(Self { is_surface, axis, result, handle: *handle, level: level.first() })
    }
}
