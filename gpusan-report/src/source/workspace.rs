//! Finds the file that a line table names, and says whose it is.

use gpusan_core::site::DEPENDENCY_FOLDERS;
use std::collections::{HashMap, VecDeque};
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// How many directory entries are looked at; `exec` may be run in a home folder.
const MOST_ENTRIES: usize = 200_000;
const LARGEST_SOURCE_BYTES: u64 = 16 << 20;
const SOURCE_EXTENSIONS: &[&str] = &[
    "rs", "cu", "cuh", "cuda", "h", "hh", "hpp", "hxx", "c", "cc", "cpp", "cxx", "inc", "inl",
    "in", "tmpl", "template", "j2", "py",
];

/// Whose code a file is, from the least to the most interesting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ownership {
    /// The standard libraries, the CUDA bindings and the toolkit.
    Platform,
    Dependency,
    Workspace,
}

#[derive(Debug)]
pub struct SourceFile {
    /// As reports give it.
    pub name: String,
    pub ownership: Ownership,
    path: PathBuf,
    lines: OnceLock<Vec<String>>,
}

impl SourceFile {
    /// Empty if the file cannot be read.
    pub fn lines(&self) -> &[String] {
        self.lines.get_or_init(|| {
            read(&self.path).unwrap_or_default().lines().map(str::to_owned).collect()
        })
    }
}

/// The user's sources. Nothing is read until a finding needs it.
#[derive(Debug)]
pub struct Workspace {
    root: PathBuf,
    /// Whether the programs may have been built from another copy of the sources.
    built_elsewhere: bool,
    sources: OnceLock<Vec<PathBuf>>,
    files: HashMap<String, Arc<SourceFile>>,
}

impl Workspace {
    pub fn new(root: &Path, built_elsewhere: bool) -> Self {
        let root = root.canonicalize().unwrap_or_else(|_| root.to_owned());
        Self { root, built_elsewhere, sources: OnceLock::new(), files: HashMap::new() }
    }

    pub(crate) fn file(&mut self, recorded: &str) -> Arc<SourceFile> {
        if let Some(file) = self.files.get(recorded) {
            return file.clone();
        }
        let path = self.find(Path::new(recorded));
        let relative = path.strip_prefix(&self.root).ok();
        let name = relative.unwrap_or(&path).to_string_lossy().into_owned();
        let of_toolkit = is_toolkit_header(&path).then_some(Ownership::Platform);
        let ownership = of_toolkit.or(library_ownership(&name)).unwrap_or(match relative {
            Some(_) => Ownership::Workspace,
            None => Ownership::Dependency,
        });
        let file = Arc::new(SourceFile { name, ownership, path, lines: OnceLock::new() });
        self.files.insert(recorded.to_owned(), file.clone());
        file
    }

    fn find(&self, recorded: &Path) -> PathBuf {
        let path = normalised(&self.root.join(recorded));
        let real = self.root.join(recorded).canonicalize().ok();
        if real.is_some() && path.starts_with(&self.root) {
            return path;
        }
        let may_have_moved = match &real {
            Some(real) => self.built_elsewhere && !real.starts_with(&self.root),
            None => true,
        };
        let is_library = library_ownership(&recorded.to_string_lossy()).is_some();
        let moved = (may_have_moved && !is_library).then(|| self.namesake(recorded)).flatten();
        let is_copy = |moved: &PathBuf| real.as_ref().is_none_or(|real| read(real) == read(moved));
        moved.filter(is_copy).or(real).unwrap_or_else(|| normalised(recorded))
    }

    /// The source whose path ends most like `recorded`.
    fn namesake(&self, recorded: &Path) -> Option<PathBuf> {
        let recorded = normalised(recorded);
        let likeness = |source: &Path| {
            let pairs = source.components().rev().zip(recorded.components().rev());
            let shared = pairs.take_while(|(ours, theirs)| ours == theirs).count();
            let is_whole = [source, &recorded].iter().any(|path| path.iter().count() == shared);
            // Every crate has a `src/lib.rs`, so for Rust a part of the path proves nothing.
            let is_telling = shared >= 2 && source.extension().is_some_and(|end| end != "rs");
            (is_whole || is_telling).then_some((shared, is_whole))
        };
        let candidates = self.sources().iter().filter_map(|path| Some((likeness(path)?, path)));
        let (_, source) = candidates.rev().max_by_key(|(likeness, _)| *likeness)?;
        Some(self.root.join(source))
    }

    /// The text of a file that [`Workspace::sources`] lists.
    pub(crate) fn read(&self, source: &Path) -> Option<String> {
        read(&self.root.join(source))
    }

    /// Every source file, relative to the root, the shallowest first.
    pub(crate) fn sources(&self) -> &[PathBuf] {
        self.sources.get_or_init(|| {
            let (mut sources, mut budget) = (Vec::new(), MOST_ENTRIES);
            let mut folders = VecDeque::from([PathBuf::new()]);
            while let Some(folder) = folders.pop_front() {
                let Ok(entries) = fs::read_dir(self.root.join(&folder)) else { continue };
                let mut entries: Vec<_> = entries.flatten().take(budget).collect();
                budget -= entries.len();
                entries.sort_by_key(fs::DirEntry::file_name);
                for entry in entries {
                    let path = folder.join(entry.file_name());
                    if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                        folders.extend(holds_sources(&entry.path()).then_some(path));
                    } else if path.extension().is_some_and(is_source_extension) {
                        sources.push(path);
                    }
                }
            }
            sources
        })
    }
}

fn is_source_extension(extension: &std::ffi::OsStr) -> bool {
    SOURCE_EXTENSIONS.iter().any(|known| extension == *known)
}

