//! Keeps what nvcc compiled, under a hash of all that went into it.
//!
//! That is the source as nvcc preprocesses it for the host and for each architecture, the arguments,
//! and the files that they name. The cache only saves time: whatever fails here, nvcc runs as usual.

use std::env;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use twox_hash::XxHash3_128;

use super::arguments::{
    COMPILE, FATBIN, NvccArguments, NvccFlag, OUTPUT, OUTPUT_FOLDER, PTX, RELOCATABLE_COMPILE,
};
use crate::files;

/// The modes that make one file from one source, with that file's usual extension.
const MODES: [(NvccFlag, &str); 4] =
    [(COMPILE, "o"), (RELOCATABLE_COMPILE, "o"), (PTX, "ptx"), (FATBIN, "fatbin")];
/// Parts of the flags that read or write other files, or that are there for what they print.
const SIDE_EFFECTS: &[&str] = &[
    "-MD",
    "-MMD",
    "-dependencies",
    "-keep",
    "-save-temps",
    "-dryrun",
    "-optf",
    "-options-file",
    "-time",
    "-res-usage",
    "-resource-usage",
    "-split-dwarf",
    "-coverage",
    "-src-in-ptx",
    "-source-in-ptx",
    "-verbose",
];
/// What nvcc reads in the environment, besides flags and what the preprocessor shows.
const VARIABLES: [&str; 3] = ["NVCC_CCBIN", "CUDAFE_FLAGS", "PTXAS_FLAGS"];
const INCLUDE_FOLDER: NvccFlag = ["-I", "--include-path"];
const UNUSED_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// One compilation's place in the cache.
pub struct CachedOutput {
    stored: PathBuf,
    output: PathBuf,
}

impl CachedOutput {
    /// `None` for a call that cannot be cached. `nvcc` makes the real compiler's command.
    pub fn of(arguments: &NvccArguments, nvcc: impl Fn() -> Command) -> Option<Self> {
        let (mode, extension) = MODES.into_iter().find(|&(mode, _)| arguments.has(mode))?;
        let output = arguments.source().and(arguments.output(extension))?;
        let mut inputs = arguments.clone();
        inputs.take(OUTPUT);
        inputs.take(OUTPUT_FOLDER);
        let mut listing = inputs.clone();
        listing.remove(mode);
        if mode == RELOCATABLE_COMPILE {
            listing.push("-rdc=true");
        }
        // These often lie in a target folder, and matter only by the files that are found there.
        inputs.take(INCLUDE_FOLDER);
        inputs.0.retain(|argument| !argument.as_bytes().starts_with(b"-I"));

        let mut key = Key::default();
        // PTX is kept with the comments that this version adds to it.
        key.add(env!("CARGO_PKG_VERSION").as_bytes());
        key.add_compiler(&nvcc())?;
        // Line tables name files by their whole paths.
        key.add(env::current_dir().ok()?.as_os_str().as_bytes());
        inputs.0.iter().try_for_each(|argument| key.add_argument(argument.to_str()?))?;
        key.add_preprocessed(nvcc().args(&listing.0))?;
        let name = format!("{:032x}", key.0.finish_128());
        Some(Self { stored: files::cache()?.join("nvcc").join(name), output })
    }

    /// Writes the output, if the cache has it whole.
    pub fn restore(&self) -> Option<()> {
        let stored = fs::read(&self.stored).ok()?;
        let (contents, _) = stored.split_last_chunk().filter(|(it, sum)| checksum(it) == **sum)?;
        files::write(&self.output, contents).ok()?;
        // A cache that cannot be written to still serves.
        let _ = File::open(&self.stored).and_then(|file| file.set_modified(SystemTime::now()));
        Some(())
    }

    /// Keeps the output, and forgets what has long been unused.
    pub fn store(&self) -> Option<()> {
        let mut contents = self.output.is_file().then(|| fs::read(&self.output))?.ok()?;
        contents.extend(checksum(&contents));
        let folder = self.stored.parent()?;
        fs::create_dir_all(folder).ok()?;
        files::write(&self.stored, &contents).ok()?;
        let age = |path: &Path| path.metadata().ok()?.modified().ok()?.elapsed().ok();
        let mut stale = files::entries(folder).into_iter().filter(|it| age(it) > Some(UNUSED_FOR));
        stale.try_for_each(fs::remove_file).ok()
    }
}

fn checksum(contents: &[u8]) -> [u8; 16] {
    XxHash3_128::oneshot(contents).to_le_bytes()
}

#[derive(Default)]
struct Key(XxHash3_128);

impl Key {
    fn add(&mut self, part: &[u8]) {
        self.0.write(&part.len().to_le_bytes());
        self.0.write(part);
    }

    fn add_compiler(&mut self, nvcc: &Command) -> Option<()> {
        let file = fs::metadata(nvcc.get_program()).ok()?;
        let identity = (nvcc, file.len(), file.modified().ok()?, VARIABLES.map(env::var_os));
        self.add(format!("{identity:?}").as_bytes());
        Some(())
    }

    /// `None` if the result alone would not do, or if it takes further flags from a file.
    fn add_argument(&mut self, argument: &str) -> Option<()> {
        self.add(argument.as_bytes());
        for part in argument.split([',', ' ', '=', '"']) {
            let has_effect =
                part.starts_with('-') && SIDE_EFFECTS.iter().any(|it| part.contains(it));
            if has_effect || part == "-v" || part.starts_with('@') {
                return None;
            } else if Path::new(part).is_file() {
                self.add(&fs::read(part).ok()?);
            }
        }
        Some(())
    }

    /// To list a source's headers, nvcc preprocesses it in each of its passes.
    fn add_preprocessed(&mut self, nvcc: &mut Command) -> Option<()> {
        let folder = tempfile::tempdir().ok()?;
        // The macros' definitions tell the host compiler's version too.
        nvcc.args(["-M", "-Xcompiler=-dD", "--keep", "--keep-dir"]).arg(folder.path());
        let has_listed = nvcc.stdin(Stdio::null()).output().ok()?.status.success();
        let passes =
            Some(files::entries(folder.path())).filter(|it| has_listed && !it.is_empty())?;
        passes.iter().try_for_each(|pass| {
            // The assembler would read a file that the preprocessor does not.
            let is_whole = files::contains(pass, b".incbin").is_ok_and(|has| !has);
            fs::read(pass).ok().filter(|_| is_whole).map(|text| self.add(&text))
        })
    }
}
