//! Finds the files that a compilation may read, which NVRTC does not tell.
//!
//! Every `#include` counts, in any folder where it could be found and under whatever condition. The
//! toolkit's own headers change only with the compiler, and are left out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::{Source, cache};

const MOST_FILES: usize = 2000;

/// A hash of all those files, or `None` if they cannot be known.
pub fn hash_files(source: &Source, options: &[String], toolkit: &[PathBuf]) -> Option<u128> {
    let main = PathBuf::from(source.main.name.to_str().ok()?);
    let toolkit: Vec<_> = toolkit.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
    let mut folders: Vec<PathBuf> =
        values(options, &["-I", "--include-path"]).map(PathBuf::from).collect();
    folders.extend([PathBuf::new(), main.parent().unwrap_or(&main).to_owned()]);

    let mut pending: Vec<_> = values(options, &["-include", "--pre-include"])
        .map(|name| (name.to_owned(), None))
        .collect();
    for text in std::iter::once(&source.main).chain(&source.headers) {
        pending.extend(
            included_names(&text.text.to_string_lossy())?.into_iter().map(|name| (name, None)),
        );
    }
    let mut files = BTreeMap::new();
    while let Some((name, beside)) = pending.pop() {
        for folder in folders.iter().chain(&beside) {
            let Ok(path) = folder.join(&name).canonicalize() else { continue };
            if !path.is_file()
                || files.contains_key(&path)
                || toolkit.iter().any(|own| path.starts_with(own))
            {
                continue;
            }
            let bytes = std::fs::read(&path).ok().filter(|_| files.len() < MOST_FILES)?;
            let beside = folder.join(&name).parent().map(Path::to_owned);
            pending.extend(
                included_names(&String::from_utf8_lossy(&bytes))?
                    .into_iter()
                    .map(|name| (name, beside.clone())),
            );
            files.insert(path, cache::hash(&bytes));
        }
    }
    Some(cache::hash(format!("{files:?}").as_bytes()))
}

/// The values of an option, whether joined to its name or in the next word.
fn values<'a>(options: &'a [String], names: &'a [&str]) -> impl Iterator<Item = &'a str> {
    options.iter().enumerate().filter_map(move |(index, option)| {
        let value = names.iter().find_map(|name| option.trim().strip_prefix(name))?;
        let value = if value.is_empty() { options.get(index + 1)? } else { value };
        Some(value.trim_start_matches(['=', ' ']).trim_matches('"'))
    })
}

/// `None` if a name is computed, or the text can ask whether a file exists.
fn included_names(text: &str) -> Option<Vec<String>> {
    if text.contains("__has_include") {
        return None;
    }
    let directives =
        text.split('#').skip(1).filter_map(|after| after.trim_start().strip_prefix("include"));
    let name = |rest: &str| {
        let rest = rest.trim_start_matches("_next").trim_start().strip_prefix(['"', '<'])?;
        Some(rest.split(['"', '>']).next()?.to_owned())
    };
    directives.map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::super::tests::source;
    use super::*;

    #[test]
    fn the_hash_follows_nested_and_new_files_and_gives_up_on_computed_names() {
        let folder = tempfile::tempdir().unwrap();
        let write =
            |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
        let options = [format!("--include-path={}", folder.path().display())];
        let hash = || {
            hash_files(
                &source("#include \"given.h\"", &[("given.h", " #  include <sub/a.h>")]),
                &options,
                &[],
            )
        };

        std::fs::create_dir(folder.path().join("sub")).unwrap();
        write("sub/a.h", "#include \"b.h\"\n#include \"a.h\"");
        let without = hash().unwrap();
        write("sub/b.h", "int one;");
        let with = hash().unwrap();
        assert_eq!(hash(), Some(with));
        write("sub/b.h", "int two;");
        assert!(without != with && ![without, with].contains(&hash().unwrap()));
        write("sub/b.h", "#include NAME");
        assert_eq!(hash(), None);
    }
}
