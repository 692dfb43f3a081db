//! Compares a program's output with what it printed on a card.

use std::fs;

/// Panics with each line of `printed` that does not agree with the same line of the fixture `file`.
/// The lines in `differences` are known not to, and each of them must be printed and still differ.
#[track_caller]
pub fn assert_replays(
    file: &str,
    printed: &str,
    differences: &[&str],
    agree: impl Fn(&str, &str) -> bool,
) {
    let recorded = fs::read_to_string(crate::fixture(file)).expect("the recording can be read");
    let (mut expected, mut faults) = (differences.to_vec(), Vec::new());
    let pairs = recorded.lines().zip(printed.lines());
    for (card, own) in pairs.filter(|(card, own)| card != own && !agree(card, own)) {
        match expected.iter().position(|line| *line == own) {
            Some(index) => _ = expected.remove(index),
            None => faults.push(format!("card: {card}\nhere: {own}")),
        }
    }
    faults.extend(expected.iter().map(|line| format!("no longer a difference: {line}")));
    let [card, own] = [&recorded, printed].map(|text| text.lines().count());
    faults.extend((card != own).then(|| format!("{own} lines, where the card gave {card}")));
    assert!(faults.is_empty(), "{file}:\n{}", faults.join("\n"));
}