fn holds_sources(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_tooling = name.starts_with('.')
        || matches!(&*name, "node_modules" | "site-packages")
        || name == "target" && folder.with_file_name("Cargo.toml").exists();
    let is_system = matches!(folder.to_str(), Some("/proc" | "/sys" | "/dev"));
    !is_tooling && !is_system && !folder.join("CACHEDIR.TAG").exists()
}

/// A toolkit may be anywhere, even under the target folder.
fn is_toolkit_header(path: &Path) -> bool {
    let holds_toolkit = |folder: &Path| folder.join("crt/host_defines.h").is_file();
    path.ancestors().any(|folder| folder.ends_with("include") && holds_toolkit(folder))
}

/// Says whose a file is if its path shows that it is not the user's.
fn library_ownership(path: &str) -> Option<Ownership> {
    const PLATFORM_FOLDERS: &[&str] = &[
        "/lib/rustlib/",
        "/cuda/include/",
        "/include/cccl/",
        "/include/crt/",
        "-linux/include/",
        "/nvidia/cu",
        // AddressSanitizer stands in for `memcmp` and its like.
        "/sanitizer_common/",
        "/libsanitizer/",
    ];
    const BINDINGS: &[&str] =
        &["cuda-async", "cuda-bindings", "cuda-core", "cudarc", "cust", "cust_raw", "gpusan"];

    let is_system = ["/rustc/", "/rust/deps/", "/usr/include/", "/usr/local/cuda", "/opt/cuda"]
        .iter()
        .any(|folder| path.starts_with(folder));
    let rooted = format!("/{path}");
    let is_in = |folders: &[&str]| folders.iter().any(|folder| rooted.contains(folder));
    let is_dependency = is_in(DEPENDENCY_FOLDERS);
    let package = rooted.rsplit_once("/src/").and_then(|(package, _)| package.rsplit('/').next());
    let is_binding = package.is_some_and(|package| {
        let versioned = package.rsplit_once('-').filter(|(_, version)| version.contains('.'));
        BINDINGS.contains(&versioned.map_or(package, |(name, _)| name))
    });
    // A binding's build script may write the very functions that call the driver.
    let built_by =
        rooted.rsplit_once("/out/").and_then(|(folder, _)| folder.rsplit_once("/build/"));
    let built_by = built_by.and_then(|(_, unit)| unit.rsplit_once('-')).map(|(package, _)| package);
    if is_system
        || is_in(PLATFORM_FOLDERS)
        || built_by.is_some_and(|package| BINDINGS.contains(&package))
        || is_binding && (is_dependency || path.starts_with('/'))
    {
        return Some(Ownership::Platform);
    }
    is_dependency.then_some(Ownership::Dependency)
}

fn normalised(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if normal.file_name().is_some() => _ = normal.pop(),
            _ => normal.push(component),
        }
    }
    normal
}

pub fn read(path: &Path) -> Option<String> {
    // A line table can name anything, a pipe or a device included.
    let metadata = fs::metadata(path).ok()?;
    let bytes = (metadata.is_file() && metadata.len() <= LARGEST_SOURCE_BYTES)
        .then(|| fs::read(path).ok())??;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn workspace(built_elsewhere: bool) -> (tempfile::TempDir, Workspace) {
        let folder = tempfile::tempdir().unwrap();
        for file in
            ["src/lib.rs", "app/src/lib.rs", "app/kernels/a.cu", "sdk/include/crt/host_defines.h"]
        {
            let path = folder.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, file).unwrap();
        }
        let workspace = Workspace::new(folder.path(), built_elsewhere);
        (folder, workspace)
    }

    #[test]
    fn files_inside_the_root_are_relative() {
        let (folder, mut workspace) = workspace(false);
        let file = workspace.file(&format!("{}/app/src/..//kernels/a.cu", folder.path().display()));
        assert_eq!((&*file.name, file.ownership), ("app/kernels/a.cu", Ownership::Workspace));
        assert_eq!(file.lines(), ["app/kernels/a.cu"]);
        assert_eq!(workspace.file("kernels/a.cu").name, "app/kernels/a.cu");
    }

    #[test]
    fn sources_of_a_program_built_elsewhere_are_found_by_their_ending() {
        let (_folder, mut workspace) = workspace(true);
        assert_eq!(workspace.file("/builder/app/src/lib.rs").name, "app/src/lib.rs");
        assert_eq!(workspace.file("/builder/src/lib.rs").name, "src/lib.rs");
    }

    #[test]
    fn libraries_are_never_taken_for_the_workspace() {
        let (_folder, mut workspace) = workspace(true);
        for (path, ownership) in [
            ("/home/.cargo/registry/src/index/cudarc-0.19.10/src/lib.rs", Ownership::Platform),
            (
                "/home/.cargo/registry/src/index/candle-core-0.11.1/src/lib.rs",
                Ownership::Dependency,
            ),
            ("/rustc/0123/library/core/src/lib.rs", Ownership::Platform),
            ("/usr/local/cuda/bin/..//include/sm_20_atomic_functions.hpp", Ownership::Platform),
            ("sdk/include/crt/host_defines.h", Ownership::Platform),
            ("vendor/cudarc/src/lib.rs", Ownership::Platform),
            ("target/debug/build/cuda-bindings-0123abcd/out/shims.rs", Ownership::Platform),
            ("/build/gcc/libsanitizer/asan/asan_interceptors.cpp", Ownership::Platform),
        ] {
            assert_eq!(workspace.file(path).ownership, ownership, "{path}");
        }
    }
}
