//! Which texels a fetch takes, and with what weights.

use gpusan_core::image::{AddressMode, ImageLayout, ImageLevel};
use gpusan_ptx::op::FetchKind;

use super::{Fetch, ONE, Tap, Texture, TextureDetail, cubemap};
use crate::alu::numerics::flush;

/// A part of a weight, to the nearest step.
fn share(weight: i64, fraction: i64) -> i64 {
    (weight * fraction + ONE / 2) / ONE
}

/// The texel that an index stands for; `None` for the border.
fn resolve(index: i64, size: i64, mode: AddressMode) -> Option<i64> {
    match mode {
        _ if size == 0 => None,
        AddressMode::Wrap => Some(index.rem_euclid(size)),
        AddressMode::Clamp => Some(index.clamp(0, size - 1)),
        AddressMode::Mirror => Some(index.rem_euclid(2 * size)).map(|at| at.min(2 * size - 1 - at)),
        AddressMode::Border => (0..size).contains(&index).then_some(index),
    }
}

impl Texture<'_> {
    pub fn taps(&self, fetch: &Fetch) -> Vec<Tap> {
        if fetch.kind == FetchKind::ByIndex {
            return vec![self.indexed(fetch)];
        }
        let mut taps = Vec::new();
        for (level, weight) in self.levels(fetch).into_iter().filter(|&(_, weight)| weight > 0) {
            self.add_taps(fetch, &self.image.levels[level], weight, &mut taps);
        }
        taps
    }

    fn address(&self, level: &ImageLevel, [x, y, z]: [i64; 3]) -> u64 {
        level.address_of([x as u64 * u64::from(self.image.format.bytes()), y as u64, z as u64])
    }

    fn indexed(&self, fetch: &Fetch) -> Tap {
        let (level, mut texel) = (
            &self.image.levels[0],
            [0, 1, 2].map(|axis| i64::from(fetch.coordinates[axis] as i32) + fetch.offset(axis)),
        );
        if fetch.geometry.is_layered {
            texel[2] = fetch.layer.into();
        }
        let is_inside = (0..3).all(|axis| (0..level.size[axis].into()).contains(&texel[axis]));
        Tap::new(is_inside.then(|| self.address(level, texel)), ONE)
    }

    /// The two levels to blend, with their weights.
    fn levels(&self, fetch: &Fetch) -> [(usize, i64); 2] {
        let (sampling, last) = (self.sampling, self.image.levels.len() as i64 - 1);
        let wanted = match fetch.detail {
            TextureDetail::Base => 0.0,
            TextureDetail::Level(level) => level,
            TextureDetail::Gradients(both) => {
                let [x, y] = both.map(|one| self.texels_along(fetch, one));
                (x.max(y).log2() * ONE as f32).round() / ONE as f32
            }
        };
        let steps = |level: f32| i64::from((level * ONE as f32) as i32);
        let [least, most] = sampling.level_limits.map(steps);
        let level =
            (steps(wanted) + steps(sampling.level_bias)).min(most).max(least).clamp(0, last * ONE);
        let fraction = match level % ONE {
            fraction if !sampling.blends_levels => ONE * i64::from(fraction >= ONE / 2),
            fraction => fraction,
        };
        [((level / ONE) as usize, ONE - fraction), ((level / ONE + 1) as usize, fraction)]
    }

    /// The length of a gradient, in texels of the first level.
    fn texels_along(&self, fetch: &Fetch, mut gradient: [f32; 3]) -> f32 {
        if fetch.geometry.is_cubemap {
            let from = fetch.coordinates.map(f32::from_bits);
            let (face, to) =
                (cubemap::face_of(from), [0, 1, 2].map(|axis| from[axis] + gradient[axis]));
            let [from, to] = [from, to].map(|direction| cubemap::project(direction, face));
            gradient = [to[0] - from[0], to[1] - from[1], 0.0];
        }
        let sizes = self.image.levels[0].size;
        gradient
            .iter()
            .zip(sizes)
            .map(|(step, size)| (step * size as f32).powi(2))
            .sum::<f32>()
            .sqrt()
    }

    fn address_mode(&self, axis: usize) -> AddressMode {
        let can_repeat = self.sampling.has_normalized_coordinates || self.is_cubemap();
        match self.sampling.address_modes[axis] {
            AddressMode::Wrap | AddressMode::Mirror if !can_repeat => AddressMode::Clamp,
            mode => mode,
        }
    }

    fn is_cubemap(&self) -> bool {
        matches!(self.image.layout, ImageLayout::Cubemap | ImageLayout::LayeredCubemap)
    }

    fn is_normalized(&self) -> bool {
        self.sampling.has_normalized_coordinates || self.image.levels.len() > 1 || self.is_cubemap()
    }

    /// Along one axis, the first texel and the weight of the next.
    fn locate(
        &self,
        fetch: &Fetch,
        coordinate: f32,
        axis: usize,
        size: u32,
        blends: bool,
    ) -> (i64, i64) {
        const FAR: f64 = (1u64 << 40) as f64;
        let scale = if self.is_normalized() { size.into() } else { 1.0 };
        let coordinate = match self.address_mode(axis) {
            AddressMode::Wrap | AddressMode::Mirror => flush(coordinate) % 2.0,
            AddressMode::Clamp | AddressMode::Border => flush(coordinate),
        };
        let position = (f64::from(coordinate) * scale).clamp(-FAR, FAR) + fetch.offset(axis) as f64;
        if !blends {
            return (position.floor() as i64, 0);
        }
        let mut steps = (position * ONE as f64 + 0.5).floor() as i64 - ONE / 2;
        // Past the last centre, a filter gives that texel all the weight.
        if self.address_mode(axis) == AddressMode::Clamp
            && fetch.kind == FetchKind::Filtered
            && !(self.is_cubemap() && self.sampling.is_seamless)
        {
            steps = steps.min((i64::from(size) - 1) * ONE).max(0);
        }
        (steps.div_euclid(ONE), steps.rem_euclid(ONE))
    }

    fn add_taps(&self, fetch: &Fetch, level: &ImageLevel, weight: i64, taps: &mut Vec<Tap>) {
        let (geometry, is_gather) = (fetch.geometry, matches!(fetch.kind, FetchKind::Gather(_)));
        let (mut at, mut dimensions) = (fetch.coordinates.map(f32::from_bits), geometry.dimensions);
        let faces = if geometry.is_cubemap { 6 } else { 1 };
        let (first_face, mut face) =
            (i64::from(fetch.layer.min(level.size[2] / faces - 1) * faces), 0);
        if geometry.is_cubemap {
            face = cubemap::face_of(at);
            let [x, y] = cubemap::project(at, face);
            (at, dimensions) = ([x, y, 0.0], 2);
        }
        // A card takes a line for the edge of a plane, so its filter also blends the row before it.
        if !geometry.is_layered {
            dimensions = dimensions.max(2);
        }
        let blends = self.sampling.is_filtered || is_gather;
        let axes = [0, 1, 2].map(|axis| {
            if axis < dimensions {
                self.locate(fetch, at[axis], axis, level.size[axis], blends)
            } else {
                (0, 0)
            }
        });
        let (size, is_seamless) =
            (level.size.map(i64::from), geometry.is_cubemap && self.sampling.is_seamless);
        let mut add = |step: [i64; 3], weight: i64| {
            let [x, y, z] = [0, 1, 2].map(|axis| axes[axis].0 + step[axis]);
            let texel = match (is_seamless, [x, y].map(|it| (0..size[0]).contains(&it))) {
                (true, [true, true]) => Some([x, y, face as i64]),
                (true, _) => Some(cubemap::over_edge(face, [x, y], size[0])),
                (false, _) => {
                    let [x, y, z] = [(x, 0), (y, 1), (z, 2)]
                        .map(|(it, axis)| resolve(it, size[axis], self.address_mode(axis)));
                    x.zip(y).zip(z).map(|((x, y), z)| [x, y, z + face as i64])
                }
            };
            taps.push(Tap::new(
                texel.map(|[x, y, z]| self.address(level, [x, y, z + first_face])),
                weight,
            ));
        };
        if is_gather {
            return [[0, 1, 0], [1, 1, 0], [1, 0, 0], [0, 0, 0]]
                .into_iter()
                .for_each(|step| add(step, ONE));
        }
        let mut weights = corner_weights(weight, axes.map(|(_, fraction)| fraction));
        // No texel lies over the corner of a cube, so the other three share its weight.
        let is_over = |corner: usize, axis: usize| {
            !(0..size[0]).contains(&(axes[axis].0 + (corner >> axis & 1) as i64))
        };
        if is_seamless && let Some(corner) = (0..4).find(|&it| is_over(it, 0) && is_over(it, 1)) {
            let whole = std::mem::take(&mut weights[corner]);
            let third = (whole + 1) / 3;
            weights[corner ^ 1] += third;
            weights[corner ^ 2] += third;
            weights[corner ^ 3] += whole - 2 * third;
        }
        for (corner, weight) in (0..).zip(weights).filter(|&(_, weight)| weight != 0) {
            add([corner & 1, corner >> 1 & 1, corner >> 2], weight);
        }
    }
}

/// Splits a weight among the corners of a cube, whose numbers have a bit for each axis. The order of
/// the splits and the way that each rounds are a card's.
fn corner_weights(weight: i64, [x, y, z]: [i64; 3]) -> [i64; 8] {
    let (mut weights, far) = ([0; 8], weight - share(weight, ONE - z));
    for (slice, weight) in [(0, weight - far), (4, far)] {
        let right = share(weight, x);
        for (corner, weight) in [(slice, weight - right), (slice + 1, right)] {
            let lower =
                if corner == 0 { weight - share(weight, ONE - y) } else { share(weight, y) };
            (weights[corner], weights[corner + 2]) = (weight - lower, lower);
        }
    }
    weights
}
