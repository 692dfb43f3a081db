//! Stands in front of NVIDIA's NVRTC: asks it for PTX with line info, and remembers what it gave.

mod cache;
mod generated;
mod inputs;
mod options;
pub mod real;
mod signatures;

use std::ffi::CString;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use gpusan_core::protocol::{Event, Settings};
use gpusan_ptx::Architecture;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use self::inputs::Inputs;
use self::real::{NvrtcStatus, RealNvrtc};
use crate::model::reporter::Reporter;
use crate::ptxas::{Assembler, AssemblyFlags, NoAssembly};

/// A text, under the name by which the compiler knows it.
#[derive(Clone)]
pub struct NamedText {
    pub name: CString,
    pub text: CString,
}

#[derive(Clone)]
pub struct Source {
    pub main: NamedText,
    pub headers: Vec<NamedText>,
    /// The C++ names whose mangled forms are wanted.
    pub expressions: Vec<CString>,
}

impl Source {
    fn with_pinned_lines(&self) -> Option<Self> {
        let text = CString::new(generated::pin_lines(self.main.text.to_str().ok()?)?).ok()?;
        Some(Self { main: NamedText { name: self.main.name.clone(), text }, ..self.clone() })
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Output {
    pub status: u32,
    pub log: String,
    pub ptx: String,
    /// One for each of the source's expressions.
    pub lowered_names: Vec<String>,
}

impl Output {
    /// Fails as NVIDIA's library does where it cannot make the machine code that it was asked for.
    fn assemble(
        &mut self,
        target: Architecture,
        flags: AssemblyFlags,
        settings: &'static Settings,
    ) {
        match Assembler::new(settings, self.ptx.clone(), target, flags).check() {
            Err(NoAssembly::Refused(log)) => {
                let log = format!("{}{log}\n", self.log);
                *self = Self { status: NvrtcStatus::COMPILATION.0, log, ..Self::default() };
            }
            // If nothing could judge it, its load says so.
            _ => flags.append_to(&mut self.ptx),
        }
    }
}

#[derive(Default)]
pub struct Compiled {
    pub log: CString,
    pub ptx: CString,
    /// Whether the program asked for machine code, for which it gets the PTX.
    pub has_cubin: bool,
    pub lowered_names: Vec<CString>,
}

pub struct NvrtcProgram {
    pub source: Source,
    pub compiled: Option<Compiled>,
}

#[derive(Default)]
pub struct Nvrtc {
    /// Each by the address of its box, which is its handle.
    pub programs: Mutex<FxHashMap<usize, Box<NvrtcProgram>>>,
    real: OnceLock<Result<RealNvrtc, String>>,
    sent_sources: Mutex<FxHashSet<String>>,
    /// By the note in their PTX.
    kept_sources: Mutex<FxHashMap<String, Arc<signatures::KeptSource>>>,
}

const NO_COMPILER: &str =
    "no NVRTC was found; install the CUDA toolkit, or run `cargo gpusan setup`";

impl Nvrtc {
    /// NVIDIA's library, which is loaded when it is first needed.
    pub fn real(&self, settings: &Settings) -> Result<&RealNvrtc, &str> {
        let load = || RealNvrtc::load(settings.nvrtc.as_deref().ok_or(NO_COMPILER)?);
        self.real.get_or_init(load).as_ref().map_err(String::as_str)
    }

    pub fn compile(
        &self,
        source: &Source,
        given: &[String],
        settings: &'static Settings,
        reporter: &Reporter,
    ) -> Result<(NvrtcStatus, Compiled), &str> {
        let library = settings.nvrtc.as_deref().ok_or(NO_COMPILER)?;
        let pinned = source.with_pinned_lines();
        let source = pinned.as_ref().unwrap_or(source);
        let toolkit_includes = options::toolkit_includes(library);
        let options = options::rewrite(given, settings.deep, &toolkit_includes);
        let mut output = self.run_cached(source, &options.all, None, settings)?;
        if output.status == NvrtcStatus::SUCCESS.0 && !output.ptx.is_empty() {
            output.ptx += &self.notes_on(source, &options.all, settings);
        }
        if let Some(target) = options.cubin_for.filter(|_| output.status == NvrtcStatus::SUCCESS.0)
        {
            output.assemble(target, AssemblyFlags::read(&given.join(" ")), settings);
        }
        let ptx = rename_files(&output.ptx, source, |file, text| {
            if self.sent_sources.lock().insert(file.to_owned()) {
                reporter.send(Event::Source {
                    file: file.to_owned(),
                    text: text.to_string_lossy().into_owned(),
                });
            }
        });
        let c_string = |text: String| CString::new(text).unwrap_or_default();
        let compiled = Compiled {
            log: c_string(output.log),
            ptx: c_string(ptx),
            has_cubin: options.cubin_for.is_some(),
            lowered_names: output.lowered_names.into_iter().map(c_string).collect(),
        };
        Ok((NvrtcStatus(output.status), compiled))
    }

    /// With `digest`, what that makes of the PTX is given and kept in its place.
    fn run_cached(
        &self,
        source: &Source,
        options: &[String],
        digest: Option<&dyn Fn(&str) -> String>,
        settings: &Settings,
    ) -> Result<Output, &str> {
        let library = settings.nvrtc.as_deref().ok_or(NO_COMPILER)?;
        let key = [options, digest.map(|_| "signatures".to_owned()).as_slice()].concat();
        let entry = settings
            .cache
            .as_ref()
            .and_then(|it| cache::CachedProgram::new(it, library, source, &key));
        if let Some(output) = entry.as_ref().and_then(cache::CachedProgram::read) {
            return Ok(output);
        }
        let real = self.real(settings)?;
        let (mut output, inputs) = Inputs::of(|| real.compile(source, options));
        if let Some(digest) = digest {
            output.ptx = digest(&output.ptx);
        }
        let may_keep = real.shows_inputs && output.status == NvrtcStatus::SUCCESS.0;
        if let Some((entry, inputs)) = entry.zip(inputs).filter(|_| may_keep) {
            entry.write(&inputs, &output);
        }
        Ok(output)
    }
}

/// Gives the line table's entries for the source's strings names that tell their texts apart.
fn rename_files(ptx: &str, source: &Source, mut announce: impl FnMut(&str, &CString)) -> String {
    let here = std::env::current_dir().unwrap_or_default();
    // Paths are compared as text, which is how the line table is read.
    let here = std::path::PathBuf::from(&*here.to_string_lossy());
    let main = Path::new(source.main.name.to_str().unwrap_or_default());
    let folders = [here.clone(), here.join(main.parent().unwrap_or(main))];
    let mut renamed = String::with_capacity(ptx.len() + 256);
    for line in ptx.split_inclusive('\n') {
        let entry = line.trim_start().starts_with(".file").then(|| line.split_once('"')).flatten();
        let entry = entry.and_then(|(head, rest)| Some((head, rest.rsplit_once('"')?)));
        let known = entry.and_then(|(head, (path, tail))| {
            let path = here.join(gpusan_ptx::unescape(path));
            let is_named = |text: &&NamedText| {
                folders.iter().any(|folder| folder.join(&*text.name.to_string_lossy()) == path)
            };
            Some((head, std::iter::once(&source.main).chain(&source.headers).find(is_named)?, tail))
        });
        let Some((head, NamedText { name, text }, tail)) = known else {
            renamed.push_str(line);
            continue;
        };
        let plain = |c: char| if c.is_ascii_graphic() && !"\"\\".contains(c) { c } else { '_' };
        let name: String =
            name.to_string_lossy().trim_start_matches('/').chars().map(plain).collect();
        let file = format!("<nvrtc-{:08x}>/{name}", inputs::hash(text.as_bytes()) as u32);
        announce(&file, text);
        renamed.extend([head, "\"", &file, "\"", tail]);
    }
    renamed
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn source(text: &str, headers: &[(&str, &str)]) -> Source {
        let named = |&(name, text): &(&str, &str)| NamedText {
            name: CString::new(name).unwrap(),
            text: CString::new(text).unwrap(),
        };
        Source {
            main: named(&("default_program", text)),
            headers: headers.iter().map(named).collect(),
            expressions: Vec::new(),
        }
    }

    #[test]
    fn strings_get_names_by_their_text_and_files_keep_theirs() {
        let here = std::env::current_dir().unwrap();
        let ptx = format!(
            "\t.file\t1 \"{0}/default_program\"\n\t.file\t2 \"{0}/\\303\\251.h\"\n\t.file\t3 \"/usr/a.h\"\n",
            here.display()
        );
        let rename = |text| {
            let mut names = Vec::new();
            let renamed = rename_files(&ptx, &source(text, &[("é.h", "header")]), |name, _| {
                names.push(name.to_owned())
            });
            assert!(
                names.iter().all(|name| renamed.contains(&format!("\"{name}\"\n")))
                    && renamed.contains("\"/usr/a.h\"")
            );
            names
        };
        let (first, second) = (rename("one"), rename("two"));
        assert_eq!(first.len(), 2);
        assert_ne!(first[0], second[0]);
        assert_eq!(first[1], second[1]);
    }
}
