//! An nvcc command line, and the changes that make its kernels checkable.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{env, fs, iter};

use super::words::{self, APPENDED_VARIABLE, PREPENDED_VARIABLE};

/// A flag's short and long spellings.
pub type NvccFlag = [&'static str; 2];

pub const DEVICE_DEBUG: NvccFlag = ["-G", "--device-debug"];
pub const LINE_INFO: NvccFlag = ["-lineinfo", "--generate-line-info"];
pub const OUTPUT: NvccFlag = ["-o", "--output-file"];
pub const OUTPUT_FOLDER: NvccFlag = ["-odir", "--output-directory"];
pub const COMPILE: NvccFlag = ["-c", "--compile"];
pub const RELOCATABLE_COMPILE: NvccFlag = ["-dc", "--device-c"];
pub const PTX: NvccFlag = ["-ptx", "--ptx"];
pub const FATBIN: NvccFlag = ["-fatbin", "--fatbin"];
const CUBIN: NvccFlag = ["-cubin", "--cubin"];
const OPTIX: NvccFlag = ["-optix-ir", "--optix-ir"];
const RELOCATABLE: NvccFlag = ["-rdc", "--relocatable-device-code"];
const DEVICE_LINK: NvccFlag = ["-dlink", "--device-link"];
const HOST_DEBUG: NvccFlag = ["-g", "--debug"];
const ARCH: NvccFlag = ["-arch", "--gpu-architecture"];
const CODE: NvccFlag = ["-code", "--gpu-code"];
const GENERATE: NvccFlag = ["-gencode", "--generate-code"];
const OPTIONS_FILE: NvccFlag = ["-optf", "--options-file"];
const QUESTIONS: [NvccFlag; 4] = [
    ["-V", "--version"],
    ["-h", "--help"],
    ["-arch-ls", "--list-gpu-arch"],
    ["-code-ls", "--list-gpu-code"],
];
/// What decides which kernels are made, and so has to be seen even in a file.
const DECISIVE: &[NvccFlag] = &[
    DEVICE_DEBUG,
    LINE_INFO,
    OUTPUT,
    OUTPUT_FOLDER,
    RELOCATABLE_COMPILE,
    PTX,
    CUBIN,
    OPTIX,
    RELOCATABLE,
    DEVICE_LINK,
    ARCH,
    CODE,
    GENERATE,
    OPTIONS_FILE,
];
/// Past this many, files of options are taken to name one another, which nvcc will refuse.
const MOST_OPTION_FILES: usize = 100;

#[derive(Clone, Debug)]
pub struct NvccArguments(pub Vec<OsString>);

impl NvccArguments {
    /// All that nvcc would take: from its variables, its command line and the files that they name.
    pub fn gather(given: Vec<OsString>) -> Self {
        let of =
            |name| words::of_variable(env::var_os(name).unwrap_or_default().as_encoded_bytes());
        let mut arguments = Self([of(PREPENDED_VARIABLE), given, of(APPENDED_VARIABLE)].concat());
        for _ in 0..MOST_OPTION_FILES {
            let Some((place, words)) = arguments.next_decisive_files() else { break };
            arguments.0.splice(place, words);
        }
        arguments
    }

    /// Other files stay as they are: CMake lists more objects there than a command line holds.
    fn next_decisive_files(&self) -> Option<(Range<usize>, Vec<OsString>)> {
        self.uses(OPTIONS_FILE).find_map(|(place, files)| {
            let read = files.split(',').map(|file| fs::read(file.trim_matches('"')));
            let contents = read.collect::<Result<Vec<_>, _>>().ok()?.join(&b'\n');
            let words = Self(words::of_file(&contents));
            let is_there = |&flag: &NvccFlag| words.has(flag) || words.last(flag).is_some();
            DECISIVE.iter().any(is_there).then_some((place, words.0))
        })
    }

    /// The words that are nvcc's own, with their places: not the `-lineinfo` of `-Xptxas -lineinfo`.
    fn own_words(&self) -> impl Iterator<Item = (usize, &OsString)> {
        let mut words = self.0.iter().enumerate();
        iter::from_fn(move || {
            words.next().inspect(|(_, word)| {
                if passes_next_word_on(word) {
                    words.next();
                }
            })
        })
    }

    pub fn has(&self, flag: NvccFlag) -> bool {
        self.own_words().any(|(_, word)| is(word, flag))
    }

    /// Whether nvcc is only to tell about itself.
    pub fn is_question(&self) -> bool {
        QUESTIONS.into_iter().any(|flag| self.has(flag))
    }

    pub fn asks_for_debug(&self) -> bool {
        self.has(DEVICE_DEBUG)
    }

    pub fn push(&mut self, argument: impl Into<OsString>) {
        self.0.push(argument.into());
    }

    /// Takes out a flag that has no value, and says whether it was there.
    pub fn remove(&mut self, flag: NvccFlag) -> bool {
        let places: Vec<usize> =
            self.own_words().filter(|(_, word)| is(word, flag)).map(|(at, _)| at).collect();
        places.iter().rev().for_each(|&at| drop(self.0.remove(at)));
        !places.is_empty()
    }

    /// Takes out a flag with its values.
    pub fn take(&mut self, flag: NvccFlag) -> Vec<String> {
        let (places, values): (Vec<_>, Vec<_>) =
            self.uses(flag).map(|(place, value)| (place, value.to_owned())).unzip();
        for place in places.into_iter().rev() {
            self.0.drain(place);
        }
        values
    }

    fn last(&self, flag: NvccFlag) -> Option<&str> {
        self.uses(flag).last().map(|(_, value)| value)
    }

    /// Where a flag stands, as `FLAG VALUE` or `FLAG=VALUE`, and its value there.
    fn uses(&self, flag: NvccFlag) -> impl Iterator<Item = (Range<usize>, &str)> {
        self.own_words().filter_map(move |(at, argument)| {
            match flag.iter().find_map(|spelling| argument.to_str()?.strip_prefix(spelling))? {
                "" => Some((at..at + 2, self.0.get(at + 1)?.to_str()?)),
                rest => Some((at..at + 1, rest.strip_prefix('=')?)),
            }
        })
    }

    /// The CUDA file that is compiled, if there is exactly one.
    pub fn source(&self) -> Option<&Path> {
        let paths = self.0.iter().map(Path::new);
        let mut sources = paths.filter(|path| path.extension().is_some_and(|it| it == "cu"));
        sources.next().filter(|_| sources.next().is_none())
    }

    /// The file that is written, given the extension that nvcc would choose.
    pub fn output(&self, extension: &str) -> Option<PathBuf> {
        match (self.last(OUTPUT), self.last(OUTPUT_FOLDER)) {
            (Some(_), Some(_)) | (Some("-"), _) => None,
            (Some(named), None) => Some(named.into()),
            (None, folder) => {
                let name = Path::new(self.source()?.file_name()?).with_extension(extension);
                Some(Path::new(folder.unwrap_or_default()).join(name))
            }
        }
    }

    /// Asks for the lines of kernels, and for those of the host code that calls them.
    pub fn add_lines(&mut self, kernel_flag: &str) {
        // The `cc` crate passes `-G` whenever the profile has debug info, which gpusan turns on.
        self.remove(DEVICE_DEBUG);
        self.remove(LINE_INFO);
        self.push(kernel_flag);
        if !self.has(HOST_DEBUG) {
            self.push("-Xcompiler=-g1");
        }
        // A function that ends in a CUDA call would otherwise be missing from the call's stack.
        self.push("-Xcompiler=-fno-optimize-sibling-calls");
    }

    /// Settles the choices of architecture that ask a card, or that keep only the newest PTX.
    pub fn settle_architecture(&mut self, emulated: u32) {
        if matches!(self.last(ARCH), Some("native" | "all" | "all-major")) {
            self.take(ARCH);
            self.push(format!("-arch=sm_{emulated}"));
        }
    }

    /// Embeds the PTX of every architecture that is compiled for.
    pub fn keep_ptx(&mut self) {
        // The driver loads a fatbin wherever it loads a cubin, and only a fatbin can hold PTX.
        if let Some(output) = self.output("cubin")
            && self.remove(CUBIN)
        {
            self.take(OUTPUT);
            self.take(OUTPUT_FOLDER);
            self.0.extend([FATBIN[0].into(), OUTPUT[0].into(), output.into()]);
        }
        if self.has_one_image() {
            return;
        }
        let codes: Vec<&str> = self.uses(CODE).map(|(_, code)| code).collect();
        let lacks_ptx = !codes.is_empty() && !codes.iter().any(|code| code.contains("compute_"));
        let code = self.last(ARCH).filter(|_| lacks_ptx).map(|arch| format!("-code={arch}"));
        let generated = self.generated_architectures().into_iter().map(ptx_of);
        self.0.extend(code.into_iter().chain(generated).map(OsString::from));
    }

    /// Leaves out the machine code, which takes most of a build's time, unless a link needs it.
    pub fn drop_machine_code(&mut self) {
        let is_linked = self.has(RELOCATABLE_COMPILE)
            || self.has(DEVICE_LINK)
            || self.last(RELOCATABLE) == Some("true");
        if is_linked || self.has_one_image() {
            return;
        }
        let mut architectures = self.generated_architectures();
        self.take(GENERATE);
        self.take(CODE);
        architectures.extend(self.take(ARCH).pop().map(|arch| arch.replace("sm_", "compute_")));
        self.0.extend(architectures.into_iter().map(ptx_of).map(OsString::from));
    }

    fn has_one_image(&self) -> bool {
        [CUBIN, PTX, OPTIX].into_iter().any(|flag| self.has(flag))
    }

    fn generated_architectures(&self) -> Vec<String> {
        let named = self.uses(GENERATE).filter_map(|(_, value)| {
            Some(value.split_once("arch=")?.1.split(',').next()?.trim_matches('"').to_owned())
        });
        let mut architectures: Vec<String> = named.collect();
        architectures.sort();
        architectures.dedup();
        architectures
    }
}

fn is(argument: &OsStr, flag: NvccFlag) -> bool {
    flag.iter().any(|spelling| argument == *spelling)
}

/// Such as `-Xptxas` and `--compiler-options`, whose value is another program's flag.
fn passes_next_word_on(word: &OsStr) -> bool {
    let word = word.to_string_lossy();
    let ends_so = word.ends_with("-options") || word.ends_with("-run-args");
    !word.contains('=') && (word.starts_with("-X") || word.starts_with('-') && ends_so)
}

fn ptx_of(architecture: String) -> String {
    format!("-gencode=arch={architecture},code={architecture}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(change: impl Fn(&mut NvccArguments), line: &str) -> String {
        let mut arguments = NvccArguments(line.split(' ').map(OsString::from).collect());
        change(&mut arguments);
        arguments.0.join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn every_architecture_gains_its_ptx() {
        let line = "-gencode arch=compute_75,code=sm_75 -gencode=arch=compute_90,code=sm_90";
        let added =
            "-gencode=arch=compute_75,code=compute_75 -gencode=arch=compute_90,code=compute_90";
        assert_eq!(after(NvccArguments::keep_ptx, line), format!("{line} {added}"));
        let line = "-arch=compute_80 -code=sm_80";
        assert_eq!(after(NvccArguments::keep_ptx, line), format!("{line} -code=compute_80"));
    }

    #[test]
    fn what_has_ptx_stays_as_it_is() {
        for line in ["-ptx -gencode=arch=compute_80,code=sm_80", "-c -arch=sm_80"] {
            assert_eq!(after(NvccArguments::keep_ptx, line), line);
        }
    }

    #[test]
    fn a_cubin_becomes_a_fatbin_of_the_same_name() {
        assert_eq!(
            after(NvccArguments::keep_ptx, "-cubin -odir out src/k.cu"),
            "src/k.cu -fatbin -o out/k.cubin"
        );
    }

    #[test]
    fn machine_code_goes_unless_it_is_linked() {
        assert_eq!(
            after(NvccArguments::drop_machine_code, "-c -arch sm_90a"),
            "-c -gencode=arch=compute_90a,code=compute_90a"
        );
        assert_eq!(after(NvccArguments::drop_machine_code, "-dc -arch sm_80"), "-dc -arch sm_80");
    }

    #[test]
    fn another_programs_flags_are_left_alone() {
        let line = "-Xptxas -lineinfo k.cu --nvlink-options -g -Xptxas -arch=sm_75";
        let changed = after(|it| it.add_lines("-lineinfo"), &format!("-G {line}"));
        assert!(changed.starts_with(&format!("{line} -lineinfo -Xcompiler=-g1")), "{changed}");
        assert_eq!(after(NvccArguments::drop_machine_code, line), line);
    }

    #[test]
    fn native_means_the_emulated_device() {
        let settle = |arguments: &mut NvccArguments| arguments.settle_architecture(86);
        assert_eq!(after(settle, "-arch native k.cu"), "k.cu -arch=sm_86");
    }
}
