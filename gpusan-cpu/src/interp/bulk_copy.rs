//! Bulk copies. The bytes move at once, as loads and stores of 32 pieces at a time, so that each check
//! sees them. The race check counts them as in flight until a thread has waited for them.

use gpusan_core::fault::{Gap, Use};
use gpusan_core::hopper::{BadCopy, HopperFault};
use gpusan_core::tensor_map::{TENSOR_MAP_BYTES, TensorElement, TensorMap};
use gpusan_ptx::instruction::{Space, Type};

use super::machine::Machine;
use crate::address::{self, Pointee, Tag, mapped};
use crate::checks::AsyncWork;
use crate::memory::access::AccessPurpose;
use crate::memory::tensor_box::{NAN_FILL, PIECE, TensorBox};
use crate::program::{
    Atomic, Conveyor, CopyShape, LoweredAccess, LoweredBulkCopy, Transfer, Update, Value, ZERO,
};
use crate::registers::{ALL_LANES, LaneMask, WARP, lanes_in};

/// No shared memory holds more, so the fault of a longer copy shows within these.
const MOST_BYTES: u64 = 256 << 10;

/// One side of a copy, for the lane that starts it.
#[derive(Clone, Copy)]
struct BulkSide {
    access: LoweredAccess,
    address: u64,
    tag: Tag,
}

/// A copy whose operands have been read.
struct Shipment {
    conveyor: Conveyor,
    from: BulkSide,
    to: BulkSide,
    update: Option<(Update, Type)>,
    /// Set for a tensor.
    tensor: Option<(TensorMap, TensorBox)>,
    bytes: u64,
}

/// The type in which a tensor is reduced, if it allows the update.
fn reduced_as(element: TensorElement, update: Update) -> Option<Type> {
    use TensorElement::*;
    use Update::{Add, And, Decrement, Increment, Max, Min, Or, Xor};
    Some(match (element, update) {
        (U32, _) => Type::U32,
        (_, Increment | Decrement) => return None,
        (S32, _) => Type::S32,
        (U64, _) | (S64, And | Or | Xor) => Type::U64,
        (S64, Min | Max) => Type::S64,
        (F16, Add | Min | Max) => Type::F16,
        (Bf16, Add | Min | Max) => Type::Bf16,
        (F32 | F32Ftz | Tf32 | Tf32Ftz, Add) => Type::F32,
        (F64, Add) => Type::F64,
        _ => return None,
    })
}

/// Rounds two `f32` values to `tf32`, with ties to even.
fn round_pair(pair: u64) -> u64 {
    let round = |bits: u32| match f32::from_bits(bits).is_nan() {
        true => 0x7fff_e000,
        false => u64::from((bits + 0xfff + (bits >> 13 & 1)) & !0x1fff),
    };
    round(pair as u32) | round((pair >> 32) as u32) << 32
}

impl Conveyor {
    fn access(self, side: &BulkSide, size: u64) -> LoweredAccess {
        let (base, tag, size) = (self.address, self.tag.slot, size as u8);
        LoweredAccess {
            base,
            tag,
            size,
            offset: 0,
            in_frame: false,
            in_place: false,
            ..side.access
        }
    }

    fn transfer(self, side: &BulkSide, size: u64) -> Transfer {
        let element = [Type::B8, Type::B16, Type::B32, Type::B64][size.min(8).ilog2() as usize];
        let parts = self.data[..size.div_ceil(8) as usize].iter().copied().map(Some).collect();
        Transfer { access: self.access(side, size), element, parts }
    }
}

