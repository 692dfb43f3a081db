//! Draws a fault's pattern in plain characters, where that says more than the words do.
//!
//! A picture may come from a stored report, so no number in it is trusted to be small or not zero.

use std::ops::Range;

use gpusan_core::fault::BytePattern;

use crate::picture::{BytePicture, Picture, ThreadPicture};
use crate::text::counted;

/// The most cells in a row, and the most that an overrun adds on either side.
const WIDTH: u64 = 64;
const MARGIN: u64 = 16;
/// How many rows are looked at, and how many unlike ones are drawn.
const MOST_ROWS: u64 = 4096;
const MOST_LINES: usize = 8;

const LEGEND: [(char, &str); 5] = [
    ('#', "written"),
    ('.', "never written"),
    ('+', "partly written"),
    ('-', "in bounds"),
    ('X', "overrun"),
];

/// Each is a note, which may have several lines.
pub fn notes(picture: &Picture) -> impl Iterator<Item = String> {
    picture.bytes.iter().filter_map(bytes).chain(picture.threads.iter().filter_map(threads))
}

/// How many of the pattern's bytes lie below an offset.
fn below(&BytePattern { offset, length, stride, count }: &BytePattern, end: u64) -> u64 {
    let (reach, stride) = (end.saturating_sub(offset), stride.max(1));
    let started = if reach / stride < count { (reach % stride).min(length) } else { 0 };
    (reach / stride).min(count).saturating_mul(length).saturating_add(started)
}

fn cells(picture: &BytePicture, bytes: Range<u64>, cell: u64) -> String {
    let within = |it: &BytePattern, part: &Range<u64>| {
        below(it, part.end).saturating_sub(below(it, part.start))
    };
    let holes = Vec::from_iter(picture.unwritten.iter().filter(|it| within(it, &bytes) > 0));
    let parts =
        bytes.clone().step_by(cell as usize).map(|at| at..at.saturating_add(cell).min(bytes.end));
    let state = |part: Range<u64>| match holes
        .iter()
        .map(|it| within(it, &part))
        .fold(0, u64::saturating_add)
    {
        0 if part.end > picture.known_up_to => '-',
        0 => '#',
        unwritten if unwritten >= part.end - part.start => '.',
        _ => '+',
    };
    parts.map(state).collect()
}

fn bytes(picture: &BytePicture) -> Option<String> {
    let BytePicture { size, pitch, overrun, .. } = *picture;
    let pitch = pitch.filter(|pitch| (1..size).contains(pitch) && overrun.is_none());
    let cell = pitch.unwrap_or(size).div_ceil(WIDTH).next_power_of_two();
    let (layout, lines) = match (pitch, overrun) {
        (Some(pitch), _) => {
            let row = |row: u64| {
                cells(picture, row * pitch..(row * pitch).saturating_add(pitch).min(size), cell)
            };
            (format!(" in rows of {pitch}"), alike_rows("row", size.div_ceil(pitch), row))
        }
        (None, Some([start, end])) => {
            // Each side has the cells up to the overrun's far end, and blanks before its near end.
            let side = |near: i128, far: i128| {
                let [near, far] = [near, far].map(|it| it.max(0) as u64);
                let count = Some(far.div_ceil(cell)).filter(|&count| count <= MARGIN)?;
                Some(Vec::from_iter(
                    (0..count).map(|index| if index < near / cell { ' ' } else { 'X' }),
                ))
            };
            let [start, end, length] = [start.into(), end.into(), i128::from(size)];
            let before = String::from_iter(side(-end, -start)?.into_iter().rev());
            let after = String::from_iter(side(start - length, end - length)?);
            (String::new(), vec![format!("{before}[{}]{after}", cells(picture, 0..size, cell))])
        }
        (None, None) => {
            let all = Some(cells(picture, 0..size, cell)).filter(|all| all.contains(['#', '+']))?;
            (String::new(), vec![format!("[{all}]")])
        }
    };
    let is_drawn =
        |symbol: char| lines.iter().any(|line| line.contains('[') && line.contains(symbol));
    let legend = LEGEND
        .iter()
        .filter(|it| is_drawn(it.0))
        .map(|(symbol, what)| format!("`{symbol}` {what}"));
    let (size, legend) = (counted(size, "byte"), Vec::from_iter(legend).join(", "));
    Some(format!("the {size}{layout}, {cell} to a cell ({legend}):\n{}", lines.join("\n")))
}

