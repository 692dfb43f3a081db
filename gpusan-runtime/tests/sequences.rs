//! Seeded random sequences of calls, with null, stale and foreign handles, from several threads.

mod support;

use std::sync::Mutex;

use gpusan_core::fault::{Fault, Gap};
use gpusan_core::protocol::Settings;
use support::{Script, own_case, run_child};

/// A capital letter is a handle or address of one kind, `&` before it makes one, and `N` is a number.
const CALLS: &str = r#"cuDevicePrimaryCtxRetain &C 0
    cuDevicePrimaryCtxRelease_v2 0
    cuCtxCreate_v2 &C 0 0
    cuCtxDestroy_v2 C
    cuCtxSetCurrent C
    cuCtxPushCurrent_v2 C
    cuCtxSynchronize
    cuModuleLoadData &M ptx
    cuModuleUnload M
    cuModuleGetFunction &F M "store"
    cuLaunchKernel F N 1 1 N 1 1 0 S [&address,&address] 0
    cuLaunchHostFunc S no_op 0
    cuStreamCreate &S N
    cuStreamDestroy_v2 S
    cuStreamSynchronize S
    cuStreamQuery S
    cuStreamWaitEvent S E N
    cuEventCreate &E N
    cuEventRecord E S
    cuEventSynchronize E
    cuEventElapsedTime &time E E
    cuEventDestroy_v2 E
    cuMemAlloc_v2 &A N
    cuMemAllocAsync &A N S
    cuMemAllocManaged &A N 1
    cuMemHostAlloc &A N 0
    cuMemFree_v2 A
    cuMemFreeAsync A S
    cuMemFreeHost A
    cuMemcpyHtoDAsync_v2 A host N S
    cuMemcpyDtoH_v2 host A N
    cuMemcpyDtoDAsync_v2 A A N S
    cuMemsetD2D16Async A N 1 N N S
    cuPointerGetAttribute &attribute N A
    cuStreamBeginCapture_v2 S N
    cuStreamEndCapture S &G
    cuGraphCreate &G 0
    cuGraphAddEmptyNode &D G [0] 0
    cuGraphAddChildGraphNode &D G 0 0 G
    cuGraphAddEventRecordNode &D G 0 0 E
    cuGraphDestroyNode D
    cuGraphClone &G G
    cuGraphInstantiateWithFlags &X G N
    cuGraphLaunch X S
    cuGraphExecUpdate X G 0 &result
    cuGraphExecDestroy X
    cuGraphDestroy G"#;

const THREADS: u64 = 3;
const STEPS: usize = 1500;

struct Random(u64);

impl Random {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % end
    }
}

/// Everything made so far by any thread, with its kind's letter.
type Made = Mutex<Vec<(char, u64)>>;

/// Mostly one of the latest of its kind; else null, or anything.
fn pick(kind: char, made: &Made, random: &mut Random) -> u64 {
    let made = made.lock().unwrap();
    let of_kind = made.iter().rev().filter(|(own, _)| *own == kind);
    match (kind, random.below(12)) {
        ('N', _) => [0, 1, 1, 2, 2, 4, 33, 64, 2000][random.below(9)],
        (_, 0) => 0,
        (_, 1) => made.get(random.below(made.len() + 1)).map_or(0, |found| found.1),
        _ => of_kind.take(1 + random.below(3)).last().map_or(0, |found| found.1),
    }
}

/// Gives how many calls succeeded.
fn run_sequence(seed: u64, made: &Made) -> usize {
    let (mut script, mut random) = (Script::new(gpusan_runtime::entry_point), Random(seed));
    let calls: Vec<_> = CALLS.lines().collect();
    let mut successes = 0;
    for _ in 0..STEPS {
        let mut making = None;
        let call = calls[random.below(calls.len())];
        let words = call.split_whitespace().map(|word| match *word.as_bytes() {
            [b'&', kind] => {
                making = Some(char::from(kind));
                "?".to_owned()
            }
            [kind @ b'A'..=b'Z'] => pick(kind.into(), made, &mut random).to_string(),
            _ => word.to_owned(),
        });
        let line = words.collect::<Vec<_>>().join(" ");
        script.set("address", pick('A', made, &mut random));
        let answer = script.call(&line);
        assert_eq!(script.call(&format!("cuGetErrorName {} &name", answer[0])), [0], "{line}");
        assert_ne!(answer[0], 999, "{line}");
        made.lock().unwrap().extend(making.zip(answer.get(1).copied()));
        successes += usize::from(answer[0] == 0);
    }
    successes
}

/// The driver refuses a forked child, whatever the other threads were doing, and its exit is clean.
fn check_fork() {
    let mut script = Script::new(gpusan_runtime::entry_point);
    script.run("cuInit 0");
    // SAFETY: the child makes only calls whose safety after a fork is being tested, then exits.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let is_refused =
                ["cuInit 0", "cuMemAlloc_v2 &a 64"].iter().all(|line| script.call(line) == [3]);
            libc::exit((!is_refused).into());
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        assert_eq!(status, 0);
    }
}

#[test]
fn any_sequence_of_calls_gets_codes_and_no_crash() {
    if let Some(seed) = own_case().map(|seed| seed.parse::<u64>().unwrap()) {
        let made = &Made::default();
        Script::ready();
        return std::thread::scope(|scope| {
            for thread in 0..THREADS {
                scope.spawn(move || {
                    assert!(run_sequence(seed * THREADS + thread, made) > STEPS / 10)
                });
            }
            (0..3).for_each(|_| check_fork());
        });
    }
    for seed in 0..8 {
        let child = run_child(
            "any_sequence_of_calls_gets_codes_and_no_crash",
            &seed.to_string(),
            Settings::default(),
        );
        assert!(child.kinds().contains(&"api-error"), "seed {seed}");
        let internal = child
            .observations()
            .find(|seen| matches!(seen.fault, Fault::Unchecked(Gap::Internal { .. })));
        assert_eq!(internal, None, "seed {seed}");
    }
}