impl Machine<'_> {
    pub fn bulk_copy(&mut self, copy: &LoweredBulkCopy, lane: usize) -> Result<(), Gap> {
        let mut shipment = match self.prepare(copy, lane) {
            Ok(shipment) => shipment,
            Err(why) => {
                self.report_hopper(HopperFault::BadCopy(why), 1 << lane);
                // Others will wait in vain for its bytes.
                self.cx.poison(1 << lane, self.cx.here());
                return Ok(());
            }
        };
        if shipment
            .tensor
            .as_ref()
            .is_some_and(|(map, _)| map.interleave != 0 && map.corners.is_some())
        {
            return Err(Gap::Instruction {
                text: "cp.async.bulk.tensor.im2col with an interleave".into(),
            });
        }
        let Some(barrier) = &copy.barrier else {
            self.asynchronously(AsyncWork::Grouped, 1 << lane, |machine| machine.ship(&shipment));
            return Ok(());
        };
        let (mut barrier, target) = (self.side(barrier, lane), self.rank_at(shipment.to.address));
        let mask = copy.multicast.map(|mask| mask.get(&self.cx.registers, lane) as u32 & 0xffff);
        if mask.is_none() && self.rank_at(barrier.address) != target {
            self.report_hopper(HopperFault::BadCopy(BadCopy::BarrierElsewhere), 1 << lane);
        }
        let ranks = mask.map_or(vec![None], |mask| lanes_in(mask).map(Some).collect());
        for rank in ranks {
            for side in [&mut shipment.to, &mut barrier] {
                side.address = rank.map_or(side.address, |rank| mapped(side.address, rank as u32));
            }
            let is_bulk = !matches!(copy.shape, CopyShape::Registers(_));
            let work = AsyncWork::Counted { barrier: barrier.address, is_bulk };
            match &copy.shape {
                CopyShape::Registers(values) => {
                    self.asynchronously(work, 1 << lane, |it| it.send(copy, values, 1 << lane))
                }
                _ => self.asynchronously(work, 1 << lane, |machine| machine.ship(&shipment)),
            }
            self.count_bytes(&shipment, &barrier, lane);
        }
        Ok(())
    }

    fn side(&mut self, access: &LoweredAccess, lane: usize) -> BulkSide {
        self.note_use(access.base.slot, Use::Address, 1 << lane);
        let address = self.request(access, AccessPurpose::Transfer).addresses[lane];
        BulkSide { access: *access, address, tag: Tag(self.cx.registers.get(access.tag)[lane]) }
    }

    fn operand(&mut self, value: Value, lane: usize) -> u64 {
        self.note_use(value.slot, Use::Address, 1 << lane);
        value.get(&self.cx.registers, lane)
    }

    fn prepare(&mut self, copy: &LoweredBulkCopy, lane: usize) -> Result<Shipment, BadCopy> {
        let [mut from, mut to] = [&copy.from, &copy.to].map(|access| self.side(access, lane));
        let (conveyor, update) = (copy.conveyor, copy.update.zip(copy.element));
        let plain = |bytes| Ok(Shipment { conveyor, from, to, update, tensor: None, bytes });
        let (map, coordinates, offsets) = match &copy.shape {
            CopyShape::Registers(_) => return plain(copy.to.size.into()),
            CopyShape::Linear { bytes } => match self.operand(*bytes, lane) {
                bytes if bytes % PIECE == 0 => return plain(bytes),
                bytes => return Err(BadCopy::Size { bytes }),
            },
            CopyShape::Tensor { map, coordinates, offsets } => (map, coordinates, offsets),
        };
        let map = self.read_map(conveyor, map, lane)?;
        let at = Vec::from_iter(coordinates.iter().map(|it| self.operand(*it, lane) as i32 as i64));
        let offsets = offsets.as_ref().map(|offsets| {
            Vec::from_iter(offsets.iter().map(|it| i64::from(self.operand(*it, lane) as u16)))
        });
        let tensor_box = TensorBox::new(&map, &at, offsets.as_deref())?;
        let (tensor, shared) = if copy.is_to_shared { (&mut from, to) } else { (&mut to, from) };
        if shared.address % 128 != 0 {
            return Err(BadCopy::Alignment { is_map: false });
        }
        if !copy.is_to_shared && at.iter().any(|&coordinate| coordinate < 0) {
            return Err(BadCopy::NegativeStore);
        }
        tensor.tag = self.cx.grid.tag_of_pointer(map.address, 0, &mut self.cx.worker.known);
        let typed =
            |update| Ok((update, reduced_as(map.element, update).ok_or(BadCopy::Reduction)?));
        let (update, bytes) = (copy.update.map(typed).transpose()?, tensor_box.bytes());
        Ok(Shipment { conveyor, from, to, update, tensor: Some((map, tensor_box)), bytes })
    }

    fn read_map(
        &mut self,
        conveyor: Conveyor,
        map: &LoweredAccess,
        lane: usize,
    ) -> Result<TensorMap, BadCopy> {
        let side = self.side(map, lane);
        if let Some((Space::Local | Space::Shared, _)) = address::split(side.address) {
            return Err(BadCopy::NotATensorMap);
        }
        if !side.address.is_multiple_of(64) {
            return Err(BadCopy::Alignment { is_map: true });
        }
        let (mut bytes, load) = ([0; TENSOR_MAP_BYTES], conveyor.transfer(&side, PIECE));
        for (piece, offset) in bytes.chunks_mut(PIECE as usize).zip((0..).step_by(PIECE as usize)) {
            self.aim_lane(
                conveyor,
                BulkSide { address: side.address.wrapping_add(offset), ..side },
                lane,
            );
            self.load(&load, 1 << lane);
            if offset == 0 {
                self.note_use(conveyor.data[0].slot, Use::Address, 1 << lane);
            }
            let words = conveyor.data.map(|word| word.get(&self.cx.registers, lane).to_le_bytes());
            piece.copy_from_slice(words.as_flattened());
        }
        TensorMap::from_bytes(&bytes).ok_or(BadCopy::NotATensorMap)
    }

    fn aim_lane(&mut self, conveyor: Conveyor, side: BulkSide, lane: usize) {
        conveyor.address.set(&mut self.cx.registers, lane, side.address);
        conveyor.tag.set(&mut self.cx.registers, lane, side.tag.0.into());
    }

    /// Gives the lowest lanes these addresses.
    fn aim(&mut self, conveyor: Conveyor, side: &BulkSide, addresses: impl Iterator<Item = u64>) {
        conveyor.tag.fill(&mut self.cx.registers, ALL_LANES, side.tag.0.into());
        let lanes = self.cx.registers.get_mut::<u64>(conveyor.address.slot);
        lanes.iter_mut().zip(addresses).for_each(|(lane, address)| *lane = address);
    }

    /// `complete_tx`. The access is checked now, and its bytes [land](super::landing) later.
    fn count_bytes(&mut self, shipment: &Shipment, barrier: &BulkSide, lane: usize) {
        let conveyor = shipment.conveyor;
        self.aim_lane(conveyor, *barrier, lane);
        self.dispatch_bytes(barrier.address, shipment.bytes);
        let access = LoweredAccess { releases: true, ..conveyor.access(barrier, 8) };
        let (update, operands) = (Update::Arrive { drops: false }, [ZERO; 2]);
        self.update(&Atomic::reduction(access, update, Type::B64, operands), 1 << lane);
        self.activity.has_changed = true;
    }

    /// `st.async` and `red.async`
    fn send(&mut self, copy: &LoweredBulkCopy, values: &[Value], lanes: LaneMask) {
        let (access, ty) = (copy.to, copy.element.unwrap_or(Type::B32));
        match copy.update {
            Some(update) => {
                self.update(&Atomic::reduction(access, update, ty, [values[0]; 2]), lanes)
            }
            None => {
                let parts = values.iter().copied().map(Some).collect();
                self.store(&Transfer { access, element: ty, parts }, lanes)
            }
        }
    }

    fn ship(&mut self, shipment: &Shipment) {
        let &Shipment { from, to, bytes, .. } = shipment;
        let Some((map, tensor_box)) = &shipment.tensor else {
            let size = shipment.update.map_or(PIECE, |(_, ty)| ty.bytes().into());
            let offsets = (0..bytes.min(MOST_BYTES)).step_by(size as usize);
            let moves = offsets.map(|at| [from, to].map(|side| side.address.wrapping_add(at)));
            return self.convey(shipment, &Vec::from_iter(moves), size, None);
        };
        // Whole pieces move as one. Those at the tensor's edge, and reductions, go element by element.
        let (element, is_load) =
            (map.element.bytes().into(), to.access.space != Some(Space::Global));
        let [mut pieces, mut elements, mut filled_pieces, mut filled_elements] =
            [const { Vec::new() }; 4];
        let end = match to.tag.target() {
            Pointee::Object(index) => {
                let object = self.cx.grid.objects.get(index);
                object.base + object.size()
            }
            _ => 0,
        };
        for piece in tensor_box.pieces(if is_load { to.address } else { from.address }) {
            let ends =
                if is_load { [piece.global, piece.shared] } else { [piece.shared, piece.global] };
            let inside = match piece.inside {
                // A card stores the whole piece in which a row ends. Where that leaves the allocation
                // it meets only the allocator's padding.
                inside @ 1..PIECE if !is_load => {
                    end.saturating_sub(piece.global).clamp(inside, PIECE) / element * element
                }
                inside => inside,
            };
            match inside {
                0 => filled_pieces.push(ends),
                PIECE if shipment.update.is_none() => pieces.push(ends),
                inside => (0..PIECE).step_by(element as usize).for_each(|at| {
                    let list = if at < inside { &mut elements } else { &mut filled_elements };
                    list.push(ends.map(|end| end.wrapping_add(at)));
                }),
            }
        }
        self.convey(shipment, &pieces, PIECE, None);
        self.convey(shipment, &elements, element, None);
        if is_load {
            let fill = Some(if map.fills_with_nan { NAN_FILL } else { 0 });
            self.convey(shipment, &filled_pieces, PIECE, fill);
            self.convey(shipment, &filled_elements, element, fill);
        }
    }

    /// Moves `size` bytes between each pair of addresses, or stores `fill` at the second.
    fn convey(&mut self, shipment: &Shipment, moves: &[[u64; 2]], size: u64, fill: Option<u64>) {
        let Shipment { conveyor, from, to, update, tensor, .. } = shipment;
        let (load, store) = (conveyor.transfer(from, size), conveyor.transfer(to, size));
        let element = tensor.as_ref().map(|(map, _)| map.element);
        let rounds = to.access.space != Some(Space::Global)
            && matches!(element, Some(TensorElement::Tf32 | TensorElement::Tf32Ftz));
        let keeps_subnormals =
            !matches!(element, Some(TensorElement::F32Ftz | TensorElement::Tf32Ftz));
        for batch in moves.chunks(WARP) {
            let lanes = ALL_LANES >> (WARP - batch.len());
            if let Some(bits) = fill {
                conveyor.data.iter().for_each(|&word| self.fill(word, lanes, bits));
            } else {
                self.aim(*conveyor, from, batch.iter().map(|&[source, _]| source));
                self.load(&load, lanes);
                for word in conveyor.data.iter().filter(|_| rounds) {
                    let pairs = self.cx.registers.get_mut::<u64>(word.slot);
                    *pairs = pairs.map(round_pair);
                }
            }
            self.aim(*conveyor, to, batch.iter().map(|&[_, target]| target));
            match *update {
                Some((update, ty)) => {
                    let plain = Atomic::reduction(store.access, update, ty, [conveyor.data[0]; 2]);
                    self.update(&Atomic { keeps_subnormals, ..plain }, lanes)
                }
                None => self.store(&store, lanes),
            }
        }
        // An undefined value that stayed here would slow down each of the warp's operations.
        conveyor.data.iter().for_each(|&word| self.fill(word, ALL_LANES, 0));
    }
}
