//! What cargo starts in place of rustc. It goes on to the user's own wrapper, if there is one.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{env, fs};

use gpusan_report::text::stable_hash;
use walkdir::WalkDir;

use super::copy;
use crate::error::{Doing, Error, Exit, Result};
use crate::process::Environment;
use crate::{files, process};

pub const VARIABLE: &str = "RUSTC_WRAPPER";
/// How the name of the wrapper's folder starts.
const FOLDER: &str = "gpusan-rustc-";
/// The file beside the wrapper that names the user's own.
const NEXT: &str = ".next";
/// Signs that a crate lets its own structs be passed to kernels.
const SIGNS_OF_STRUCTS: [&str; 4] =
    ["DeviceRepr for ", "DeviceCopy for ", "DeviceCopy)", "DeviceCopy,"];

/// Puts the wrapper in front of `users`.
pub fn install(parent: &Path, users: Option<PathBuf>, environment: &mut Environment) -> Result<()> {
    let users = users.unwrap_or_default();
    let next = users.as_os_str().as_bytes();
    let folder = parent.join(format!("{FOLDER}{:016x}", stable_hash([next])));
    files::ensure(&folder.join(NEXT), next)?;
    // The `cc` crate tells by the wrapper's name whether it can cache C compilers too.
    let link = folder.join(users.file_name().unwrap_or("wrapper".as_ref()));
    files::link(&files::this_program()?, &link)?;
    environment.set(VARIABLE, link);
    Ok(())
}

pub fn is_at(path: &Path) -> bool {
    path.parent().is_some_and(|folder| files::name(folder).starts_with(FOLDER))
}

/// The arguments start with the compiler.
pub fn run(called_as: &Path, arguments: Vec<OsString>) -> Result<Exit> {
    let file = called_as.with_file_name(NEXT);
    let next = Some(fs::read(&file).doing("read", &file)?).filter(|next| !next.is_empty());
    let mut call = RustcCall(next.map(OsString::from_vec).into_iter().chain(arguments).collect());
    if call.0.is_empty() {
        return Err(Error::Usage("cargo calls this with a compiler".into()));
    }
    if let Some(sources) = call.sources() {
        // The runtime finds the fields of an argument in the debug info of the crate that passes it.
        if sources.may_pass_structs() {
            call.0.push("-Cdebuginfo=2".into());
        }
        if let Some(output) = call.compile_edited(&sources) {
            io::stdout().write_all(&output.stdout).doing("write", "standard output")?;
            io::stderr().write_all(&output.stderr).doing("write", "standard error")?;
            return Ok(Exit::CLEAN);
        }
    }
    Err(call.command().exec()).doing("run", &call.0[0])
}

/// A whole command line.
#[derive(Clone)]
struct RustcCall(Vec<OsString>);

/// Where a crate's code is.
struct CrateSources {
    package: PathBuf,
    /// Its first file, from the package's folder.
    root: PathBuf,
    /// That file's place in the command line.
    position: usize,
}

impl RustcCall {
    fn command(&self) -> Command {
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]);
        command
    }

    fn value(&self, flag: &str) -> Option<&OsStr> {
        self.0.iter().skip_while(|argument| *argument != flag).nth(1).map(OsString::as_os_str)
    }

    /// `None` unless cargo itself asks for a library, a program or a test.
    fn sources(&self) -> Option<CrateSources> {
        let name = self.value("--crate-name")?;
        if env::var_os("CARGO_CRATE_NAME")? != name || name.as_bytes().starts_with(b"build_script_")
        {
            return None;
        }
        let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR")?);
        let position = self.0.iter().rposition(|argument| argument.as_bytes().ends_with(b".rs"))?;
        let root = std::path::absolute(&self.0[position]).ok()?;
        Some(CrateSources { root: root.strip_prefix(&package).ok()?.to_owned(), package, position })
    }

    /// `None` if there is no edit for this crate, or if it does not compile with it.
    fn compile_edited(&self, sources: &CrateSources) -> Option<Output> {
        let CrateSources { package, root, position } = sources;
        if root != Path::new("src/lib.rs") {
            return None;
        }
        let variable = |name: &str| env::var(format!("CARGO_PKG_{name}")).ok();
        let version = format!("{}.{}", variable("VERSION_MAJOR")?, variable("VERSION_MINOR")?);
        let edited = super::edit(&variable("NAME")?, &version, package, root)?;

        let suffix = self.0.iter().find_map(|it| it.to_str()?.strip_prefix("extra-filename="));
        let unit = format!("{}{}", self.value("--crate-name")?.to_str()?, suffix.unwrap_or(""));
        let outputs = Path::new(self.value("--out-dir")?);
        let copy = outputs.join(format!("{unit}.edited"));
        copy::make(package, &copy, &edited).ok()?;

        // Both end in a slash, unless the original is the working directory.
        let from = format!("{}/", copy.to_str()?);
        let to = self.0[*position].to_str()?.strip_suffix(root.to_str()?)?;
        let mut call = self.clone();
        call.0[*position] = copy.join(root).into();
        call.0.push(format!("--remap-path-prefix={from}={to}").into());
        let output = process::tie_to_this_thread(call.command().stdin(Stdio::null())).output();
        let output = output.ok().filter(|output| output.status.success())?;

        // Cargo is to watch the original files.
        let listing = outputs.join(format!("{unit}.d"));
        let [from, to] = [&*from, to].map(|folder| folder.replace(' ', "\\ "));
        fs::write(&listing, fs::read_to_string(&listing).ok()?.replace(&from, &to)).ok()?;
        Some(output)
    }
}

impl CrateSources {
    /// Only the user's own crates are searched.
    fn may_pass_structs(&self) -> bool {
        if files::cargo_home().is_some_and(|home| self.package.starts_with(home)) {
            return false;
        }
        let own = self.root.parent().filter(|folder| !folder.starts_with("src"));
        let folders = own.into_iter().chain([Path::new("src")]);
        let mut files = folders.flat_map(|folder| {
            let walk = WalkDir::new(self.package.join(folder)).into_iter();
            walk.filter_entry(|entry| !entry.path().join("CACHEDIR.TAG").exists()).flatten()
        });
        let has_sign = |text: String| SIGNS_OF_STRUCTS.iter().any(|sign| text.contains(sign));
        files.any(|file| {
            file.path().extension().is_some_and(|it| it == "rs")
                && fs::read_to_string(file.path()).is_ok_and(has_sign)
        })
    }
}
