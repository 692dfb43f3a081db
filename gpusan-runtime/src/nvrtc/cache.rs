//! NVRTC's results on disk. An entry that cannot be read or written is simply a miss.

use std::path::{Path, PathBuf};

use super::inputs::{Inputs, hash};
use super::{Output, Source};
use crate::os::threads::Tid;

pub struct Entry(PathBuf);

impl Entry {
    /// The library's file stands for its version, so that a hit need not load it.
    pub fn new(folder: &Path, library: &Path, source: &Source, options: &[String]) -> Option<Self> {
        let library = std::fs::metadata(library)
            .ok()
            .map(|file| (library, file.len(), file.modified().ok()))?;
        let texts = std::iter::once(&source.main).chain(&source.headers);
        let texts: Vec<_> = texts.map(|text| (&text.name, hash(text.text.as_bytes()))).collect();
        // Line tables hold the working directory.
        let here = std::env::current_dir().ok()?;
        let key = (env!("CARGO_PKG_VERSION"), library, texts, &source.expressions, options, here);
        Some(Self(
            folder.join("nvrtc").join(format!("{:032x}", hash(format!("{key:?}").as_bytes()))),
        ))
    }

    /// A file is a checksum and then JSON. It holds as long as the compilation's inputs are the same.
    pub fn read(&self) -> Option<Output> {
        let bytes = std::fs::read(&self.0).ok()?;
        let (checksum, json) = bytes.split_first_chunk()?;
        let json = Some(json).filter(|json| *checksum == hash(json).to_le_bytes())?;
        let (inputs, output): (Inputs, Output) = serde_json::from_slice(json).ok()?;
        inputs.are_unchanged().then_some(output)
    }

    pub fn write(&self, inputs: &Inputs, output: &Output) {
        let beside = self.0.with_extension(format!("{}.partial", Tid::current().0));
        let write = || -> std::io::Result<()> {
            let json = serde_json::to_vec(&(inputs, output))?;
            std::fs::create_dir_all(self.0.parent().unwrap_or(&self.0))?;
            std::fs::write(&beside, [&hash(&json).to_le_bytes()[..], &json].concat())?;
            std::fs::rename(&beside, &self.0)
        };
        if write().is_err() {
            _ = std::fs::remove_file(&beside);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::source;
    use super::*;

    #[test]
    fn an_entry_is_found_only_whole_and_under_its_own_key() {
        let folder = tempfile::tempdir().unwrap();
        let library = std::env::current_exe().unwrap();
        let entry = |text, option: &str| {
            Entry::new(folder.path(), &library, &source(text, &[]), &[option.into()]).unwrap()
        };
        entry("a", "-G")
            .write(&Inputs::default(), &Output { ptx: "first".into(), ..Output::default() });
        assert_eq!(entry("a", "-G").read().unwrap().ptx, "first");
        assert!([entry("b", "-G"), entry("a", "-DX")].iter().all(|e| e.read().is_none()));

        let path = entry("a", "-G").0;
        let mut bytes = std::fs::read(&path).unwrap();
        *bytes.iter_mut().rfind(|byte| **byte == b'f').unwrap() = b'w';
        std::fs::write(&path, bytes).unwrap();
        assert!(entry("a", "-G").read().is_none());
    }
}
