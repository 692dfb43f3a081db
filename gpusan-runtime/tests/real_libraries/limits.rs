//! The cases that are listed, since a limit has few sides.

/// Handles, modes and special values.
pub fn settings() -> Vec<String> {
    let mut cases = Vec::new();
    for mode in [-1, 0, 1, 2, 3, 4, 5, 7, 8, 12, 15, 16, 17, 18, 19, 20, 24, 32] {
        cases.push(format!("cublasSetMathMode h {mode}; cublasGetMathMode h ?"));
    }
    for mode in [-1, 2, 1, 0] {
        cases.push(format!("cublasSetPointerMode_v2 h {mode}; cublasGetPointerMode_v2 h ?"));
        cases.push(format!("cublasSetAtomicsMode h {mode}; cublasGetAtomicsMode h ?"));
        cases.push(format!("cublasSetSmCountTarget h {mode}; cublasGetSmCountTarget h ?"));
    }
    for workspace in
        ["work 4096", "work 0", "work 1", "work+128 4096", "work+256 4096", "work+16 0", "0 0"]
    {
        cases.push(format!("fill a f32; fill c f32; cublasSetWorkspace_v2 h {workspace}; cublasSgemm_v2 h 0 0 4 4 4 one.f32 a 4 a 4 one.f32 c 4; digest c f32"));
        cases.push(format!("fill a f32; put host f32 1 9; cublasSetWorkspace_v2 h {workspace}; cublasSdot_v2 h 4 a 1 a 1 host; show host f32 0"));
    }
    for call in [
        "Destroy_v2 0",
        "SetStream_v2 0 0",
        "GetStream_v2 0 ?",
        "SetMathMode 0 99",
        "SetPointerMode_v2 0 2",
        "SetWorkspace_v2 0 work 256",
        "Sscal_v2 0 0 one.f32 c 1",
        "Sgemm_v2 0 0 0 -1 1 1 one.f32 a 1 b 1 one.f32 c 1",
        "GemmEx 0 0 0 1 1 1 one.f32 a 0 1 b 1 1 one.f32 c 0 1 68 -1",
        "GetVersion_v2 0 &version",
    ] {
        cases.push(format!("cublas{call}"));
    }
    for call in [
        "Sgemm_v2 h 0 0 2 2 2 zero.f32 a 2 a 2 zero.f32 c 2",
        "Sgemm_v2 h 0 0 2 2 2 one.f32 b 2 b 2 zero.f32 c 2",
        "Sgemv_v2 h 0 2 2 zero.f32 a 2 a 1 zero.f32 c 1",
        "Sscal_v2 h 2 zero.f32 c 1",
        "Saxpy_v2 h 2 zero.f32 a 1 b 1",
        "Sger_v2 h 2 2 zero.f32 a 1 a 1 b 2",
        "Sgeam h 0 0 2 2 zero.f32 a 2 zero.f32 a 2 c 2",
    ] {
        for (mode, place) in [(0, ""), (1, "device.")] {
            let call = call
                .replace("zero", &format!("{place}zero"))
                .replace("one", &format!("{place}one"));
            cases.push(format!("put a f32 4 NaN; put b f32 4 1; put c f32 4 NaN; cublasSetPointerMode_v2 h {mode}; cublas{call}; show b f32 0; show c f32 0"));
        }
    }
    for values in
        ["NaN,3,4", "3,NaN,4", "NaN", "inf,1,-inf", "3e30,4e30,0", "3e38", "3e-30,4e-30,0", "1e-40"]
    {
        for (name, verb, result) in [
            ("Isamax", "show", "i32"),
            ("Isamin", "show", "i32"),
            ("Snrm2", "near", "f32"),
            ("Sasum", "near", "f32"),
        ] {
            cases.push(format!(
                "put a f32 3 {values}; cublas{name}_v2 h 3 a 1 host; {verb} host {result} 0"
            ));
        }
        cases
            .push(format!("put a f32 3 {values}; cublasSdot_v2 h 3 a 1 a 1 host; near host f32 0"));
    }
    for (c, alpha) in [(2147483647, 1), (0, 2147483647), (16777217, 1)] {
        cases.push(format!("put a i8 256 127; put c i32 256 {c}; cublasGemmEx h 1 0 16 16 16 [{alpha}] a 3 16 a 3 16 one.i32 c 10 16 72 -1; show c i32 0"));
    }
    cases.push("put a f32 1 1.000244140625; put c f32 1 -1; put host f32 1 1.000244140625; cublasSaxpy_v2 h 1 host a 1 c 1; show c f32 0".into());
    cases
}

