//! Generates calls of cuBLAS, cuBLASLt and cuRAND near their limits, and compares our answers with NVIDIA's.
//!
//! Each file in `recorded` holds one section's cases, as `CASE => ANSWER`. [`bench`] says how a case reads.
//! To record them anew, with NVIDIA's libraries on `LD_LIBRARY_PATH`:
//! `cargo test -p gpusan-runtime --test real_libraries -- --ignored record`
//! Without a card that records only cuRAND's generators for the host. `SEED` gives other cases.

#[path = "../support/mod.rs"]
mod support;

mod bench;
mod blas;
mod dice;
mod limits;
mod lt;
mod rand;

use std::ffi::{CString, c_void};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use bench::{Bench, FAULT};
use dice::Dice;
use gpusan_core::fault::{Fault, Gap};
use gpusan_core::protocol::Settings;
use support::{own_case, run_child};

const ANSWER: &str = "answer: ";
const CRASH: &str = "crash";
const RECORDED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real_libraries/recorded");

type Generate = fn(&mut Dice) -> String;

/// The sections in which no case has an undefined result.
fn generated() -> Vec<(&'static str, Vec<String>)> {
    let seed = std::env::var("SEED").unwrap_or_default();
    let kinds: [(&str, Generate, usize); 14] = [
        ("gemm", blas::gemm, 120),
        ("gemm_ex", blas::gemm_ex, 120),
        ("gemm_of_bytes", blas::gemm_of_bytes, 300),
        ("gemm_types", blas::gemm_types, 200),
        ("rounding", blas::rounding, 80),
        ("matrix_and_vector", blas::matrix_and_vector, 200),
        ("vectors", blas::vectors, 150),
        ("vector_types", blas::vector_types, 100),
        ("copies", blas::copies, 60),
        ("matmul", lt::matmul, 200),
        ("matmul_of_fp8", lt::matmul_of_fp8, 200),
        ("matmul_types", lt::matmul_types, 150),
        ("sequences", |dice| rand::sequences(dice, rand::ON_DEVICE), 40),
        ("host_sequences", |dice| rand::sequences(dice, rand::ON_HOST), 120),
    ];
    let mut sections = Vec::from(kinds.map(|(name, generate, count)| {
        let mut dice = Dice::new(&format!("{name}{seed}"));
        (name, (0..count).map(|_| generate(&mut dice)).collect())
    }));
    sections.push(("descriptors", lt::descriptors()));
    sections.push(("settings", limits::settings()));
    sections.push(("generators", limits::generators(rand::ON_DEVICE)));
    sections.push(("host_generators", limits::generators(rand::ON_HOST)));
    sections
}

/// In a child of [`answers`], performs its cases until one fails the context.
fn serve(find: fn(&str) -> Option<*const c_void>) -> bool {
    let Some(file) = own_case() else { return false };
    let mut bench = Bench::new(find);
    let cases = std::fs::read_to_string(file).unwrap();
    let answers = cases.lines().map(|case| bench.perform(case));
    _ = answers.inspect(|answer| println!("{ANSWER}{answer}")).any(|answer| answer == FAULT);
    true
}

/// Each case's answer, and the faults that were reported. After a crash, a new process goes on.
fn answers(test: &str, cases: &[String]) -> (Vec<String>, Vec<Fault>) {
    let (mut answers, mut faults) = (Vec::new(), Vec::new());
    while answers.len() < cases.len() {
        let (file, done) = (tempfile::NamedTempFile::new().unwrap(), answers.len());
        std::fs::write(&file, cases[done..].join("\n")).unwrap();
        let settings = Settings { arch: 90, ..Settings::default() };
        let child = run_child(test, file.path().to_str().unwrap(), settings);
        answers.extend(
            child.output.lines().filter_map(|line| Some(line.split_once(ANSWER)?.1.to_owned())),
        );
        faults.extend(child.observations().map(|seen| seen.fault.clone()));
        // A child that is killed for taking long has not crashed.
        let has_crashed = !child.status.success() && child.status.signal() != Some(libc::SIGKILL);
        if (has_crashed || answers.len() == done) && answers.len() < cases.len() {
            answers.push(CRASH.into());
        }
    }
    faults.retain(|fault| !matches!(fault, Fault::Leak { .. }));
    (answers, faults)
}

fn agree(ours: &str, theirs: &str) -> bool {
    let number = |word: &str| word.strip_prefix('~')?.parse::<f64>().ok();
    let is_near = |(a, b): (f64, f64)| (a - b).abs() <= 1e-4 * b.abs().max(0.1);
    let [ours, theirs] = [ours, theirs].map(|answer| Vec::from_iter(answer.split(' ')));
    let same = |(a, b): (&&str, &&str)| a == b || number(a).zip(number(b)).is_some_and(is_near);
    ours.len() == theirs.len() && ours.iter().zip(&theirs).all(same)
}

