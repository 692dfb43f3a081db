//! Where each kernel lies in a module's text, so that a compiler can be shown one without the rest.

use std::ops::Range;

use crate::syntax::parse::block_length;

pub struct KernelSpan<'a> {
    pub name: &'a str,
    /// Its whole definition.
    pub bytes: Range<usize>,
}

/// The kernels that a text defines. One whose head holds a comment or a pragma may be left out.
pub fn kernel_spans(text: &str) -> Vec<KernelSpan<'_>> {
    let (mut spans, mut start) = (Vec::new(), 0);
    while let Some(open) = text[start..].find('{').map(|length| start + length + 1) {
        let Some(end) = block_length(&text.as_bytes()[open..]).map(|length| open + length) else {
            break;
        };
        if let Some((before, head)) = text[start..open].rsplit_once(".entry")
            && !head.contains([';', '/', '"'])
            && let Some(name) = head.trim_start().split(['(', '{', ' ', '\t', '\r', '\n']).next()
        {
            let linkages = [".visible", ".weak"];
            let bare = linkages.iter().find_map(|word| before.trim_end().strip_suffix(word));
            spans.push(KernelSpan { name, bytes: start + bare.unwrap_or(before).len()..end });
        }
        start = end;
    }
    spans
}
