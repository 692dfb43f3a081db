//! Bulk copies, the tensor maps that steer them, and the fences between proxies.

use gpusan_core::tensor_map::TensorField;

use super::memory::{MemoryOrder, Scope, Update, order, scope};
use crate::syntax::instruction::{
    Address, Base, Instruction, Modifier, Opcode, Operand, Space, Type,
};
use crate::syntax::ir::Symbol;

#[derive(Clone, Copy, Debug)]
pub enum BulkOp<'a> {
    Copy(BulkCopy<'a>),
    /// Makes a group of the thread's copies to global memory since the last one.
    Commit,
    /// Waits until at most `pending` groups are under way, or with `only_reads` are still reading.
    Wait {
        pending: u32,
        only_reads: bool,
    },
    /// `tensormap.replace`
    Replace {
        map: Address,
        space: Option<Space>,
        field: TensorField,
        value: &'a Operand,
    },
    /// `tensormap.cp_fenceproxy`: the warp copies a map from shared to global memory, and releases it.
    Publish {
        to: Address,
        from: Address,
        scope: Scope,
    },
}

/// `cp.async.bulk`, `cp.reduce.async.bulk`, `st.async` or `red.async`.
#[derive(Clone, Copy, Debug)]
pub struct BulkCopy<'a> {
    /// Whether it writes shared memory. If not, it writes global memory and reads shared memory.
    pub is_to_shared: bool,
    pub route: BulkRoute<'a>,
    /// How it combines the source with the target; `None` replaces the target.
    pub update: Option<Update>,
    /// The elements' type, unless it moves plain bytes or a tensor map gives that.
    pub element: Option<Type>,
    /// The `mbarrier` that counts its bytes. One with none belongs to a group.
    pub barrier: Option<Address>,
    /// A bit for each block of the cluster that gets the bytes, at the same place as the others.
    pub multicast: Option<&'a Operand>,
}

#[derive(Clone, Copy, Debug)]
pub enum BulkRoute<'a> {
    Linear {
        to: Address,
        from: Address,
        is_from_shared: bool,
        bytes: &'a Operand,
    },
    /// Between a box of a tensor and shared memory. `map` is a generic address.
    Tensor {
        shared: Address,
        map: Address,
        coordinates: &'a [Operand],
        /// Set for `im2col`: what is added to each pixel's position. A store has an empty list.
        offsets: Option<&'a [Operand]>,
    },
    /// `st.async` and `red.async`
    Registers {
        to: Address,
        space: Option<Space>,
        values: &'a [Operand],
    },
}

impl<'a> BulkOp<'a> {
    pub(super) fn decode(instruction: &'a Instruction) -> Option<Self> {
        Some(match (instruction.opcode, &instruction.operands[..]) {
            (Opcode::Tensormap, &[Operand::Address(to), Operand::Address(from), _]) => {
                Self::Publish { to, from, scope: scope(instruction) }
            }
            (Opcode::Tensormap, [Operand::Address(map), ordinal @ .., value]) => {
                let field = tensor_field(instruction, ordinal)?;
                Self::Replace { map: *map, space: instruction.space(), field, value }
            }
            (_, []) if instruction.has("commit_group") => Self::Commit,
            (_, &[Operand::Integer(pending)]) if instruction.has("wait_group") => Self::Wait {
                pending: pending.try_into().ok()?,
                only_reads: instruction.has("read"),
            },
            _ => Self::Copy(BulkCopy::decode(instruction)?),
        })
    }
}

fn tensor_field(instruction: &Instruction, ordinal: &[Operand]) -> Option<TensorField> {
    let axis = |limit| match ordinal {
        &[Operand::Integer(axis)] => usize::try_from(axis).ok().filter(|&axis| axis < limit),
        _ => None,
    };
    instruction.words().find_map(|word| match word {
        "global_address" => Some(TensorField::Address),
        "rank" => Some(TensorField::LastAxis),
        "global_dim" => axis(5).map(TensorField::Extent),
        "global_stride" => axis(4).map(|axis| TensorField::Stride(axis + 1)),
        "box_dim" => axis(5).map(TensorField::BoxSize),
        "element_stride" => axis(5).map(TensorField::Step),
        "elemtype" => Some(TensorField::Element),
        "interleave_layout" => Some(TensorField::Interleave),
        "swizzle_mode" => Some(TensorField::Swizzle),
        "fill_mode" => Some(TensorField::Fill),
        _ => None,
    })
}

