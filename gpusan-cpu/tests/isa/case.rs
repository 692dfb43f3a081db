//! One generated kernel, its inputs, and how its outputs are judged.

use std::fmt::Write;

use gpusan_ptx::instruction::Type;

use crate::inputs::{self, Domain};

pub const BLOCK: usize = 32;

pub const HEADER: &str = ".version 9.0\n.target sm_90\n.address_size 64\n";

#[derive(Clone, Copy)]
pub enum Judge {
    Exact,
    /// The results are `f64`, whose NaNs depend on the order in which the assembler puts sources.
    ExactButForNans,
    /// The results are floats of type `ty`, which may be a last place and either bound apart.
    Within {
        ty: Type,
        relative: f64,
        absolute: f64,
    },
}

/// Each thread loads `%a0`, `%a1`.. from its record of input words, runs the body, and stores `%d0`,
/// `%d1`.. to its record of output words, which starts as zeros. A block is one warp.
///
/// The body may use `%in` and `%out`, which point at those records, `%lane`, the scratch registers
/// `%r0`.., `%rd0`.. and `%p0`.., and the shared array `tile`.
pub struct Case {
    pub name: String,
    pub body: String,
    pub sources: Vec<(Type, Domain)>,
    pub results: Vec<Type>,
    /// More words in each output record, after the results, for the body's own use.
    pub spare_words: usize,
    pub threads: usize,
    pub judge: Judge,
}

impl Case {
    pub fn new(name: &str, results: &[Type], sources: &[(Type, Domain)], body: &str) -> Self {
        Self {
            name: name.to_owned(),
            body: body.to_owned(),
            sources: sources.to_vec(),
            results: results.to_vec(),
            spare_words: 0,
            threads: if sources.len() == 1 { 1024 } else { 2048 },
            judge: Judge::Exact,
        }
    }

    pub fn inputs(&self) -> Vec<u64> {
        let domains: Vec<Domain> = self.sources.iter().map(|&(_, domain)| domain).collect();
        inputs::records(&domains, self.threads)
    }

    pub fn record_words(&self) -> usize {
        self.results.len() + self.spare_words
    }

    pub fn output_words(&self) -> usize {
        self.threads * self.record_words()
    }

    pub fn kernel(&self, name: &str) -> String {
        let (mut loads, mut stores) = (String::new(), String::new());
        for (i, &(ty, _)) in self.sources.iter().enumerate() {
            let (class, at) = (register_class(ty), i * 8);
            let load = match ty {
                Type::Pred => format!("ld.global.b32 %r0, [%in+{at}]; setp.ne.b32 %a{i}, %r0, 0"),
                _ => format!("ld.global.{class} %a{i}, [%in+{at}]"),
            };
            writeln!(loads, ".reg .{class} %a{i}; {load};").unwrap();
        }
        for (i, &ty) in self.results.iter().enumerate() {
            let (class, at) = (register_class(ty), i * 8);
            let store = match ty {
                Type::Pred => format!("selp.b32 %r0, 1, 0, %d{i}; st.global.b32 [%out+{at}], %r0"),
                _ => format!("st.global.{class} [%out+{at}], %d{i}"),
            };
            writeln!(loads, ".reg .{class} %d{i};").unwrap();
            writeln!(stores, "{store};").unwrap();
        }
        let (body, in_bytes, out_bytes) =
            (&self.body, self.sources.len() * 8, self.record_words() * 8);
        let tile = if body.contains("tile") { ".shared .align 128 .b8 tile[4096];" } else { "" };
        format!(
            ".visible .entry {name}(.param .u64 input, .param .u64 output) {{
.reg .b64 %in, %out, %rd<4>; .reg .b32 %lane, %r<4>; .reg .pred %p<2>; {tile}
mov.u32 %lane, %tid.x; mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, {BLOCK}, %lane;
ld.param.u64 %in, [input]; mad.wide.u32 %in, %r0, {in_bytes}, %in;
ld.param.u64 %out, [output]; mad.wide.u32 %out, %r0, {out_bytes}, %out;
{loads}{body}
{stores}ret;
}}
"
        )
    }
}

fn register_class(ty: Type) -> &'static str {
    match ty.bits() {
        1 => "pred",
        ..=16 => "b16",
        32 => "b32",
        _ => "b64",
    }
}

/// A source that takes any value of its type.
pub fn any(ty: Type) -> (Type, Domain) {
    (ty, Domain::Any(ty))
}

/// Such as `%a2, %a3`.
pub fn list(prefix: &str, numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{prefix}{number}")).collect::<Vec<_>>().join(", ")
}

/// The last type that a mnemonic names.
pub fn type_of(mnemonic: &str) -> Type {
    mnemonic.rsplit('.').find_map(Type::from_word).expect("a typed mnemonic")
}
