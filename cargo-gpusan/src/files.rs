//! Writing files so that neither a kill nor a second run at once leaves them half made.

use std::io::{self, Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::error::{Doing, Result};

/// gpusan's folder in the user's cache. It need not exist, nor be writable.
pub fn cache() -> Option<PathBuf> {
    let configured = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let base = configured.filter(|path| path.is_absolute());
    Some(base.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("gpusan"))
}

/// Where cargo keeps its own configuration and what it downloads.
pub fn cargo_home() -> Option<PathBuf> {
    let configured = env::var_os("CARGO_HOME").and_then(|home| std::path::absolute(home).ok());
    configured.or_else(|| Some(env::home_dir()?.join(".cargo")))
}

/// The real path of this program.
pub fn this_program() -> Result<PathBuf> {
    env::current_exe().and_then(fs::canonicalize).doing("find", "cargo-gpusan")
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Whether the path is a pipe, a device or a link, such as `/dev/stdout`, which must stay what it is.
fn is_special(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|metadata| !metadata.is_file())
}

/// Makes sure that a result can be written to `path`, and that an older one is not taken for it.
pub fn prepare(path: &Path) -> Result<()> {
    let prepare = || {
        if path.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        } else if is_special(path) {
            return Ok(());
        }
        fs::create_dir_all(folder_of(path))?;
        tempfile::tempfile_in(folder_of(path))?;
        fs::remove_file(path).or_else(|error| match error.kind() {
            io::ErrorKind::NotFound => Ok(()),
            _ => Err(error),
        })
    };
    prepare().doing("write", path)
}

/// The file appears whole or not at all.
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    let written =
        if is_special(path) { fs::write(path, contents) } else { replace(path, contents) };
    written.doing("write", path)
}

/// Makes a regular file with these contents, unless it is there.
pub fn ensure(path: &Path, contents: &[u8]) -> Result<()> {
    if !is_special(path) && fs::read(path).is_ok_and(|current| current == contents) {
        return Ok(());
    }
    fs::create_dir_all(folder_of(path)).and_then(|()| replace(path, contents)).doing("write", path)
}

/// Takes the place of whatever is there in one step, and follows no link.
fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut builder = tempfile::Builder::new();
    let mut file =
        builder.permissions(fs::Permissions::from_mode(0o666)).tempfile_in(folder_of(path))?;
    file.as_file_mut().write_all(contents)?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Makes `link` point to `target`, whatever is there now.
pub fn link(target: &Path, link: &Path) -> Result<()> {
    if fs::read_link(link).is_ok_and(|current| current == target) {
        return Ok(());
    }
    let replace = || {
        fs::create_dir_all(folder_of(link))?;
        let fresh =
            tempfile::Builder::new().make_in(folder_of(link), |path| symlink(target, path))?;
        fresh.persist(link).map_err(|failure| failure.error)
    };
    replace().doing("create", link)
}

/// A folder's entries in order; none if it cannot be read.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// A name without the hash that cargo ends it with.
pub fn without_hash(name: &str) -> &str {
    let is_hash =
        |hash: &str| hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    name.rsplit_once('-').filter(|(_, hash)| is_hash(hash)).map_or(name, |(name, _)| name)
}

/// With all that it holds, if it is there.
pub fn remove_folder(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error).doing("remove", folder),
        _ => Ok(()),
    }
}

/// Reads a text file in any of the ways that editors save one.
pub fn read_text(path: &Path) -> Result<String> {
    fs::read(path).map(|bytes| decode(&bytes)).doing("read", path)
}

pub fn decode(bytes: &[u8]) -> String {
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let latin = |_| bytes.iter().copied().map(char::from).collect();
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => wide(u16::from_be_bytes),
        _ => str::from_utf8(bytes).map_or_else(latin, str::to_owned),
    };
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

pub fn contains(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    let (mut file, mut window) = (fs::File::open(path)?, Vec::new());
    while (&mut file).take(1 << 20).read_to_end(&mut window)? > 0 {
        // SAFETY: each pointer comes with its slice's length.
        let found = unsafe {
            libc::memmem(window.as_ptr().cast(), window.len(), bytes.as_ptr().cast(), bytes.len())
        };
        if !found.is_null() {
            return Ok(true);
        }
        window.drain(..window.len().saturating_sub(bytes.len()));
    }
    Ok(false)
}
