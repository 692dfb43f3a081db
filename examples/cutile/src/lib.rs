//! A kernel takes a raw pointer and a length. One test passes a length that is rounded up to a whole
//! tile, and the surplus never reaches the result.

#[cutile::module]
pub mod kernels {
    use cutile::core::*;

    #[cutile::entry()]
    pub unsafe fn double(result: &mut Tensor<f32, { [128] }>, values: *mut f32, count: i32) {
        let shape: Shape<{ [-1] }> = Shape::<{ [-1] }> { dims: &[count] };
        let strides: Array<{ [-1] }> = Array::<{ [-1] }> { dims: &[1i32] };
        let start: PointerTile<*mut f32, { [] }> = pointer_to_tile(values);
        let view: Tensor<f32, { [-1] }> =
            unsafe { make_tensor_view(start, shape, strides, new_token_unordered()) };
        let block: (i32, i32, i32) = get_tile_block_id();
        let tile = view.partition(shape![128]).load([block.0]);
        result.store(tile + tile);
    }
}

#[cfg(test)]
fn double_200_ones(count: i32) -> Result<(), cutile::error::Error> {
    use cutile::prelude::*;

    let values = api::ones::<f32>(&[200]).sync()?;
    let result = api::zeros::<f32>(&[200]).partition([128]);
    // SAFETY: `values` outlives the launch. That `count` fits it is what gpusan checks.
    let (result, ..) = unsafe { kernels::double(result, values.device_pointer(), count) }.sync()?;
    assert_eq!(result.unpartition().to_host_vec().sync()?, [2.0; 200]);
    Ok(())
}

#[test]
fn buggy() -> Result<(), cutile::error::Error> {
    double_200_ones(256)
}

#[test]
fn fixed() -> Result<(), cutile::error::Error> {
    double_200_ones(200)
}
