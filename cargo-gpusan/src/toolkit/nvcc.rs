//! Stands in front of nvcc, so that the kernels of build scripts get line info and keep their PTX.
//!
//! Build scripts find nvcc on `PATH`, in `NVCC` or under the toolkit's root. So they are shown a
//! root made of links to the real one, in which `bin/nvcc` is this program.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use gpusan_core::protocol::Settings;
use gpusan_report::text::stable_hash;
use serde::{Deserialize, Serialize};

use super::{ROOT_VARIABLES, Toolkit, root_of};
use crate::error::{Doing, Error, Exit, Result};
use crate::files;
use crate::process::Environment;

pub const NAME: &str = "nvcc";
const WRAPPER_VARIABLE: &str = "__GPUSAN_NVCC";
const APPENDED_VARIABLE: &str = "NVCC_APPEND_FLAGS";

#[derive(Debug, Serialize, Deserialize)]
struct Wrapper {
    real: PathBuf,
    deep: bool,
    /// What `-arch=native` means where there is no card to ask.
    emulated_arch: Option<u32>,
    /// The user's own value of [`APPENDED_VARIABLE`].
    appended: String,
}

/// Makes the root of links under `parent`, and points a build's environment to it.
pub fn interpose(
    toolkit: &Toolkit,
    settings: &Settings,
    parent: &Path,
    environment: &mut Environment,
) -> Result<()> {
    let emulated_arch = settings.driver.is_none().then_some(settings.arch);
    if let Some(arch) = emulated_arch {
        environment.set_default("CUDA_COMPUTE_CAP", arch.to_string());
    }
    let Some((real, root)) = toolkit.nvcc.as_ref().and_then(|nvcc| Some((nvcc, root_of(nvcc)?)))
    else {
        return Ok(());
    };
    let key = stable_hash([real.as_os_str().as_encoded_bytes()]);
    let mirror = parent.join(format!("toolkit-{key:016x}"));
    files::link(&files::this_program()?, &mirror.join("bin").join(NAME))?;
    environment.prepend("PATH", mirror.join("bin"));
    if environment.get("NVCC").is_some() {
        environment.set("NVCC", mirror.join("bin").join(NAME));
    }
    // A toolkit that is spread over the system has no root of its own.
    if root != Path::new("/usr") {
        link_toolkit(&root, &mirror)?;
        for variable in ROOT_VARIABLES {
            environment.set(variable, &mirror);
        }
        environment.set_default("CUDA_LIBRARY_PATH", &mirror);
        environment.append("LIBRARY_PATH", mirror.join("lib64"));
    }

    let appended = env::var(APPENDED_VARIABLE).unwrap_or_default();
    let wrapper = Wrapper { real: real.clone(), deep: settings.deep, emulated_arch, appended };
    // This reaches an nvcc that is called by its real path.
    environment.set(APPENDED_VARIABLE, format!("{} {}", wrapper.appended, wrapper.line_flag()));
    environment.set_json(WRAPPER_VARIABLE, &wrapper)
}

fn link_toolkit(root: &Path, mirror: &Path) -> Result<()> {
    let link_all = |from: &Path, to: &Path, except: &[&str]| {
        let entries = files::entries(from);
        let mut wanted = entries.iter().filter(|entry| !except.contains(&files::name(entry)));
        wanted.try_for_each(|entry| files::link(entry, &to.join(files::name(entry))))
    };
    link_all(root, mirror, &["bin", "lib", "lib64"])?;
    link_all(&root.join("bin"), &mirror.join("bin"), &[NAME])?;

    let libraries = ["lib64", "lib"].map(|folder| root.join(folder));
    let Some(libraries) = libraries.iter().find(|folder| folder.is_dir()) else { return Ok(()) };
    link_all(libraries, &mirror.join("lib64"), &[])?;
    // NVIDIA's wheels lack the names without a version, which the linker needs.
    for library in files::entries(libraries) {
        let plain = files::name(&library).split_once(".so.").map(|(stem, _)| format!("{stem}.so"));
        if let Some(plain) = plain.filter(|plain| !mirror.join("lib64").join(plain).exists()) {
            files::link(&library, &mirror.join("lib64").join(plain))?;
        }
    }
    files::link(Path::new("lib64"), &mirror.join("lib"))
}

/// What the program does when it is called as `nvcc`.
pub fn wrap(arguments: Vec<OsString>) -> Result<Exit> {
    let wrapper = env::var(WRAPPER_VARIABLE).ok().and_then(|json| serde_json::from_str(&json).ok());
    let wrapper = wrapper.or_else(|| {
        let real = Toolkit::find().nvcc?;
        Some(Wrapper { real, deep: false, emulated_arch: None, appended: String::new() })
    });
    let wrapper: Wrapper = wrapper.ok_or(Error::Usage("the real nvcc was not found".into()))?;
    let mut nvcc = Command::new(&wrapper.real);
    nvcc.args(wrapper.rewrite(arguments)).env(APPENDED_VARIABLE, &wrapper.appended);
    Err(nvcc.exec()).doing("run", &wrapper.real)
}

