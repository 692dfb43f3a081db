//! A package's folder in which the edited files are real, and all else is a link to the original.

use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use super::EditedFiles;
use crate::files;

pub fn make(original: &Path, copy: &Path, edited: &EditedFiles) -> io::Result<()> {
    files::remove_folder(copy).map_err(io::Error::other)?;
    fill(original, copy, Path::new(""), edited)
}

fn fill(original: &Path, copy: &Path, folder: &Path, edited: &EditedFiles) -> io::Result<()> {
    std::fs::create_dir_all(copy.join(folder))?;
    for entry in std::fs::read_dir(original.join(folder))? {
        let path = folder.join(entry?.file_name());
        if let Some(text) = edited.get(&path) {
            std::fs::write(copy.join(path), text)?;
        } else if edited.keys().any(|file| file.starts_with(&path)) {
            fill(original, copy, &path, edited)?;
        } else {
            symlink(original.join(&path), copy.join(path))?;
        }
    }
    Ok(())
}
