//! The names of special registers, handles and selectors. The common ones are held without allocating.

use std::borrow::Cow;

use crate::syntax::instruction::known;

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