/// Generators' types and the calls that each takes. `place` is that of [`crate::rand::sequences`].
pub fn generators((form, to): (&str, &str)) -> Vec<String> {
    let mut cases = Vec::from(
        [-1, 1, 99, 102, 143, 162, 199, 205]
            .map(|kind| format!("curandCreateGenerator{form} &g {kind}")),
    );
    for kind in [100, 121, 141, 142, 161] {
        let orderings = [0, 100, 101, 102, 103, 104, 201]
            .map(|it| format!("curandSetGeneratorOrdering g {it}"))
            .join("; ");
        cases.push(format!(
            "curandCreateGenerator{form} &g {kind}; curandGenerateLongLong g {to} 4; curandSetQuasiRandomGeneratorDimensions g 1; \
            curandGenerateUniform g 0 0; curandSetGeneratorOffset g 0; {orderings}; curandDestroyGenerator g"
        ));
    }
    cases
}

/// Outputs that share bytes with an input or with each other. No result is defined.
pub fn overlaps() -> Vec<String> {
    let strides = [0, 1, 15].map(|stride| {
        format!(
            "cublasSgemmStridedBatched h 0 0 4 4 4 one.f32 a 4 16 b 4 16 zero.f32 c 4 {stride} 2"
        )
    });
    let others = [
        "cublasSgemm_v2 h 0 0 4 4 4 one.f32 c 4 b 4 zero.f32 c 4",
        "cublasSgemv_v2 h 0 4 4 one.f32 a 4 c 1 zero.f32 c 1",
        "cublasSgemvStridedBatched h 0 4 4 one.f32 a 4 16 b 1 4 zero.f32 c 1 0 2",
        "cublasSgemv_v2 h 0 4 4 one.f32 a 4 b 1 zero.f32 c 0",
        "cublasLtMatrixLayoutCreate &A 0 4 4 4; cublasLtMatmulDescCreate &op 68 0; cublasLtMatmul lt op one.f32 a A b A one.f32 c+4 A c A 0 0 0 0",
        "cublasSaxpy_v2 h 4 one.f32 a 1 c 0",
        "cublasScopy_v2 h 4 c 1 c+4 1",
        "cublasSdgmm h 0 4 4 c 4 b 1 c 5",
    ];
    strides.into_iter().chain(others.map(String::from)).collect()
}

/// A listed batch whose first factors start this many bytes into their buffer.
fn listed(element: &str, offset: u32) -> String {
    let number = crate::blas::number_of(element);
    format!(
        "fill a {element}; fill c {element}; cuMemcpyHtoD_v2 d [a+{offset},a+{offset}] 16; cublasGemmBatchedEx h 0 0 32 32 32 one.f32 d {number} 32 as {number} 32 zero.f32 cs {number} 32 2 68 -1; digest c {element}"
    )
}

/// An H200 gave one result for both, so it had dropped the addresses' last bits.
pub fn misaligned_for_tensor_cores() -> Vec<String> {
    vec![listed("f16", 2), listed("f16", 8)]
}

/// Calls that succeed on a card, with results that we cannot compute.
pub fn beyond_reach() -> Vec<String> {
    let draws = [(141, 101), (142, 101), (100, 102), (161, 104)].map(|(kind, ordering)| {
        format!("curandCreateGenerator &g {kind}; curandSetGeneratorOrdering g {ordering}; curandGenerate g c 4")
    });
    let products = ["7 [192]", "2 [2]", "31 [3]"].map(|setting| {
        format!("cublasLtMatrixLayoutCreate &A 0 16 16 16; cublasLtMatmulDescCreate &op 68 0; cublasLtMatmulDescSetAttribute op {setting} 4; cublasLtMatmul lt op one.f32 a A a A zero.f32 c A c A 0 0 0 0")
    });
    let others = [
        "curandCreateGenerator &g 0",
        "cublasSgeam h 0 0 4 4 0 a 4 zero.f32 b 4 c 4",
        "cublasSgemv_v2 h 4 8 3 one.f32 a 9 b 1 one.f32 c 1",
        "cublasSgemv_v2 h 0 1 4 one.f32 a+64 -1 b 1 one.f32 c 1",
    ];
    draws.into_iter().chain(products).chain(others.map(String::from)).collect()
}

