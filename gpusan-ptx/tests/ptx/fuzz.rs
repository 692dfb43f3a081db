//! Mutated valid inputs give a result or an error. `PROPTEST_CASES` makes the runs longer.

use gpusan_ptx::analysis::provenance::Provenance;
use gpusan_ptx::fatbin::CodeImage;
use gpusan_ptx::{Outline, link, parse};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::SAMPLE;
use crate::fatbin::WITH_PTX;
use crate::outline::padded;

const ODD_WORDS: [&str; 10] =
    ["", "é", "\"", "/*", "18446744073709551615", "-9223372036854775808", "0", "_", ".b128", ".v8"];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn mutated_ptx(edits in vec(any::<(Index, Index, bool)>(), 8)) {
        let words: Vec<_> = SAMPLE.split_inclusive([' ', '\n', '[', '(', '{', '+']).collect();
        let mut surviving = words.clone();
        // An edit that parses is kept, so that later ones reach past the parser too.
        for (place, replacement, odd) in edits {
            let mut mutant = surviving.clone();
            *place.get_mut(&mut mutant) = *replacement.get(if odd { &ODD_WORDS[..] } else { &words });
            let text = mutant.concat();
            // Padded, it is read one kernel at a time.
            if let Some(Ok(mut outline)) = odd.then(|| Outline::read(&padded(&text))) {
                Vec::from_iter(outline.kernels()).into_iter().for_each(|(_, id)| drop(outline.with_kernel(id)));
            }
            match parse(&text) {
                Err(error) => prop_assert!((1..=text.lines().count()).contains(&(error.line as usize))),
                Ok(module) => {
                    module.functions.keys().for_each(|id| drop(Provenance::of(&module, id)));
                    prop_assert!(link(vec![module]).unwrap().to_string().starts_with(".version"));
                    surviving = mutant;
                }
            }
        }
    }

    #[test]
    fn mutated_fatbins(edits in vec(any::<(Index, u8)>(), 1..4)) {
        for original in WITH_PTX {
            let mut bytes = original.to_vec();
            edits.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
            let Ok(CodeImage::Fatbin(entries)) = CodeImage::read(&bytes) else { continue };
            for contents in entries.iter().filter_map(|entry| entry.contents().ok()) {
                prop_assert!(contents.len() <= gpusan_ptx::limits::TEXT_BYTES);
            }
        }
    }
}
