//! cuRAND's pseudorandom generators.

use std::sync::Arc;

use parking_lot::Mutex;

use super::call::{Call, Library};
use super::cudart;
use super::sessions::{Sessions, is_hidden_from_host};
use crate::abi::Out;
use crate::error::{Code, Refusal, Result, require};
use crate::model::StreamId;
use crate::model::command::Command;
use crate::routines::element::RoutineElement;
use crate::routines::random::{Distribution, Random, RandomAlgorithm, RandomLanes};

const VERSION: i32 = 10400;

#[derive(Clone)]
struct Generator {
    algorithm: RandomAlgorithm,
    /// Whether it fills the host's memory, during the call.
    is_on_host: bool,
    stream: StreamId,
    seed: u64,
    ordering: u32,
    /// Where the lanes start when they are next set up. Draws add to it, and a new seed leaves it.
    offset: u64,
    /// How many numbers of the last draw were given, if not all.
    given: u64,
    /// `None` until they are needed after a change of the settings.
    lanes: Option<Arc<Mutex<RandomLanes>>>,
}

/// The numbers of `curandOrdering_t`.
const BEST: u32 = 100;
const DEFAULT: u32 = 101;
const SEEDED: u32 = 102;
const LEGACY: u32 = 103;
const DYNAMIC: u32 = 104;

static GENERATORS: Sessions<Generator> = Sessions::new("generator");

pub struct Curand;

impl Library for Curand {
    type Outcome = Result;
    type Returned = u32;
    const AFTER_PANIC: u32 = 999;

    fn begin(call: &Call) {
        cudart::activate(call);
    }

    fn refusal(outcome: &mut Result) -> Option<&mut Refusal> {
        outcome.as_mut().err()
    }

    fn finish(call: &Call, outcome: Result) -> u32 {
        let Err(refusal) = outcome else { return 0 };
        let (status, name) = match refusal.code {
            Code::CUDA_ERROR_NOT_INITIALIZED => (101, "CURAND_STATUS_NOT_INITIALIZED"),
            Code::CUDA_ERROR_NOT_SUPPORTED => (103, "CURAND_STATUS_TYPE_ERROR"),
            Code::CUDA_ERROR_ILLEGAL_STATE => (104, "CURAND_STATUS_OUT_OF_RANGE"),
            Code::CUDA_ERROR_INVALID_VALUE => (105, "CURAND_STATUS_LENGTH_NOT_MULTIPLE"),
            _ => (201, "CURAND_STATUS_LAUNCH_FAILURE"),
        };
        call.report_refusal(&refusal, || name.into());
        status
    }
}

fn create(out: Out<u64>, kind: u32, is_on_host: bool) -> Result {
    let algorithm = match kind {
        100 | 101 => RandomAlgorithm::Xorwow,
        121 => RandomAlgorithm::Mrg32k3a,
        141 => RandomAlgorithm::Mtgp32,
        142 => RandomAlgorithm::Mt19937,
        161 => RandomAlgorithm::Philox,
        0 => return Err(Refusal::unsupported("cuRAND's generator for its own tests")),
        200..=204 => return Err(Refusal::unsupported("quasirandom generators")),
        _ => return Err(wrong_type(&format!("there is no generator of type {kind}"))),
    };
    let (stream, ordering) = (StreamId::default(), DEFAULT);
    let generator = Generator {
        algorithm,
        is_on_host,
        stream,
        seed: 0,
        ordering,
        offset: 0,
        given: 0,
        lanes: None,
    };
    out.make(|| Ok(GENERATORS.open(generator)))
}

fn wrong_type(reason: &str) -> Refusal {
    Refusal::misuse(Code::CUDA_ERROR_NOT_SUPPORTED, reason)
}

fn generate(
    call: &Call,
    handle: u64,
    to: Out<u8>,
    count: u64,
    element: RoutineElement,
    distribution: Distribution,
) -> Result {
    let Generator { algorithm, is_on_host, stream, ordering, .. } = GENERATORS.get(handle)?;
    let size = algorithm.draw_size(distribution);
    require!(
        size != 2 || count.is_multiple_of(2),
        "normal numbers come in pairs, and {count} are asked for"
    );
    if count == 0 {
        return Ok(());
    }
    // Other numbers than a card's would let a test pass here and fail there.
    let instead = "XORWOW, Philox and MRG32k3a run in their default orderings";
    if algorithm.is_mersenne_twister() {
        return Err(Refusal::unsupported(format!("the Mersenne Twisters; {instead}")));
    }
    if let SEEDED | DYNAMIC = ordering {
        return Err(Refusal::unsupported(format!("the seeded and dynamic orderings; {instead}")));
    }
    let lanes = GENERATORS.change(handle, |generator| {
        let lanes = generator.lanes.get_or_insert_with(|| {
            // Until a whole draw is given, cuRAND keeps its place in the first one.
            let start = if generator.offset == 0 { generator.given } else { generator.offset };
            generator.given = start % algorithm.draw_size(Distribution::Bits);
            Arc::new(Mutex::new(RandomLanes::new(
                algorithm,
                generator.seed,
                start,
                ordering == LEGACY,
            )))
        });
        let end = generator.given.wrapping_add(count);
        (generator.offset, generator.given) =
            (generator.offset.wrapping_add(end / size), end % size);
        lanes.clone()
    })?;
    if is_on_host {
        let is_hidden = is_hidden_from_host(call, to.address())?;
        require!(CUDA_ERROR_LAUNCH_FAILED: !is_hidden, "a generator of the host is given device memory");
        return to.set_all(lanes.lock().generate(count as usize, element, distribution));
    }
    let random = Random { address: to.address(), count, element, distribution, lanes };
    call.runtime.note(gpusan_core::protocol::Usage::Library);
    call.submit(stream, Command::Routine(Arc::new(random)))
}