/// One line for each run of rows that look the same.
fn alike_rows(noun: &str, count: u64, draw: impl Fn(u64) -> String) -> Vec<String> {
    let mut runs: Vec<(Range<u64>, String)> = Vec::new();
    for row in 0..count.min(MOST_ROWS) {
        let (cells, is_full) = (draw(row), runs.len() == MOST_LINES);
        match runs.last_mut() {
            Some((rows, last)) if *last == cells => rows.end = row + 1,
            _ if is_full => break,
            _ => runs.push((row..row + 1, cells)),
        }
    }
    let label = |rows: &Range<u64>| match rows.end - rows.start {
        1 => format!("{noun} {}", rows.start),
        _ => format!("{noun} {} to {}", rows.start, rows.end - 1),
    };
    let width = runs.iter().map(|(rows, _)| label(rows).len()).max().unwrap_or(0);
    let rest = count - runs.last().map_or(0, |(rows, _)| rows.end);
    let lines = runs.iter().map(|(rows, cells)| format!("{:width$} [{cells}]", label(rows)));
    lines.chain((rest > 0).then(|| format!("and {rest} more"))).collect()
}

fn threads(
    ThreadPicture { block, last_block, block_size, faulty }: &ThreadPicture,
) -> Option<String> {
    let (all, row) = (block_size.volume(), u64::from(block_size.x));
    let blocks = match block == last_block {
        true => format!("only in block {block}"),
        false => format!("in block {block}, and in others up to {last_block}"),
    };
    let is_faulty = |thread: u64| faulty.iter().any(|&[start, end]| (start..end).contains(&thread));
    let (noun, row) = match faulty[..] {
        _ if all == 0 || all > 1024 => return None,
        [[0, end]] if end == all => return None,
        [[start, end]] if end <= start.saturating_add(1) => return None,
        [[start, end]] if row == all => {
            return Some(format!("threads {start} to {} do this, {blocks}", end - 1));
        }
        _ if row == all || row > WIDTH => ("warp", 32),
        _ => (if block_size.z == 1 { "y" } else { "row" }, row),
    };
    let draw = |number: u64| {
        (number * row..all.min((number + 1) * row))
            .map(|it| if is_faulty(it) { 'X' } else { '.' })
            .collect()
    };
    let lines = alike_rows(noun, all.div_ceil(row), draw).join("\n");
    Some(format!("the threads marked `X` do this, {blocks}:\n{lines}"))
}

#[cfg(test)]
mod tests {
    use gpusan_core::site::Dim3;
    use proptest::prelude::*;

    use super::*;

    fn object(size: u64) -> BytePicture {
        BytePicture { size, pitch: None, unwritten: Vec::new(), known_up_to: size, overrun: None }
    }

    #[test]
    fn an_overrun_is_drawn_to_scale_unless_it_is_far_away() {
        let drawn = |overrun| bytes(&BytePicture { overrun: Some(overrun), ..object(4) });
        assert!(drawn([6, 8]).unwrap().ends_with("\n[####]  XX"));
        assert!(drawn([-2, -1]).unwrap().ends_with("\nX [####]"));
        assert_eq!(drawn([4000, 4004]), None);
    }

    #[test]
    fn rows_that_look_alike_are_one_line() {
        let unwritten = vec![BytePattern { offset: 6, length: 2, stride: 8, count: 3 }];
        let drawn = bytes(&BytePicture { pitch: Some(8), unwritten, ..object(32) }).unwrap();
        assert!(drawn.ends_with("\nrow 0 to 2 [######..]\nrow 3      [########]"), "{drawn}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::with_cases(64) })]

        #[test]
        fn any_stored_picture_is_drawn_in_a_few_lines(
            n in prop::array::uniform9(prop_oneof![0..70u64, any::<u64>(), Just(u64::MAX)]),
            has_overrun: bool,
        ) {
            let unwritten = vec![BytePattern { offset: n[0], length: n[1], stride: n[2], count: n[3] }];
            let overrun = has_overrun.then_some([n[4] as i64, n[5] as i64]);
            let bytes = BytePicture { size: n[6], pitch: Some(n[7]), unwritten, known_up_to: n[8], overrun };
            let (block, block_size) = (Dim3::default(), Dim3::new(n[0] as u32, n[1] as u32, 1));
            let threads = ThreadPicture { block, last_block: block, block_size, faulty: vec![[n[2], n[3]]] };
            let picture = Picture { bytes: Some(bytes), threads: Some(threads) };
            prop_assert!(notes(&picture).all(|note| note.len() < 2000));
        }
    }
}
