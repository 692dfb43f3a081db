//! Turns return addresses into functions and lines.

use std::collections::HashMap;
use std::path::PathBuf;

use addr2line::Loader;
use gpusan_core::site::{HostFrame, SourceFrame};

/// Opens a file's debug info when an address in it is first asked for.
#[derive(Default)]
pub struct Symbols {
    modules: HashMap<PathBuf, ModuleSymbols>,
}

struct ModuleSymbols {
    loader: Option<Loader>,
    known: HashMap<u64, Vec<SourceFrame>>,
}

impl Symbols {
    /// The line of the call, and then the lines that inlined it. Line 0 stands for none.
    pub fn frames(&mut self, frame: &HostFrame) -> &[SourceFrame] {
        let ModuleSymbols { loader, known } =
            self.modules.entry(frame.module.clone()).or_insert_with(|| {
                let loader =
                    frame.module.is_file().then(|| Loader::new(&frame.module).ok()).flatten();
                ModuleSymbols { loader, known: HashMap::new() }
            });
        // The return address may already belong to the next line.
        let call = frame.return_address.saturating_sub(1);
        known.entry(call).or_insert_with(|| {
            loader.as_ref().map(|loader| look_up(loader, call)).unwrap_or_default()
        })
    }
}

fn look_up(loader: &Loader, address: u64) -> Vec<SourceFrame> {
    let mut frames = Vec::new();
    if let Ok(mut inlined) = loader.find_frames(address) {
        while let Ok(Some(frame)) = inlined.next() {
            let location = frame.location.as_ref().filter(|location| location.file.is_some());
            frames.push(SourceFrame {
                file: location.and_then(|location| location.file).unwrap_or_default().to_owned(),
                line: location.and_then(|location| location.line).unwrap_or(0),
                column: location.and_then(|location| location.column).unwrap_or(0),
                function: frame.function.and_then(|name| Some(name.raw_name().ok()?.into_owned())),
            });
        }
    }
    if frames.is_empty() {
        let function = loader.find_symbol(address).map(str::to_owned);
        frames.push(SourceFrame { file: String::new(), line: 0, column: 0, function });
    }
    frames
}