/// The modifiers of a copy on `sm_90`, but for its spaces, its type and its update.
const COPY_WORDS: &str = "async bulk reduce tensor 1d 2d 3d 4d 5d tile im2col im2col_no_offs noftz \
    bulk_group mbarrier::complete_tx::bytes multicast::cluster L2::cache_hint weak relaxed cluster";

impl<'a> BulkCopy<'a> {
    fn decode(instruction: &'a Instruction) -> Option<Self> {
        let is_known =
            |word| COPY_WORDS.split(' ').any(|it| it == word) || Update::from_word(word).is_some();
        instruction.words().all(is_known).then_some(())?;
        let mut spaces = instruction.modifiers.iter().filter_map(|modifier| match modifier {
            Modifier::Space(space) => Some(*space != Space::Global),
            _ => None,
        });
        let is_to_shared = spaces.next().unwrap_or(true);
        let mut operands = instruction.operands.iter();
        let (first, second) = (operands.next()?, operands.next()?);
        let (shared, tensor) = if is_to_shared { (first, second) } else { (second, first) };
        let mut route = if instruction.opcode != Opcode::Cp {
            let (to, space) = (plain_address(first)?, instruction.space());
            BulkRoute::Registers { to, space, values: second.elements() }
        } else if instruction.has("tensor") {
            let Operand::Opaque { operands, .. } = tensor else { return None };
            let [map, coordinates] = &operands[..] else { return None };
            let (shared, map) = (plain_address(shared)?, bare_address(map)?);
            let offsets = instruction.has("im2col_no_offs").then_some(&[][..]);
            BulkRoute::Tensor { shared, map, coordinates: coordinates.elements(), offsets }
        } else {
            let (to, from) = (plain_address(first)?, plain_address(second)?);
            BulkRoute::Linear { to, from, is_from_shared: spaces.next()?, bytes: operands.next()? }
        };
        let barrier = if is_to_shared { Some(plain_address(operands.next()?)?) } else { None };
        if let BulkRoute::Tensor { offsets, .. } = &mut route
            && instruction.has("im2col")
        {
            *offsets = Some(operands.next()?.elements());
        }
        let multicast =
            if instruction.has("multicast::cluster") { Some(operands.next()?) } else { None };
        let (update, element) =
            (instruction.words().find_map(Update::from_word), instruction.types().next());
        Some(Self { is_to_shared, route, update, element, barrier, multicast })
    }
}

fn plain_address(operand: &Operand) -> Option<Address> {
    if let Operand::Address(address) = operand { Some(*address) } else { None }
}

/// The address that stands before a tensor's coordinates, within their brackets.
fn bare_address(operand: &Operand) -> Option<Address> {
    match *operand {
        Operand::Register(id) => Some(Address { base: Base::Register(id), offset: 0 }),
        Operand::Symbol(Symbol::Variable(id), offset) => {
            Some(Address { base: Base::Variable(id), offset })
        }
        Operand::Opaque { ref text, ref operands } => {
            let offset: i64 = text.last()?.strip_prefix('+')?.parse().ok()?;
            let address = bare_address(operands.first()?)?;
            Some(Address { offset: address.offset.wrapping_add(offset), ..address })
        }
        _ => None,
    }
}

/// A fence between two ways of reaching memory, or after `mbarrier.init`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProxyFence {
    /// Lets bulk copies and `wgmma` see ordinary stores to this space; `None` is for both spaces.
    Async(Option<Space>),
    /// Lets copies see ordinary stores to a tensor map.
    TensorMap { order: MemoryOrder, scope: Scope },
    /// Releases the thread's `mbarrier.init`s to its cluster.
    MbarrierInit,
    /// Between two addresses of the same bytes.
    Alias,
}

impl ProxyFence {
    pub(super) fn decode(instruction: &Instruction) -> Option<Self> {
        instruction.words().find_map(|word| match word {
            "async" => Some(Self::Async(instruction.space())),
            "async::generic" => Some(Self::Async(Some(Space::Shared))),
            "tensormap::generic" => {
                Some(Self::TensorMap { order: order(instruction)?, scope: scope(instruction) })
            }
            "mbarrier_init" => Some(Self::MbarrierInit),
            "alias" => Some(Self::Alias),
            _ => None,
        })
    }
}