#[test]
fn answers_equal_the_recorded_ones() {
    const TEST: &str = "answers_equal_the_recorded_ones";
    if serve(gpusan_runtime::entry_point) {
        return;
    }
    let (mut wrong, mut count) = (Vec::new(), 0);
    for file in std::fs::read_dir(RECORDED).unwrap() {
        let text = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let recorded = text.lines().map(|line| line.split_once(" => ").unwrap());
        let (fatal, others): (Vec<_>, Vec<_>) =
            recorded.partition(|(_, answer)| [FAULT, CRASH].contains(answer));
        let (ours, _) = answers(TEST, &Vec::from_iter(others.iter().map(|it| it.0.to_owned())));
        count += ours.len();
        for ((case, answer), ours) in others.into_iter().zip(ours) {
            if !agree(&ours, answer) {
                wrong.push(format!("{case} => {answer}, but we give {ours}"));
            }
        }
        for (case, answer) in fatal {
            if answers(TEST, &[case.into()]).1.is_empty() {
                wrong.push(format!("{case} => {answer}, but we find nothing"));
            }
        }
    }
    assert!(
        count > 0 && wrong.is_empty(),
        "{} of {count} differ:\n{}",
        wrong.len(),
        wrong.join("\n")
    );
}

#[test]
fn a_defined_call_is_at_most_refused() {
    if serve(gpusan_runtime::entry_point) {
        return;
    }
    for (name, cases) in generated().into_iter().filter(|(name, _)| !name.starts_with("host")) {
        let (answers, mut faults) = answers("a_defined_call_is_at_most_refused", &cases);
        faults.retain(|fault| !matches!(fault, Fault::ApiError { .. }));
        assert!(faults.is_empty(), "{name}: {faults:#?}");
        assert!(!answers.iter().any(|it| it == CRASH || it == FAULT), "{name}: {answers:?}");
    }
}

/// Asserts that each case has one fault, of the expected kind.
fn assert_each_finds(test: &str, cases: Vec<String>, is_expected: fn(&Fault) -> bool) {
    if serve(gpusan_runtime::entry_point) {
        return;
    }
    for case in cases {
        let (_, faults) = answers(test, std::slice::from_ref(&case));
        assert!(matches!(&faults[..], [fault] if is_expected(fault)), "{case}: {faults:#?}");
    }
}

#[test]
fn each_overlap_is_found() {
    assert_each_finds("each_overlap_is_found", limits::overlaps(), |fault| {
        matches!(fault, Fault::OverlappingOperands { .. })
    });
}

#[test]
fn a_listed_batch_must_be_aligned() {
    let cases = limits::misaligned_for_tensor_cores();
    assert_each_finds("a_listed_batch_must_be_aligned", cases, |fault| {
        matches!(fault, Fault::Misaligned { .. })
    });
}

#[test]
fn the_rest_is_refused_by_name() {
    assert_each_finds("the_rest_is_refused_by_name", limits::beyond_reach(), |fault| {
        matches!(fault, Fault::Unchecked(Gap::Call { detail: Some(_), .. }))
    });
}

#[test]
fn the_buffers_of_cublaslt_are_checked() {
    if serve(gpusan_runtime::entry_point) {
        return;
    }
    for (case, kind) in lt::buffers() {
        let (_, faults) =
            answers("the_buffers_of_cublaslt_are_checked", std::slice::from_ref(&case));
        let kinds = Vec::from_iter(faults.iter().map(|fault| fault.kind().name()));
        assert_eq!(kinds, Vec::from_iter(kind), "{case}");
    }
}

fn real_entry_point(name: &str) -> Option<*const c_void> {
    let files = [
        ("cublasLt", c"libcublasLt.so.13"),
        ("cublas", c"libcublas.so.13"),
        ("curand", c"libcurand.so.10"),
        ("cu", c"libcuda.so.1"),
    ];
    let (_, file) = files.iter().find(|(prefix, _)| name.starts_with(prefix))?;
    let name = CString::new(name).unwrap();
    // SAFETY: the name is terminated.
    let library = std::ptr::NonNull::new(unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_NOW) })?;
    // SAFETY: so is this one, and the library is open.
    let found = unsafe { libc::dlsym(library.as_ptr(), name.as_ptr()) };
    (!found.is_null()).then_some(found.cast_const())
}

#[test]
#[ignore = "needs NVIDIA's libraries; rewrites the recording"]
fn record() {
    if serve(real_entry_point) {
        return;
    }
    let has_card = real_entry_point("cuInit").is_some();
    let mut sections = generated();
    sections.push(("pointers", limits::pointers()));
    sections.retain(|(name, _)| has_card || name.starts_with("host"));
    std::fs::create_dir_all(RECORDED).unwrap();
    std::thread::scope(|scope| {
        for (name, cases) in &sections {
            scope.spawn(move || {
                let lines = cases.iter().zip(answers("record", cases).0);
                let text: String =
                    lines.map(|(case, answer)| format!("{case} => {answer}\n")).collect();
                std::fs::write(Path::new(RECORDED).join(format!("{name}.txt")), text).unwrap();
            });
        }
    });
}