entry_points! { Curand, call;
    fn curandGetVersion(out: Out<i32>) {
        out.set(VERSION)
    }

    fn curandCreateGenerator(out: Out<u64>, kind: u32) {
        create(out, kind, false)
    }

    fn curandCreateGeneratorHost(out: Out<u64>, kind: u32) {
        create(out, kind, true)
    }

    fn curandDestroyGenerator(handle: u64) {
        match GENERATORS.get(handle)?.is_on_host {
            true => GENERATORS.forget(handle),
            false => GENERATORS.close(call, handle),
        }
    }

    fn curandSetStream(handle: u64, stream: StreamId) {
        GENERATORS.change(handle, |generator| generator.stream = stream)
    }

    fn curandSetPseudoRandomGeneratorSeed(handle: u64, seed: u64) {
        GENERATORS.change(handle, |generator| {
            generator.lanes.take_if(|_| generator.seed != seed);
            generator.seed = seed;
        })
    }

    fn curandSetGeneratorOffset(handle: u64, offset: u64) {
        if GENERATORS.get(handle)?.algorithm.is_mersenne_twister() {
            return Err(wrong_type("a Mersenne Twister takes no offset"));
        }
        GENERATORS.change(handle, |generator| {
            (generator.offset, generator.given, generator.lanes) = (offset, 0, None);
        })
    }

    fn curandSetGeneratorOrdering(handle: u64, ordering: u32) {
        let Generator { algorithm, is_on_host, .. } = GENERATORS.get(handle)?;
        let is_known = match ordering {
            DEFAULT | LEGACY => true,
            BEST => algorithm != RandomAlgorithm::Mt19937,
            SEEDED => algorithm == RandomAlgorithm::Xorwow,
            DYNAMIC => algorithm != RandomAlgorithm::Mt19937 && !is_on_host,
            _ => false,
        };
        require!(CUDA_ERROR_ILLEGAL_STATE: is_known, "this generator has no ordering {ordering}");
        GENERATORS.change(handle, |generator| {
            generator.lanes.take_if(|_| generator.ordering != ordering);
            generator.ordering = ordering;
        })
    }

    fn curandGenerateSeeds(handle: u64) {
        GENERATORS.change(handle, |generator| generator.lanes = None)
    }

    fn curandGenerateLongLong | curandSetQuasiRandomGeneratorDimensions(handle: u64) {
        GENERATORS.get(handle)?;
        Err(wrong_type("this call is for quasirandom generators"))
    }

    fn curandGenerate(handle: u64, to: Out<u8>, count: u64) as Work {
        generate(call, handle, to, count, RoutineElement::I32, Distribution::Bits)
    }

    fn curandGenerateUniform(handle: u64, to: Out<u8>, count: u64) as Work {
        generate(call, handle, to, count, RoutineElement::F32, Distribution::Uniform)
    }

    fn curandGenerateUniformDouble(handle: u64, to: Out<u8>, count: u64) as Work {
        generate(call, handle, to, count, RoutineElement::F64, Distribution::Uniform)
    }

    fn curandGenerateNormal(handle: u64, to: Out<u8>, count: u64, mean: f32, deviation: f32) as Work {
        let (mean, deviation) = (mean.into(), deviation.into());
        generate(call, handle, to, count, RoutineElement::F32, Distribution::Normal { mean, deviation })
    }

    fn curandGenerateNormalDouble(handle: u64, to: Out<u8>, count: u64, mean: f64, deviation: f64) as Work {
        generate(call, handle, to, count, RoutineElement::F64, Distribution::Normal { mean, deviation })
    }

    fn curandGenerateLogNormal(handle: u64, to: Out<u8>, count: u64, mean: f32, deviation: f32) as Work {
        let (mean, deviation) = (mean.into(), deviation.into());
        generate(call, handle, to, count, RoutineElement::F32, Distribution::LogNormal { mean, deviation })
    }

    fn curandGenerateLogNormalDouble(handle: u64, to: Out<u8>, count: u64, mean: f64, deviation: f64) as Work {
        generate(call, handle, to, count, RoutineElement::F64, Distribution::LogNormal { mean, deviation })
    }
}
