//! The options with which NVRTC is really run.

use std::path::{Path, PathBuf};

use gpusan_ptx::Architecture;

pub struct Options {
    pub all: Vec<String>,
    /// Set if the program asked for machine code.
    pub cubin_for: Option<Architecture>,
}

/// The header folders of the toolkit or the wheels that hold this library.
pub fn toolkit_includes(library: &Path) -> Vec<PathBuf> {
    let Some(root) = library.ancestors().nth(2) else { return Vec::new() };
    let folders = [
        "include",
        "../cuda_runtime/include",
        "../cuda_nvcc/include",
        "include/cccl",
        "../cuda_cccl/include",
    ];
    // A system's own headers, as in /usr/include, are not for device code.
    let is_toolkit = |folder: &PathBuf| folder.is_dir() && !folder.join("stdio.h").exists();
    folders.into_iter().map(|folder| root.join(folder)).filter(is_toolkit).collect()
}

/// Asks for PTX with line info, whatever the program asked for.
pub fn rewrite(given: &[String], deep: bool, includes: &[PathBuf]) -> Options {
    let is_debug = |option: &String| matches!(option.trim(), "-G" | "--device-debug");
    let is_debug = deep || given.iter().any(is_debug);
    let (mut all, mut cubin_for) = (Vec::new(), None);
    for option in given {
        let is_arch = ["-arch", "--gpu-architecture", "sm_"]
            .iter()
            .any(|start| option.trim_start().starts_with(start));
        match option.trim() {
            "-lineinfo"
            | "--generate-line-info"
            | "-G"
            | "--device-debug"
            | "-dlto"
            | "--dlink-time-opt" => {}
            _ if is_arch && option.contains("sm_") => {
                cubin_for =
                    option.find("sm_").and_then(|at| Architecture::named(option[at..].trim()));
                all.push(option.replace("sm_", "compute_"));
            }
            _ => all.push(option.clone()),
        }
    }
    all.push(if is_debug { "-G" } else { "-lineinfo" }.to_owned());
    all.extend(includes.iter().map(|folder| format!("--include-path={}", folder.display())));
    Options { all, cubin_for }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(given: &str, deep: bool) -> (String, bool) {
        let given: Vec<_> = given.split(' ').map(String::from).collect();
        let options = rewrite(&given, deep, &["/cuda/include".into()]);
        (options.all.join(" "), options.cubin_for.is_some())
    }

    #[test]
    fn machine_code_becomes_ptx_and_line_info_is_asked_for_once() {
        let expected = "-arch=compute_90a -DX=sm_80 -lineinfo --include-path=/cuda/include";
        assert_eq!(rewritten("-lineinfo -arch=sm_90a -DX=sm_80", false), (expected.into(), true));
        let expected = "--gpu-architecture=compute_80 -G --include-path=/cuda/include";
        assert_eq!(
            rewritten("--gpu-architecture=compute_80 -lineinfo", true),
            (expected.into(), false)
        );
    }
}
