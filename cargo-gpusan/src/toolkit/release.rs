//! Which release of CUDA a toolkit is.

use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use crate::files;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CudaRelease {
    pub major: u32,
    minor: Option<u32>,
}

impl CudaRelease {
    /// From a text that starts as "13.0.88" or "13" does.
    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.split(['.', ',']).map(|number| number.parse().ok());
        Some(Self { major: numbers.next()??, minor: numbers.next().flatten() })
    }
}

impl fmt::Display for CudaRelease {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.major)?;
        self.minor.map_or(Ok(()), |minor| write!(f, ".{minor}"))
    }
}

/// That of the CUDA runtime's header in a folder, which fixes the layouts that programs expect.
pub fn of_headers(folder: &Path) -> Option<CudaRelease> {
    let header = BufReader::new(File::open(folder.join("cuda_runtime_api.h")).ok()?);
    let version: u32 = header
        .lines()
        .map_while(Result::ok)
        .find_map(|line| line.strip_prefix("#define CUDART_VERSION")?.trim().parse().ok())?;
    Some(CudaRelease { major: version / 1000, minor: Some(version % 1000 / 10) })
}

pub fn of_nvcc(nvcc: &Path) -> Option<CudaRelease> {
    let output = Command::new(nvcc).arg("--version").stdin(Stdio::null()).output().ok()?;
    CudaRelease::parse(String::from_utf8_lossy(&output.stdout).split_once("release ")?.1)
}

pub fn of_library(library: &Path) -> Option<CudaRelease> {
    CudaRelease::parse(files::name(library).split_once(".so.")?.1)
}
