//! The globs with which users name kernels, functions, files and tests.

use globset::{GlobBuilder, GlobMatcher};

use crate::names;

/// A glob. `*` matches anything, slashes and colons included.
#[derive(Clone, Debug)]
pub struct Pattern(GlobMatcher);

impl Pattern {
    pub fn new(glob: &str) -> Result<Self, String> {
        // Building a matcher panics past the limits of its regular expression.
        const LONGEST: usize = 1000;
        if glob.len() > LONGEST || glob.matches('{').count() > 32 {
            return Err(format!("a pattern may have {LONGEST} characters and 32 groups at most"));
        }
        let glob = GlobBuilder::new(glob).backslash_escape(false).empty_alternates(true).build();
        glob.map(|glob| Self(glob.compile_matcher())).map_err(|error| error.to_string())
    }

    /// The pattern that matches only this text.
    pub fn literal(text: &str) -> Option<Self> {
        Self::new(&globset::escape(text)).ok()
    }

    pub fn matches(&self, text: &str) -> bool {
        self.0.is_match(text)
    }

    /// Whether it matches a function's path, with or without its namespaces.
    pub fn matches_function(&self, path: &str) -> bool {
        let mut shortened = path.match_indices("::").map(|(at, _)| &path[at + 2..]);
        self.matches(path) || shortened.any(|name| self.matches(name))
    }

    pub fn as_str(&self) -> &str {
        self.0.glob().glob()
    }
}

/// Whether `--kernel` selects a kernel, by the name that findings show or by its symbol.
///
/// No globs stand for all kernels. The command refuses malformed ones.
pub fn selects_kernel(globs: &[String], symbol: &str) -> bool {
    let selects = |pattern: Pattern| {
        let paths = [names::function(symbol), names::instance(symbol)];
        pattern.matches(symbol) || paths.iter().any(|path| pattern.matches_function(path))
    };
    globs.is_empty() || globs.iter().flat_map(|glob| Pattern::new(glob)).any(selects)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_selected_by_the_names_that_findings_show() {
        let selects = |glob: &str| selects_kernel(&[glob.to_owned()], "_ZN3ops5countIfEEvPT_");
        for glob in
            ["count", "ops::count", "ops::*", "c?unt", "{sum,count}", "_ZN3ops*", "count<float>"]
        {
            assert!(selects(glob), "{glob}");
        }
        for glob in ["coun", "ops", "other::count", "count<int>"] {
            assert!(!selects(glob), "{glob}");
        }
        assert!(selects_kernel(&[], "any"));
    }
}
