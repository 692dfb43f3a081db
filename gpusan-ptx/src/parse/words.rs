//! The fixed words of PTX. The common ones are held without allocating.

use std::borrow::Cow;

use crate::instruction::{Modifier, Space, Type};

/// The `'static` twin of a word that is among those listed.
macro_rules! known {
    ($word:expr; $($known:literal)*) => {
        match $word { $($known => Some($known),)* _ => None }
    };
}

pub fn space(word: &str) -> Option<Space> {
    match word {
        "shared::cta" => Some(Space::Shared),
        "param::entry" | "param::func" => Some(Space::Param),
        _ => Space::from_word(word),
    }
}

pub fn vector_length(word: &str) -> Option<u8> {
    match word {
        "v2" => Some(2),
        "v4" => Some(4),
        "v8" => Some(8),
        _ => None,
    }
}

pub fn handle(word: &str) -> Option<&'static str> {
    known!(word; "texref" "samplerref" "surfref")
}

pub fn element_index(selector: &str) -> Option<usize> {
    match selector {
        ".x" | ".r" => Some(0),
        ".y" | ".g" => Some(1),
        ".z" | ".b" => Some(2),
        ".w" | ".a" => Some(3),
        _ => None,
    }
}

pub fn modifier(word: &str) -> Modifier {
    let typed = Type::from_word(word)
        .map(Modifier::Type)
        .or_else(|| space(word).map(Modifier::Space))
        .or_else(|| vector_length(word).map(Modifier::Vector));
    typed.unwrap_or_else(|| {
        let common = known!(word;
            "lo" "hi" "wide" "cc" "rn" "rz" "rm" "rp" "rni" "rzi" "rmi" "rpi" "ftz" "sat" "approx"
            "full" "eq" "ne" "lt" "le" "gt" "ge" "equ" "neu" "ltu" "leu" "gtu" "geu" "nan" "num"
            "to" "uni" "nc" "ca" "cg" "volatile" "relaxed" "acquire" "release" "cta" "gpu" "sys"
            "sync" "aligned" "warp" "bfly" "down" "up" "idx" "ballot" "any" "all" "add" "and" "or"
            "min" "max" "cas" "exch" "l" "r" "wrap" "clamp" "async" "row" "col" "trans" "x2" "x4"
            "m8n8" "m16n8k8" "m16n8k16"
        );
        Modifier::Word(common.map_or_else(|| word.to_owned().into(), Cow::Borrowed))
    })
}

/// Whether `%name` is a special register.
pub fn is_special(name: &str) -> bool {
    const FAMILIES: [&str; 11] = [
        "lanemask_",
        "clock",
        "globaltimer",
        "envreg",
        "cluster",
        "ncluster",
        "is_explicit_cluster",
        "reserved_smem_offset",
        "current_graph_exec",
        "total_smem_size",
        "aggr_smem_size",
    ];
    let counter = matches!(name.as_bytes(), [b'p', b'm', b'0'..=b'7', ..]);
    let listed = known!(name;
        "tid" "ntid" "ctaid" "nctaid" "laneid" "warpid" "nwarpid" "smid" "nsmid" "gridid"
        "dynamic_smem_size"
    );
    listed.is_some() || counter || FAMILIES.iter().any(|family| name.starts_with(family))
}

/// The name of a special register with its selector, which may be empty.
pub fn special(name: &str, selector: &str) -> Cow<'static, str> {
    let axes = match name {
        "tid" => ["tid.x", "tid.y", "tid.z"].as_slice(),
        "ntid" => &["ntid.x", "ntid.y", "ntid.z"],
        "ctaid" => &["ctaid.x", "ctaid.y", "ctaid.z"],
        "nctaid" => &["nctaid.x", "nctaid.y", "nctaid.z"],
        _ => &[],
    };
    let common = element_index(selector).and_then(|index| axes.get(index).copied());
    common.map_or_else(|| format!("{name}{selector}").into(), Cow::Borrowed)
}
