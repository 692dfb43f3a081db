//! Compares the engine with a card, one instruction form at a time. See `docs/isa.md`.

mod answers;
mod card;
mod case;
mod engine;
mod inputs;
mod lanewise;
mod matrices;
mod memory;
mod pattern;
mod simd;
mod warp;

use std::collections::HashMap;
use std::{env, fs};

use case::Case;

const ANSWERS: &str = "tests/isa/h100.txt";

/// Names a file for the card's whole outputs, which are too large to commit.
const OUTPUTS_VARIABLE: &str = "ISA_OUTPUTS";

fn cases() -> Vec<Case> {
    lanewise::cases().chain(warp::cases()).chain(memory::cases()).chain(matrices::cases()).collect()
}

/// Cuts the outputs of all cases into each one's.
fn split<'a>(cases: &[Case], mut outputs: &'a [u64]) -> Vec<&'a [u64]> {
    let each = cases.iter().map(|case| outputs.split_off(..case.output_words()));
    each.collect::<Option<_>>().expect("the outputs are those of other cases")
}

#[test]
#[ignore = "needs a card of compute capability 9.0"]
fn record() {
    let cases = cases();
    let outputs = card::run(&cases).unwrap();
    if let Some(path) = env::var_os(OUTPUTS_VARIABLE) {
        fs::write(path, outputs.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>())
            .unwrap();
    }
    let line = |(case, outputs): (&Case, _)| {
        format!("{}\t{}\n", case.name, answers::condense(case, outputs))
    };
    fs::write(ANSWERS, cases.iter().zip(split(&cases, &outputs)).map(line).collect::<String>())
        .unwrap();
}

#[test]
fn the_engine_gives_the_cards_answers() {
    let cases = cases();
    let stored = fs::read_to_string(ANSWERS).unwrap();
    let answers: HashMap<_, _> = stored.lines().filter_map(|line| line.split_once('\t')).collect();
    let outputs: Option<Vec<u64>> = env::var_os(OUTPUTS_VARIABLE).map(|path| {
        fs::read(path).unwrap().as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
    });
    let whole = outputs.as_deref().map(|outputs| split(&cases, outputs));
    let check = |index: usize, case: &Case| {
        let answer = answers.get(&*case.name).ok_or("no answer is recorded")?;
        answers::compare(
            case,
            answer,
            whole.as_ref().map(|whole| whole[index]),
            &engine::run(case)?,
        )
    };
    let failure =
        |(index, case)| check(index, case).err().map(|why| format!("{}: {why}", case.name));
    let failures: Vec<String> = cases.iter().enumerate().filter_map(failure).collect();
    assert!(
        failures.is_empty(),
        "{}\n{} of {} cases failed",
        failures.join("\n"),
        failures.len(),
        cases.len()
    );
    assert_eq!(answers.len(), cases.len(), "some answers belong to no case");
}