/// Null and misaligned pointers, which may crash the process or fail its context.
pub fn pointers() -> Vec<String> {
    let blas = [
        "Sgemm_v2 h 0 0 4 4 4 one.f32 a+2 4 b 4 zero.f32 c 4",
        "Sgemm_v2 h 0 0 4 4 4 one.f32 a 4 b 4 zero.f32 c+1 4",
        "Sgemm_v2 h 0 0 4 4 4 0 a 4 b 4 zero.f32 c 4",
        "Sgemm_v2 h 0 0 4 4 4 one.f32 a 4 b 4 0 c 4",
        "Sgemm_v2 h 0 0 0 4 4 0 0 4 0 4 0 0 4",
        "Sgemm_v2 h 0 0 4 4 0 one.f32 0 4 0 4 zero.f32 c 4",
        "Sgemm_v2 h 0 0 4 4 4 zero.f32 0 4 0 4 zero.f32 c 4",
        "Sgemm_v2 h 0 0 4 4 4 zero.f32 0 4 0 4 one.f32 0 4",
        "Sgemm_v2 h 0 0 4 4 4 one.f32 0 4 b 4 zero.f32 c 4",
        "Sgemm_v2 h 0 0 4 4 4 one.f32 a 4 b 4 zero.f32 0 4",
        "Dgemm_v2 h 0 0 4 4 4 one.f64 a 4 b+4 4 zero.f64 c 4",
        "Hgemm h 0 0 4 4 4 one.f16 a+1 4 b 4 zero.f16 c 4",
        "GemmEx h 0 0 4 4 4 one.f32 a+2 0 4 b 0 4 zero.f32 c 0 4 68 -1",
        "GemmEx h 0 0 4 4 4 0 a 0 4 b 0 4 zero.f32 c 0 4 68 -1",
        "SgemmStridedBatched h 0 0 4 4 4 one.f32 a+2 4 16 b 4 16 zero.f32 c 4 16 2",
        "SgemmBatched h 0 0 4 4 4 one.f32 0 4 bs 4 zero.f32 cs 4 2",
        "SgemmBatched h 0 0 4 4 4 zero.f32 0 4 0 4 zero.f32 cs 4 2",
        "Sgemv_v2 h 0 4 4 one.f32 a+2 4 b 1 zero.f32 c 1",
        "Sgemv_v2 h 0 4 4 0 a 4 b 1 zero.f32 c 1",
        "Saxpy_v2 h 4 one.f32 a+2 1 c 1",
        "Saxpy_v2 h 4 0 a 1 c 1",
        "Saxpy_v2 h 0 0 0 1 0 1",
        "Sscal_v2 h 4 0 c 1",
        "Sscal_v2 h 4 one.f32 0 1",
        "Scopy_v2 h 4 a+2 1 c 1",
        "Sdot_v2 h 4 a 1 b 1 0",
        "Sdot_v2 h 0 a 1 b 1 0",
        "Isamax_v2 h 4 a 1 0",
        "Snrm2_v2 h 4 a 1 0",
        "Sgeam h 0 0 4 4 one.f32 a 4 zero.f32 0 4 c 4",
        "Sger_v2 h 4 4 0 a 1 b 1 c 4",
        "Sscal_v2 h 4 device.two.f32 c 1",
        "SetPointerMode_v2 h 1; cublasSscal_v2 h 4 two.f32 c 1",
        "SetVector 4 4 0 1 c 1",
        "GetVector 4 4 0 1 host 1",
        "GetStream_v2 h 0",
        "GetMathMode h 0",
        "GetPointerMode_v2 h 0",
        "GetVersion_v2 h 0",
    ];
    let rand = [
        "GenerateUniform g 0 4",
        "GenerateUniform g c+2 4",
        "GenerateNormal g c+4 4 %0f %1f",
        "GenerateNormalDouble g c+8 4 %0 %1",
        "GenerateUniform 0 c 4",
        "DestroyGenerator 0",
        "SetStream 0 0",
    ];
    let mut cases = Vec::from(blas.map(|call| format!("cublas{call}")));
    cases.extend(rand.map(|call| format!("curandCreateGenerator &g 100; curand{call}")));
    cases.extend(
        rand[2..4].iter().map(|call| format!("curandCreateGenerator &g 161; curand{call}")),
    );
    cases.push(listed("f32", 4));
    cases.extend(
        ["Sgemm_v2 h 0 0 4 4 4 one.f32 a 4 a 4 zero.f32 c 4", "Sdot_v2 h 4 a 1 a 1 host"]
            .map(|call| format!("cublasSetWorkspace_v2 h 0 4096; cublas{call}")),
    );
    cases
}
