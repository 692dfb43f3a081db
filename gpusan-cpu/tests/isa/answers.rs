//! The card's answers as they are stored: one line for each case.
//!
//! A line holds the case's name and a hash of its outputs, or for an approximate case the outputs
//! themselves.

use crate::case::{Case, Judge};
use crate::inputs::Float;

/// The stored form of a case's outputs.
pub fn condense(case: &Case, outputs: &[u64]) -> String {
    match case.judge {
        Judge::Within { ty, .. } => {
            let digits = ty.bits() as usize / 4;
            outputs.iter().map(|word| format!("{word:0digits$x}")).collect()
        }
        _ => {
            let mix = |hash: u64, &word| {
                (hash ^ canonical(case, word)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29)
            };
            format!("{:016x}", outputs.iter().fold(1, mix))
        }
    }
}

fn canonical(case: &Case, word: u64) -> u64 {
    if matches!(case.judge, Judge::ExactButForNans) && f64::from_bits(word).is_nan() {
        u64::MAX
    } else {
        word
    }
}

fn agree(case: &Case, card: u64, engine: u64) -> bool {
    let Judge::Within { ty, relative, absolute } = case.judge else {
        return canonical(case, card) == canonical(case, engine);
    };
    let float = Float::of(ty).expect("approximate results are floats");
    (0..ty.bits()).step_by(float.bits as usize).all(|shift| {
        let ((card, unit), (engine, _)) =
            (float.value(card >> shift), float.value(engine >> shift));
        if card.is_finite() && engine.is_finite() {
            (card - engine).abs() <= unit + absolute.max(relative * engine.abs())
        } else {
            card == engine || (card.is_nan() && engine.is_nan())
        }
    })
}

/// Compares the engine's outputs with the stored answer. The card's `whole` outputs, where they are
/// at hand, show the inputs for which a hash differs.
pub fn compare(
    case: &Case,
    answer: &str,
    whole: Option<&[u64]>,
    engine: &[u64],
) -> Result<(), String> {
    let card = match case.judge {
        Judge::Within { ty, .. } => {
            let word = |digits| u64::from_str_radix(str::from_utf8(digits).unwrap(), 16).unwrap();
            answer.as_bytes().chunks(ty.bits() as usize / 4).map(word).collect()
        }
        _ if condense(case, engine) == answer => return Ok(()),
        _ => whole
            .filter(|whole| condense(case, whole) == answer)
            .ok_or("the hash of the outputs differs")?
            .to_vec(),
    };
    if card.len() != engine.len() {
        return Err("the card was asked about other inputs".to_owned());
    }
    let wrong: Vec<usize> = (0..card.len()).filter(|&i| !agree(case, card[i], engine[i])).collect();
    let inputs = case.inputs();
    let describe = |&i: &usize| {
        let (thread, word) = (i / case.record_words(), i % case.record_words());
        let sources = inputs[thread * case.sources.len()..].iter().zip(&case.sources).take(4);
        let sources: Vec<u64> =
            sources.map(|(bits, (ty, _))| bits & u64::MAX >> (64 - ty.bits())).collect();
        format!(
            "\n    word {word} of thread {thread}, from {sources:x?}: card {:x}, engine {:x}",
            card[i], engine[i]
        )
    };
    let examples: String =
        wrong.iter().step_by(wrong.len().div_ceil(4).max(1)).map(describe).collect();
    if wrong.is_empty() { Ok(()) } else { Err(format!("{} words differ{examples}", wrong.len())) }
}
