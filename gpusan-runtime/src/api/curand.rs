//! cuRAND's pseudorandom generators.

use std::sync::Arc;

use super::call::{Call, Library};
use super::cudart;
use super::sessions::Sessions;
use crate::abi::Out;
use crate::error::{Code, Refusal, Result, require};
use crate::model::StreamId;
use crate::model::command::Command;
use crate::routines::element::Element;
use crate::routines::random::{Distribution, Random};

const VERSION: i32 = 10400;
const FIRST_QUASIRANDOM: u32 = 200;

#[derive(Clone, Copy, Default)]
struct Generator {
    stream: StreamId,
    seed: u64,
    offset: u64,
}

static GENERATORS: Sessions<Generator> = Sessions::new("generator");

pub struct Curand;

impl Library for Curand {
    type Outcome = Result;
    type Returned = u32;
    const AFTER_PANIC: u32 = 999;

    fn begin(call: &Call) {
        cudart::activate(call);
    }

    fn finish(call: &Call, outcome: Result) -> u32 {
        let Err(refusal) = outcome else { return 0 };
        let (status, name) = match refusal.code {
            Code::CUDA_ERROR_NOT_INITIALIZED => (101, "CURAND_STATUS_NOT_INITIALIZED"),
            Code::CUDA_ERROR_NOT_SUPPORTED => (103, "CURAND_STATUS_TYPE_ERROR"),
            Code::CUDA_ERROR_INVALID_VALUE => (105, "CURAND_STATUS_LENGTH_NOT_MULTIPLE"),
            _ => (201, "CURAND_STATUS_LAUNCH_FAILURE"),
        };
        call.report_refusal(&refusal, || name.into());
        status
    }
}

fn generate(
    call: &Call,
    handle: u64,
    address: u64,
    count: u64,
    element: Element,
    distribution: Distribution,
) -> Result {
    let is_paired =
        matches!(distribution, Distribution::Normal { .. } | Distribution::LogNormal { .. });
    require!(
        !is_paired || count.is_multiple_of(2),
        "normal numbers come in pairs, and {count} are asked for"
    );
    let Generator { stream, seed, offset } = GENERATORS.get(handle)?;
    GENERATORS.change(handle, |generator| generator.offset = offset.wrapping_add(count))?;
    let random = Random { address, count, element, distribution, seed, offset };
    if count == 0 {
        Ok(())
    } else {
        call.runtime.note(gpusan_core::protocol::Usage::Library);
        call.submit(stream, Command::Routine(Arc::new(random)))
    }
}

entry_points! { Curand, call;
    fn curandGetVersion(out: Out<i32>) {
        out.set(VERSION)
    }

    fn curandCreateGenerator(out: Out<u64>, kind: u32) {
        if kind >= FIRST_QUASIRANDOM {
            return Err(Refusal::unsupported("quasirandom generators"));
        }
        out.make(|| Ok(GENERATORS.open()))
    }

    fn curandDestroyGenerator(handle: u64) {
        GENERATORS.close(call, handle)
    }

    fn curandSetStream(handle: u64, stream: StreamId) {
        GENERATORS.change(handle, |generator| generator.stream = stream)
    }

    fn curandSetPseudoRandomGeneratorSeed(handle: u64, seed: u64) {
        GENERATORS.change(handle, |generator| generator.seed = seed)
    }

    fn curandSetGeneratorOffset(handle: u64, offset: u64) {
        GENERATORS.change(handle, |generator| generator.offset = offset)
    }

    /// These generators have one ordering, and no state to set up.
    fn curandGenerateSeeds | curandSetGeneratorOrdering(handle: u64) {
        GENERATORS.get(handle).map(drop)
    }

    fn curandGenerate(handle: u64, to: u64, count: u64) as Work {
        generate(call, handle, to, count, Element::I32, Distribution::Bits)
    }

    fn curandGenerateUniform(handle: u64, to: u64, count: u64) as Work {
        generate(call, handle, to, count, Element::F32, Distribution::Uniform)
    }

    fn curandGenerateUniformDouble(handle: u64, to: u64, count: u64) as Work {
        generate(call, handle, to, count, Element::F64, Distribution::Uniform)
    }

    fn curandGenerateNormal(handle: u64, to: u64, count: u64, mean: f32, deviation: f32) as Work {
        let (mean, deviation) = (mean.into(), deviation.into());
        generate(call, handle, to, count, Element::F32, Distribution::Normal { mean, deviation })
    }

    fn curandGenerateNormalDouble(handle: u64, to: u64, count: u64, mean: f64, deviation: f64) as Work {
        generate(call, handle, to, count, Element::F64, Distribution::Normal { mean, deviation })
    }

    fn curandGenerateLogNormal(handle: u64, to: u64, count: u64, mean: f32, deviation: f32) as Work {
        let (mean, deviation) = (mean.into(), deviation.into());
        generate(call, handle, to, count, Element::F32, Distribution::LogNormal { mean, deviation })
    }

    fn curandGenerateLogNormalDouble(handle: u64, to: u64, count: u64, mean: f64, deviation: f64) as Work {
        generate(call, handle, to, count, Element::F64, Distribution::LogNormal { mean, deviation })
    }
}
