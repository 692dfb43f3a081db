//! Compiles a source a second time, for the types of its kernels' parameters.
//!
//! That waits until a binding launches one of its kernels with typed arguments. Until then the PTX only
//! says which source it came from.

use std::sync::{Arc, OnceLock};

use gpusan_core::protocol::Settings;
use gpusan_ptx::ir::NOTE_PREFIX;
use gpusan_types::signature_notes;

use super::{Nvrtc, Source, inputs, rename_files};

pub struct KeptSource {
    source: Source,
    options: Vec<String>,
    notes: OnceLock<Arc<str>>,
}

impl Nvrtc {
    /// The comments that go at the end of the source's PTX.
    pub(super) fn notes_on(
        &self,
        source: &Source,
        options: &[String],
        settings: &Settings,
    ) -> String {
        let as_debug =
            |option: &String| if option == "-lineinfo" { "-G".into() } else { option.clone() };
        let options = Vec::from_iter(options.iter().map(as_debug));
        let kept = KeptSource { source: source.clone(), options, notes: OnceLock::new() };
        // What a build script compiles is launched by another process.
        if settings.kernel_packages.is_some() {
            return self.signatures(&kept, settings).to_string();
        }
        let texts = std::iter::once(&source.main).chain(&source.headers);
        let texts = Vec::from_iter(texts.map(|it| (&it.name, inputs::hash(it.text.as_bytes()))));
        let key = format!("{:?}", (texts, &source.expressions, &kept.options));
        let note = format!("source {:032x}", inputs::hash(key.as_bytes()));
        let line = format!("\n{NOTE_PREFIX}{note}\n");
        self.kept_sources.lock().insert(note, Arc::new(kept));
        line
    }

    /// The notes on the kernels of the source that this note names, if this process compiled it.
    pub fn signatures_of(&self, note: &str, settings: &Settings) -> Option<Arc<str>> {
        let kept = self.kept_sources.lock().get(note)?.clone();
        Some(self.signatures(&kept, settings))
    }

    fn signatures(&self, kept: &KeptSource, settings: &Settings) -> Arc<str> {
        let compile = || {
            let digest = |ptx: &str| signature_notes(&rename_files(ptx, &kept.source, |_, _| {}));
            let output = self.run_cached(&kept.source, &kept.options, Some(&digest), settings);
            output.map_or_else(|_| "".into(), |output| output.ptx.into())
        };
        kept.notes.get_or_init(compile).clone()
    }
}
