//! Between directions and the faces of a cube, which come in the order +x, -x, +y, -y, +z, -z.

/// For each face, the axis and the sign of the direction in which each of its coordinates grows.
const FACES: [[(usize, f32); 2]; 6] = [
    [(2, -1.0), (1, -1.0)],
    [(2, 1.0), (1, -1.0)],
    [(0, 1.0), (2, 1.0)],
    [(0, 1.0), (2, -1.0)],
    [(0, 1.0), (1, -1.0)],
    [(0, -1.0), (1, -1.0)],
];

/// The face that a direction points at.
pub fn face_of(direction: [f32; 3]) -> usize {
    let [x, y, z] = direction.map(f32::abs);
    let axis = if z >= x && z >= y { 2 } else { usize::from(y >= x) };
    2 * axis + usize::from(direction[axis] < 0.0)
}

/// Where a direction meets the plane of a face. The face itself runs from 0 to 1.
pub fn project(direction: [f32; 3], face: usize) -> [f32; 2] {
    // Rounded down, so that a direction which meets an edge between texels takes the lower one.
    const STEPS: f64 = (1 << 23) as f64;
    FACES[face].map(|(axis, sign)| {
        let slope = f64::from(sign * direction[axis]) / f64::from(direction[face / 2].abs());
        if slope.is_nan() { 0.5 } else { (((slope + 1.0) / 2.0 * STEPS).floor() / STEPS) as f32 }
    })
}

/// The texel of the next face, with that face, for one that lies just over an edge.
pub fn over_edge(face: usize, texel: [i64; 2], size: i64) -> [i64; 3] {
    let mut direction = [0.0; 3];
    direction[face / 2] = if face.is_multiple_of(2) { 1.0 } else { -1.0 };
    for ((axis, sign), at) in FACES[face].into_iter().zip(texel) {
        let centre = (2 * at + 1 - size) as f32 / size as f32;
        // Barely past the edge, so that the other coordinate keeps its texel.
        direction[axis] = sign * centre.clamp(-1.000001, 1.000001);
    }
    let next = face_of(direction);
    let [x, y] = project(direction, next).map(|at| ((at * size as f32) as i64).clamp(0, size - 1));
    [x, y, next as i64]
}
