//! Triton gives the driver machine code alone, but keeps the PTX beside it in its cache.

use std::env;
use std::path::{Path, PathBuf};

use twox_hash::XxHash3_128;

fn cache() -> Option<PathBuf> {
    let home = || env::var_os("TRITON_HOME").or_else(|| env::var_os("HOME"));
    let usual = || home().map(|home| Path::new(&home).join(".triton/cache"));
    env::var_os("TRITON_CACHE_DIR").map(PathBuf::from).or_else(usual)
}

/// The PTX that Triton made the cubin with this hash from.
pub fn ptx_of(kernel: &str, cubin: u128) -> Option<Vec<u8>> {
    find(&cache()?, kernel, cubin)
}

fn find(cache: &Path, kernel: &str, cubin: u128) -> Option<Vec<u8>> {
    cache.read_dir().ok()?.flatten().find_map(|entry| {
        let read = |suffix| std::fs::read(entry.path().join(format!("{kernel}.{suffix}"))).ok();
        (XxHash3_128::oneshot(&read("cubin")?) == cubin).then(|| read("ptx"))?
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_entry_with_the_same_machine_code_is_taken() {
        let cache = tempfile::tempdir().unwrap();
        for variant in ["a", "b", "c"] {
            let folder = cache.path().join(variant);
            std::fs::create_dir(&folder).unwrap();
            std::fs::write(folder.join("add.cubin"), variant).unwrap();
            std::fs::write(folder.join("add.ptx"), format!("ptx {variant}")).unwrap();
        }
        let find = |cubin: &[u8]| find(cache.path(), "add", XxHash3_128::oneshot(cubin));
        assert_eq!(find(b"b").as_deref(), Some(&b"ptx b"[..]));
        assert_eq!(find(b"d"), None);
    }
}