impl Wrapper {
    fn line_flag(&self) -> &'static str {
        if self.deep { "-G" } else { "-lineinfo" }
    }

    fn rewrite(&self, mut arguments: Vec<OsString>) -> Vec<OsString> {
        let is_any =
            |argument: &OsString, flags: &[&str]| flags.iter().any(|flag| argument == flag);
        // The `cc` crate passes `-G` whenever the profile has debug info, which gpusan turns on.
        let line_flags = ["-G", "--device-debug", "-lineinfo", "--generate-line-info"];
        arguments.retain(|argument| !is_any(argument, &line_flags));

        let names_output = !values(&arguments, ["-o", "--output-file"]).is_empty();
        for argument in &mut arguments {
            // The driver loads a fatbin wherever it loads a cubin, and only a fatbin can hold PTX.
            if names_output && is_any(argument, &["-cubin", "--cubin"]) {
                *argument = "-fatbin".into();
            }
        }
        if let Some(arch) = self.emulated_arch
            && values(&arguments, ARCH_FLAGS) == ["native"]
        {
            for argument in &mut arguments {
                if is_any(argument, &["native", "-arch=native", "--gpu-architecture=native"]) {
                    *argument =
                        argument.to_string_lossy().replace("native", &format!("sm_{arch}")).into();
                }
            }
        }

        let single_output = ["-cubin", "--cubin", "-ptx", "--ptx", "-optix-ir", "--optix-ir"];
        if !arguments.iter().any(|argument| is_any(argument, &single_output)) {
            arguments.extend(missing_ptx(&arguments).map(OsString::from));
        }
        arguments.push(self.line_flag().into());
        arguments
    }
}

const ARCH_FLAGS: [&str; 2] = ["-arch", "--gpu-architecture"];

/// The flag that embeds PTX, if the arguments ask for machine code alone.
fn missing_ptx(arguments: &[OsString]) -> Option<String> {
    let generated = values(arguments, ["-gencode", "--generate-code"]);
    let codes = values(arguments, ["-code", "--gpu-code"]);
    let generated_codes = generated.iter().filter_map(|value| Some(value.split_once("code=")?.1));
    if generated_codes.chain(codes.iter().copied()).any(|code| code.contains("compute_")) {
        return None;
    }
    if !codes.is_empty() {
        return Some(format!("-code={}", values(arguments, ARCH_FLAGS).last()?));
    }
    let arch = generated.first()?.split_once("arch=")?.1.split(',').next()?;
    Some(format!("-gencode=arch={arch},code={arch}"))
}

/// The values of a flag, written as `FLAG VALUE` or `FLAG=VALUE`.
fn values<'a>(arguments: &'a [OsString], spellings: [&str; 2]) -> Vec<&'a str> {
    let value = |(at, argument): (usize, &'a OsString)| {
        let rest = spellings.iter().find_map(|flag| argument.to_str()?.strip_prefix(flag))?;
        if rest.is_empty() { arguments.get(at + 1)?.to_str() } else { rest.strip_prefix('=') }
    };
    arguments.iter().enumerate().filter_map(value).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(arguments: &str) -> String {
        let wrapper = Wrapper {
            real: NAME.into(),
            deep: false,
            emulated_arch: Some(86),
            appended: "".into(),
        };
        let arguments = wrapper.rewrite(arguments.split(' ').map(OsString::from).collect());
        arguments.join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn machine_code_gains_its_ptx() {
        assert_eq!(
            rewritten("-G -c -gencode arch=compute_80,code=sm_80"),
            "-c -gencode arch=compute_80,code=sm_80 -gencode=arch=compute_80,code=compute_80 -lineinfo"
        );
        assert_eq!(
            rewritten("-arch=compute_80 -code=sm_80"),
            "-arch=compute_80 -code=sm_80 -code=compute_80 -lineinfo"
        );
        assert_eq!(rewritten("-cubin -arch native -o k"), "-fatbin -arch sm_86 -o k -lineinfo");
    }

    #[test]
    fn what_has_ptx_gains_only_lines() {
        for arguments in [
            "-ptx -gencode=arch=compute_80,code=sm_80",
            "-c -arch=sm_80",
            "-c -gencode=arch=compute_80,code=[sm_80,compute_80]",
        ] {
            assert_eq!(rewritten(arguments), format!("{arguments} -lineinfo"));
        }
    }
}
