//! Keeps what nvcc compiled, under a hash of all that went into it.
//!
//! The preprocessor is asked each time which files it reads, so a header that newly hides another
//! is noticed too. The cache only saves time: whatever fails here, nvcc runs as usual.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};
use std::{env, mem};

use twox_hash::XxHash3_128;

use super::arguments::{
    Arguments, COMPILE, FATBIN, Flag, OUTPUT, OUTPUT_FOLDER, PTX, RELOCATABLE_COMPILE,
};
use crate::files;

/// The modes that make one file from one source, with that file's usual extension.
const MODES: [(Flag, &str); 4] =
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
];
const INCLUDE_FOLDER: Flag = ["-I", "--include-path"];
const UNUSED_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// One compilation's place in the cache.
pub struct Entry {
    stored: PathBuf,
    output: PathBuf,
}

impl Entry {
    /// `None` for a call that cannot be cached. `nvcc` makes the real compiler's command.
    pub fn of(arguments: &Arguments, nvcc: impl Fn() -> Command) -> Option<Self> {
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
        if inputs.0.iter().any(|argument| has_side_effect(argument)) {
            return None;
        }

        let mut listed = nvcc();
        let listed = listed.args(&listing.0).arg("-M").stdin(Stdio::null()).output().ok()?;
        let rule = String::from_utf8(listed.stdout).ok().filter(|_| listed.status.success())?;
        let mut key = Key::default();
        key.add_compiler(&nvcc())?;
        // Line tables name files by their whole paths.
        key.add(env::current_dir().ok()?.as_os_str().as_bytes());
        inputs.0.iter().for_each(|argument| key.add(argument.as_bytes()));
        for path in prerequisites(&rule)? {
            key.add(Path::new(&path).canonicalize().ok()?.as_os_str().as_bytes());
            key.add(&fs::read(path).ok()?);
        }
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

fn has_side_effect(argument: &OsStr) -> bool {
    let text = argument.to_string_lossy();
    text.starts_with('-') && SIDE_EFFECTS.iter().any(|part| text.contains(part))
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
        let identity = (nvcc, file.len(), file.modified().ok()?);
        let variables = ["NVCC_PREPEND_FLAGS", "NVCC_CCBIN"].map(env::var_os);
        self.add(format!("{identity:?}{variables:?}").as_bytes());
        Some(())
    }
}

/// The files that a rule for `make` depends on.
fn prerequisites(rule: &str) -> Option<Vec<String>> {
    let (mut paths, mut path) = (Vec::new(), String::new());
    let mut characters = rule.split_once(" : ")?.1.chars().chain([' ']);
    while let Some(character) = characters.next() {
        match character {
            '\\' => path.extend(characters.next().filter(|&escaped| escaped != '\n')),
            ' ' | '\n' if path.is_empty() => {}
            ' ' | '\n' => paths.push(mem::take(&mut path)),
            other => path.push(other),
        }
    }
    Some(paths)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_rule_may_name_files_with_spaces() {
        let paths = super::prerequisites("k.o : my\\ kernels/k.cu \\\n    /usr/include/a.h\n");
        assert_eq!(paths.unwrap(), ["my kernels/k.cu", "/usr/include/a.h"]);
    }
}
