//! Makes tensor maps, and refuses what a driver refuses.

use gpusan_core::tensor_map::{MOST_AXES, TENSOR_MAP_BYTES, TensorElement, TensorField, TensorMap};

use super::call::{Call, Cuda};
use crate::abi::{In, Out};
use crate::error::{Refusal, Result, require};

type MapOut = Out<[u8; TENSOR_MAP_BYTES]>;

const LARGEST_BOX: u64 = 228 << 10;

/// By the driver's numbers. The packed types that follow them need a later card.
const ELEMENTS: [TensorElement; 13] = {
    use TensorElement::*;
    [U8, U16, U32, S32, U64, S64, F16, F32, F64, Bf16, F32Ftz, Tf32, Tf32Ftz]
};

/// The arguments that both kinds of map have.
struct TensorArguments {
    element: u32,
    rank: u32,
    address: u64,
    extents: In<u64>,
    strides: In<u64>,
    steps: In<u32>,
    /// The interleave, the swizzle, the promotion to L2 and the fill.
    modes: [u32; 4],
}

fn check_device(call: &Call) -> Result {
    drop(call.driver()?);
    let arch = call.emulated()?.profile.arch;
    require!(CUDA_ERROR_NOT_SUPPORTED: arch >= 90, "tensor maps need `--arch sm_90`, and the device is sm_{arch}");
    Ok(())
}

fn check_address(address: u64, alignment: u64) -> Result {
    require!(address < 1 << 57, "the tensor's address is past the device's address space");
    require!(
        address.is_multiple_of(alignment),
        "the tensor's address is not a multiple of {alignment}"
    );
    Ok(())
}

impl TensorArguments {
    /// A map with no box yet.
    fn read(self, least_rank: usize) -> Result<TensorMap> {
        let Self { address, modes: [interleave, swizzle, promotion, fill], .. } = self;
        let unknown = || Refusal::invalid(format!("sm_90 has no type of element {}", self.element));
        let element = *ELEMENTS.get(self.element as usize).ok_or_else(unknown)?;
        require!(interleave <= 2, "there is no interleave {interleave}");
        require!(swizzle <= 3, "sm_90 has no swizzle {swizzle}");
        require!(promotion <= 3, "there is no promotion {promotion}");
        require!(fill <= 1, "there is no fill {fill}");
        require!(fill == 0 || element.is_float(), "only floats can be filled with NaN");
        let (rank, least) = (self.rank as usize, if interleave == 0 { least_rank } else { 3 });
        require!(
            (least..=MOST_AXES).contains(&rank),
            "the rank is {rank}, and must be from {least} to 5"
        );
        let alignment = if interleave == 2 { 32 } else { 16 };
        check_address(address, alignment)?;
        let (mut extents, mut strides, mut steps) =
            ([1; MOST_AXES], [0; MOST_AXES], [1; MOST_AXES]);
        for axis in 0..rank {
            let (extent, step) = (self.extents.at(axis).get()?, self.steps.at(axis).get()?);
            require!(
                (1..=1 << 32).contains(&extent),
                "`globalDim[{axis}]` is {extent}, and must be from 1 to 2^32"
            );
            require!(
                (1..=8).contains(&step),
                "`elementStrides[{axis}]` is {step}, and must be from 1 to 8"
            );
            (extents[axis], steps[axis]) = (extent, step);
        }
        for index in 0..rank - 1 {
            let stride = self.strides.at(index).get()?;
            require!(
                stride % alignment == 0 && stride < 1 << 40,
                "`globalStrides[{index}]` is {stride}, and must be a multiple of {alignment} bytes below 2^40"
            );
            strides[index + 1] = stride;
        }
        Ok(TensorMap {
            address,
            element,
            rank,
            extents,
            strides,
            box_sizes: [1; MOST_AXES],
            steps,
            interleave: interleave as u8,
            swizzle: swizzle as u8,
            fills_with_nan: fill == 1,
            corners: None,
        })
    }
}

