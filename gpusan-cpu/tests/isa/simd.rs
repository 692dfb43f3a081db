//! Holds each vectorised operation to the bits of its scalar definition.

use gpusan_cpu::alu::{self, Operands, Semantics, Vectors};
use gpusan_cpu::registers::{ALL_LANES, LaneMask, Registers, Row, Slot, WARP, lanes_where};
use gpusan_ptx::instruction::Type;

use crate::case::Judge;
use crate::inputs::{Domain, Random, records};
use crate::lanewise::{forms, judge, meaning};

const THREADS: usize = 8192;

/// Runs one warp whose sources are `records`, and gives both rows of the result's slot.
fn run(semantics: &Semantics, records: &[u64], result: Slot, mask: LaneMask) -> [u64; WARP] {
    let mut rows = [Row([0xdead_beef; WARP]); 10];
    let mut registers = Registers::new(&mut rows, &[]);
    let sources = [0, 2, 4, 6].map(Slot::own);
    for (index, (ty, slot)) in semantics.sources.iter().zip(sources).enumerate() {
        let words: [u64; WARP] =
            std::array::from_fn(|lane| records[lane * semantics.sources.len() + index]);
        match ty.bits() {
            1 => registers.set_predicate(slot, lanes_where(|lane| words[lane] == 1), ALL_LANES),
            64 => registers.set(slot, words, ALL_LANES),
            _ => registers.set(slot, words.map(|word| word as u32), ALL_LANES),
        }
    }
    (semantics.compute)(
        &mut registers,
        &Operands { results: [result; 2], sources, mode: semantics.mode },
        mask,
    );
    *registers.get(result)
}

#[test]
fn vectorised_operations_equal_their_definitions() {
    let mut random = Random(1);
    let mut compared = 0;
    for form in forms() {
        let (operation, scalar) = meaning(&form).unwrap();
        let ignores_nans = matches!(judge(&operation, scalar.results[0]), Judge::ExactButForNans);
        let canonical =
            |word| if ignores_nans && f64::from_bits(word).is_nan() { u64::MAX } else { word };
        let versions: Vec<_> = Vectors::available()
            .filter_map(|vectors| Some((vectors, alu::select_simd(&operation, vectors)?)))
            .collect();
        if versions.is_empty() {
            continue;
        }
        compared += 1;
        let domains: Vec<_> = scalar.sources.iter().copied().map(Domain::Any).collect();
        let can_share = scalar.results[0].bits() == scalar.sources[0].bits();
        for (warp, records) in records(&domains, THREADS).chunks(WARP * domains.len()).enumerate() {
            let mask =
                if warp < 32 || warp % 2 == 0 { ALL_LANES } else { random.bits() as LaneMask };
            let result = Slot::own(if can_share && warp % 3 == 0 { 0 } else { 8 });
            let expected = run(&scalar, records, result, mask).map(canonical);
            for &(vectors, (compute, mode)) in &versions {
                let version = Semantics { compute, mode, ..scalar.clone() };
                let found = run(&version, records, result, mask).map(canonical);
                assert!(
                    found == expected,
                    "{form} with {vectors:?} of {records:x?}\n   gives {found:x?}\nand not {expected:x?}"
                );
            }
        }
    }
    assert!(compared > 300, "only {compared} forms are vectorised");
}

#[test]
fn what_is_not_understood_is_refused() {
    let odd = [
        "add.sat.u32",
        "add.rz.f16",
        "add.f32.f32",
        "mul.s32",
        "div.f32",
        "fma.f32",
        "cvt.f32.s32",
        "cvt.f16.f32",
        "setp.equ.s32",
        "abs.u32",
        "shf.l.b32",
        "mul.wide.s64",
        "sin.approx.f64",
        "add.s32 p|q",
    ];
    for form in odd {
        assert!(meaning(form).is_none(), "{form}");
    }
    for form in forms() {
        assert!(meaning(&form.replacen('.', ".unheard_of.", 1)).is_none(), "{form}");
    }
    assert_eq!(meaning("mad.wide.s32").unwrap().1.sources, [Type::S32, Type::S32, Type::S64]);
}
