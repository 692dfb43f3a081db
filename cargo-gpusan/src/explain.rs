//! The text of `cargo gpusan explain`, which is also the manual's page on each kind.

use gpusan_core::Kind;

macro_rules! pages {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("../kinds/", $name, ".md"))),)*] };
}

const PAGES: &[(&str, &str)] = pages![
    "out-of-bounds",
    "use-after-free",
    "misaligned",
    "invalid-address",
    "stack-overflow",
    "argument-mismatch",
    "invalid-free",
    "leak",
    "uninitialized-read",
    "nan",
    "data-race",
    "stream-race",
    "host-race",
    "barrier-divergence",
    "invalid-warp-sync",
    "deadlock",
    "device-assert",
    "api-error",
    "unchecked",
];

/// The fault, an example and its fix, as Markdown.
pub fn page(kind: Kind) -> &'static str {
    let page = PAGES.iter().find(|(name, _)| *name == kind.name());
    page.expect("a test holds that every kind has a page").1
}

/// The sentence that a page opens with.
pub fn summary(kind: Kind) -> &'static str {
    page(kind).lines().nth(2).unwrap_or_default()
}

/// One line for each kind.
pub fn index() -> String {
    Kind::ALL.iter().map(|&kind| format!("{:20}{}\n", kind.name(), summary(kind))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_has_a_page_that_opens_with_one_sentence() {
        for &kind in Kind::ALL {
            assert!(page(kind).starts_with(&format!("# {kind}\n\n{}\n\n", summary(kind))));
            assert!(summary(kind).ends_with('.'), "{kind}");
        }
    }
}
