//! NVRTC's results on disk.

use std::path::Path;

use super::inputs::{Inputs, hash};
use super::{Output, Source};
use crate::os::cache::CacheFile;

pub struct CachedProgram(CacheFile);

impl CachedProgram {
    pub fn new(folder: &Path, library: &Path, source: &Source, options: &[String]) -> Option<Self> {
        let texts = std::iter::once(&source.main).chain(&source.headers);
        let texts: Vec<_> = texts.map(|text| (&text.name, hash(text.text.as_bytes()))).collect();
        // Line tables hold the working directory.
        let here = std::env::current_dir().ok()?;
        let key = (texts, &source.expressions, options, here);
        CacheFile::new(&folder.join("nvrtc"), library, key).map(Self)
    }

    /// It holds as long as the compilation's inputs are the same.
    pub fn read(&self) -> Option<Output> {
        let (inputs, output): (Inputs, Output) = self.0.read()?;
        inputs.are_unchanged().then_some(output)
    }

    pub fn write(&self, inputs: &Inputs, output: &Output) {
        self.0.write(&(inputs, output));
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::source;
    use super::*;

    #[test]
    fn an_entry_is_found_only_under_its_own_key() {
        let folder = tempfile::tempdir().unwrap();
        let library = std::env::current_exe().unwrap();
        let entry = |text, option: &str| {
            CachedProgram::new(folder.path(), &library, &source(text, &[]), &[option.into()])
                .unwrap()
        };
        entry("a", "-G")
            .write(&Inputs::default(), &Output { ptx: "first".into(), ..Output::default() });
        assert_eq!(entry("a", "-G").read().unwrap().ptx, "first");
        assert!([entry("b", "-G"), entry("a", "-DX")].iter().all(|e| e.read().is_none()));
    }
}
