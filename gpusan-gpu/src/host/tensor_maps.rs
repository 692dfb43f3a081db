//! The shapes of the tensor maps that the driver has made. `device/tensor_box.h` looks them up.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gpusan_core::tensor_map::{TENSOR_MAP_BYTES, TensorMap};

use super::Checker;
use crate::abi::hopper::{MAP_KEY_FACTOR, MAP_LOOSE_BIT, TensorShape};
use crate::device::{Buffer, Result};

/// By key. A map may be used in any context, so clones share them.
#[derive(Clone, Default)]
pub struct TensorShapes(Arc<Mutex<BTreeMap<u64, TensorShape>>>);

/// The shapes on the device.
pub struct ShapeTable {
    pub buffer: Arc<Buffer>,
    pub count: usize,
}

impl TensorShapes {
    /// Notes the bytes that the driver has made of `map`.
    pub fn add(&self, bytes: &[u8; TENSOR_MAP_BYTES], map: &TensorMap) {
        let mut words =
            Vec::from_iter(bytes.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)));
        // The checks cannot walk over an interleaved box, so they say that its map is unknown.
        if words[0] != map.address || map.interleave != 0 {
            return;
        }
        words[1] &= !MAP_LOOSE_BIT;
        let key = words[1..].iter().fold(0, |key: u64, word| {
            let product = (key ^ word).wrapping_mul(MAP_KEY_FACTOR);
            product ^ product >> 32
        });
        let shape = TensorShape {
            key,
            extents: map.extents,
            strides: map.strides,
            box_sizes: map.box_sizes,
            steps: map.steps,
            corners: map.corners.unwrap_or_default().map(|corner| corner.map(|it| it as u32)),
            axes: map.rank as u32,
            element_bytes: map.element.bytes(),
            swizzle: map.swizzle.into(),
            is_im2col: map.corners.is_some().into(),
        };
        self.lock().entry(key).or_insert(shape);
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u64, TensorShape>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Checker {
    pub(super) fn shape_table(&mut self) -> Result<Arc<ShapeTable>> {
        let shapes = self.tensor_shapes.lock();
        if let Some(table) = self.shape_table.as_ref().filter(|own| own.count == shapes.len()) {
            return Ok(table.clone());
        }
        let bytes = Vec::from_iter(shapes.values().flat_map(TensorShape::bytes).copied());
        let buffer = Buffer::new(&self.device, bytes.len() as u64, 0)?;
        if !bytes.is_empty() {
            self.device.write(buffer.address, &bytes)?;
        }
        Ok(self.shape_table.insert(Arc::new(ShapeTable { buffer, count: shapes.len() })).clone())
    }
}