fn write(out: MapOut, map: &TensorMap) -> Result {
    let (row, span) = (map.box_sizes[0] * map.element.bytes(), 16 << map.swizzle);
    require!(row % 16 == 0, "a row of the box has {row} bytes, which is not a multiple of 16");
    require!(
        map.interleave != 0 || map.swizzle == 0 || row <= span,
        "a row of the box has {row} bytes, and the swizzle allows {span}"
    );
    let steps = if map.corners.is_some() { [1; MOST_AXES] } else { map.steps };
    let rows = (1..map.rank).map(|axis| u64::from(map.box_sizes[axis].div_ceil(steps[axis])));
    let bytes = u64::from(row) * rows.product::<u64>();
    require!(
        bytes <= LARGEST_BOX,
        "the box has {bytes} bytes, and shared memory at most {LARGEST_BOX}"
    );
    out.set(map.to_bytes())
}

entry_points! { Cuda, call;
    fn cuTensorMapEncodeTiled(
        out: MapOut, element: u32, rank: u32, address: u64, extents: In<u64>, strides: In<u64>, box_sizes: In<u32>,
        steps: In<u32>, interleave: u32, swizzle: u32, promotion: u32, fill: u32,
    ) {
        check_device(call)?;
        let modes = [interleave, swizzle, promotion, fill];
        let mut map = TensorArguments { element, rank, address, extents, strides, steps, modes }.read(1)?;
        for (axis, size) in box_sizes.all(map.rank)?.into_iter().enumerate() {
            require!((1..=256).contains(&size), "`boxDim[{axis}]` is {size}, and must be from 1 to 256");
            map.box_sizes[axis] = size;
        }
        write(out, &map)
    } passthrough(card) {
        call.forward()?;
        let modes = [interleave, swizzle, promotion, fill];
        // A copy by a map that only a later card has will say that the map is unknown.
        let Ok(mut map) = TensorArguments { element, rank, address, extents, strides, steps, modes }.read(1) else { return Ok(()) };
        map.box_sizes[..map.rank].copy_from_slice(&box_sizes.all(map.rank)?);
        card.lock().note_tensor_map(&out.get()?, &map);
        Ok(())
    }

    fn cuTensorMapEncodeIm2col(
        out: MapOut, element: u32, rank: u32, address: u64, extents: In<u64>, strides: In<u64>, lower: In<i32>,
        upper: In<i32>, channels: u32, pixels: u32, steps: In<u32>, interleave: u32, swizzle: u32, promotion: u32, fill: u32,
    ) {
        check_device(call)?;
        let modes = [interleave, swizzle, promotion, fill];
        let mut map = TensorArguments { element, rank, address, extents, strides, steps, modes }.read(3)?;
        require!((1..=256).contains(&channels), "a pixel has {channels} channels, and must have from 1 to 256");
        require!((1..=1024).contains(&pixels), "a column has {pixels} pixels, and must have from 1 to 1024");
        let (mut corners, limit) = ([[0; 3]; 2], 1 << (16 / (map.rank - 2) - 1));
        for axis in 0..map.rank - 2 {
            let both = [lower.at(axis).get()?, upper.at(axis).get()?];
            for (corner, offset) in corners.iter_mut().zip(both) {
                require!((-limit..limit).contains(&offset), "a corner's offset is {offset}, and must be from -{limit} to {}", limit - 1);
                corner[axis] = offset as i16;
            }
            require!(map.extents[axis + 1] as i64 + i64::from(both[1] - both[0]) > 0, "the corners leave no pixel between them");
        }
        (map.box_sizes[0], map.box_sizes[1], map.corners) = (channels, pixels, Some(corners));
        write(out, &map)
    } passthrough(card) {
        call.forward()?;
        let modes = [interleave, swizzle, promotion, fill];
        let Ok(mut map) = TensorArguments { element, rank, address, extents, strides, steps, modes }.read(3) else { return Ok(()) };
        let corners = [lower.all(map.rank - 2)?, upper.all(map.rank - 2)?];
        let corners = corners.map(|own| std::array::from_fn(|axis| own.get(axis).map_or(0, |&it| it as i16)));
        (map.box_sizes[0], map.box_sizes[1], map.corners) = (channels, pixels, Some(corners));
        card.lock().note_tensor_map(&out.get()?, &map);
        Ok(())
    }

    fn cuTensorMapReplaceAddress(out: MapOut, address: u64) {
        check_device(call)?;
        require!(address != 0, "the tensor's address is null");
        check_address(address, 16)?;
        let mut map = out.get()?;
        TensorField::Address.set(&mut map, address);
        out.set(map)
    }
}
