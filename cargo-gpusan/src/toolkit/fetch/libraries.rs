//! Adds the headers of NVIDIA's libraries to a fetched toolkit.

use std::path::Path;

use super::{install_wheels, move_entries};
use crate::error::{Doing, Result};
use crate::library::Major;
use crate::{files, shell};

const WHEELS: &str = include_str!("libraries.txt");

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum CudaLibrary {
    /// With cuBLASLt
    Cublas,
    Cufft,
    /// Its headers include those of cuBLAS and cuSPARSE
    Cusolver,
    Cusparse,
}

impl CudaLibrary {
    /// Its name in NVIDIA's packages, and one of its headers.
    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Cublas => ("cublas", "cublas_v2.h"),
            Self::Cufft => ("cufft", "cufft.h"),
            Self::Cusolver => ("cusolver", "cusolverDn.h"),
            Self::Cusparse => ("cusparse", "cusparse.h"),
        }
    }

    /// A line of a requirements file.
    fn wheel(self, major: Major) -> &'static str {
        let suffix = if major == Major::Twelve { "-cu12" } else { "" };
        let start = format!("nvidia-{}{suffix}==", self.names().0);
        WHEELS.lines().find(|line| line.starts_with(&start)).expect("each library is listed")
    }

    /// Keeps nothing else of the wheel, whose code takes hundreds of megabytes and never runs on the CPU.
    pub fn add_headers(self, major: Major, root: &Path) -> Result<()> {
        if let Self::Cusolver = self {
            [Self::Cublas, Self::Cusparse].iter().try_for_each(|it| it.add_headers(major, root))?;
        }
        let (name, header) = self.names();
        if root.join("include").join(header).is_file() {
            return Ok(());
        }
        shell::status("Fetching", &format!("the headers of {name} into {}", root.display()));
        let folder = tempfile::tempdir_in(root).doing("write", root)?;
        install_wheels(self.wheel(major), folder.path())?;
        let wheels = files::entries(&folder.path().join("nvidia"));
        wheels.iter().try_for_each(|wheel| move_entries(wheel, root, &["include"]))
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    #[test]
    fn each_wheel_is_pinned_for_both_processors() {
        for library in CudaLibrary::value_variants() {
            for major in Major::value_variants() {
                assert_eq!(library.wheel(*major).matches(" --hash=sha256:").count(), 2);
            }
        }
    }
}
