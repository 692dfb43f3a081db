//! cuBLASLt's handles, its heuristic and its product.

pub mod descriptors;
mod problem;

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use self::descriptors::{PREFERENCES, preference};
use self::problem::Problem;
use super::operands::BlasCall;
use super::{BlasHandle, Cublas, SESSIONS};
use crate::abi::{In, Out, Text};
use crate::api::sessions::Sessions;
use crate::error::{Refusal, Result, require};
use crate::model::StreamId;
use crate::routines::gemm::Gemm;

const WORKSPACE_ALIGNMENT: u64 = 256;
const ALGORITHM_MARK: u64 = u64::from_le_bytes(*b"gpusanLt");

static HANDLES: Sessions<()> = Sessions::new("cuBLASLt handle");

/// A `cublasLtMatmulAlgo_t`, which programs cannot look into.
#[repr(C)]
#[derive(Default)]
struct Algorithm {
    mark: u64,
    /// What it takes for granted of the addresses of `A` and `B`.
    alignments: [u64; 2],
    unused: [u64; 5],
}

/// A `cublasLtMatmulHeuristicResult_t`.
#[repr(C)]
#[derive(Default)]
struct Suggestion {
    algorithm: Algorithm,
    workspace_bytes: usize,
    status: u32,
    waves: f32,
    reserved: [i32; 4],
}

/// A handle of cuBLAS serves too.
fn check_handle(handle: u64) -> Result {
    SESSIONS.get(handle).map(drop).or_else(|_| HANDLES.get(handle))
}

/// A card's kernel for tensor cores loads as widely as the layouts and the promised alignments allow.
fn choose(problem: &Problem, promised: [u64; 2]) -> Algorithm {
    let gemm = &problem.gemm;
    let alignments = [0, 1].map(|index| {
        let widest =
            gemm.matrices[index ^ usize::from(problem.is_row_major)].widest_load(gemm.batch);
        if gemm.uses_tensor_cores() { widest.min(promised[index].max(1)) } else { 1 }
    });
    Algorithm { mark: ALGORITHM_MARK, alignments, ..Algorithm::default() }
}

impl Algorithm {
    fn check(&self, addresses: [u64; 2]) -> Result {
        require!(CUDA_ERROR_NOT_SUPPORTED: self.mark == ALGORITHM_MARK, "the algorithm did not come from `cublasLtMatmulAlgoGetHeuristic` in a run on the CPU");
        for ((name, address), alignment) in ('A'..).zip(addresses).zip(self.alignments) {
            require!(CUDA_ERROR_NOT_SUPPORTED: address.is_multiple_of(alignment), "the algorithm was chosen for a {name} that is aligned to {alignment} bytes, and this one is not; set `CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_{name}_BYTES`");
        }
        Ok(())
    }
}

entry_points! { Cublas, call;
    fn cublasLtCreate(out: Out<u64>) {
        out.make(|| Ok(HANDLES.open(())))
    }

    fn cublasLtDestroy(handle: u64) {
        HANDLES.close(call, handle)
    }

    /// The log stays empty at every level, since a refused call is a finding.
    fn cublasLtLoggerSetLevel(level: i32) {
        require!((0..=5).contains(&level), "there is no level {level}");
        Ok(())
    }

    fn cublasLtLoggerOpenFile(path: Text) {
        let path = Path::new(OsStr::from_bytes(path.c_str()?.to_bytes()));
        let refuse = |error| Refusal::invalid(format!("cannot create {}: {error}", path.display()));
        File::create(path).map(drop).map_err(refuse)
    }

    /// There is one algorithm, which needs no workspace.
    fn cublasLtMatmulAlgoGetHeuristic(
        handle: u64, operation: u64, a: u64, b: u64, c: u64, d: u64, wishes: u64,
        room: i32, suggestions: Out<Suggestion>, count: Out<i32>,
    ) {
        check_handle(handle)?;
        let wishes = PREFERENCES.get(wishes)?;
        require!(room > 0, "{room} algorithms are asked for");
        count.set(0)?;
        let layouts = [a, b, if c == 0 { d } else { c }, d];
        let problem = Problem::read(operation, layouts.map(|layout| (0, layout)), call.runtime.settings.arch)?;
        let algorithm = choose(&problem, [0, 1].map(|index| wishes.get(preference::ALIGNMENTS[index])));
        suggestions.set(Suggestion { algorithm, waves: 1.0, ..Suggestion::default() })?;
        count.set(1)
    }

    fn cublasLtMatmulAlgoCheck(
        handle: u64, operation: u64, a: u64, b: u64, c: u64, d: u64, algorithm: In<Algorithm>, result: Out<Suggestion>,
    ) {
        check_handle(handle)?;
        let layouts = [a, b, if c == 0 { d } else { c }, d];
        Problem::read(operation, layouts.map(|layout| (0, layout)), call.runtime.settings.arch)?;
        algorithm.get()?.check([0; 2])?;
        result.set(Suggestion { algorithm: algorithm.get()?, waves: 1.0, ..Suggestion::default() })
    }

    fn cublasLtMatmul(
        handle: u64, operation: u64, alpha: In<u8>, a: u64, a_layout: u64, b: u64, b_layout: u64,
        beta: In<u8>, c: u64, c_layout: u64, d: u64, d_layout: u64,
        algorithm: In<Algorithm>, workspace: u64, workspace_bytes: u64, stream: StreamId,
    ) as Work {
        check_handle(handle)?;
        let operands = [(a, a_layout), (b, b_layout), (c, if c == 0 { d_layout } else { c_layout }), (d, d_layout)];
        let Problem { gemm, factor_type, has_factors_on_device, .. } = Problem::read(operation, operands, call.runtime.settings.arch)?;
        require!(
            workspace_bytes == 0 || workspace != 0 && workspace.is_multiple_of(WORKSPACE_ALIGNMENT),
            "the workspace is null, or not aligned to {WORKSPACE_ALIGNMENT} bytes"
        );
        let workspace = Some((workspace, workspace_bytes));
        let work = BlasCall::with(call, BlasHandle { stream, has_scalars_on_device: has_factors_on_device, workspace, ..BlasHandle::default() });
        let gemm = Gemm { alpha: work.factor(alpha, factor_type)?, beta: work.factor(beta, factor_type)?, ..gemm };
        let may_lack_c = has_factors_on_device || gemm.beta.is(0.0);
        for (name, (address, _)) in ('A'..).zip(operands) {
            require!(address != 0 || name == 'C' && may_lack_c, "{name} is null");
        }
        require!(gemm.epilogue.bias.is_none_or(|it| it.address != 0), "the epilogue has a bias, whose address is null");
        require!(gemm.epilogue.auxiliary.is_none_or(|it| it.address != 0), "the epilogue has a second output, whose address is null");
        require!(CUDA_ERROR_NOT_SUPPORTED: gemm.matrices.iter().all(|it| it.is_aligned()), "a matrix's address is not a multiple of its element's size");
        if !algorithm.is_null() {
            algorithm.get()?.check([a, b])?;
        }
        require!(CUDA_ERROR_LAUNCH_FAILED: gemm.batch > 0 && gemm.matrices[3].size() > 0, "the result has no elements");
        work.submit_product(gemm)
    }
}
