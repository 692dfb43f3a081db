//! The architectures that code is compiled for, and the devices that run each.

use std::fmt;

/// Such as `sm_90a`. Of two that a device runs, it prefers the greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Architecture {
    /// 90 for `sm_90a`.
    pub number: u32,
    pub portability: Portability,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Portability {
    /// Its PTX runs on every later device.
    #[default]
    Later,
    /// The suffix `f`: on the later devices of its family.
    Family,
    /// The suffix `a`: on no other device.
    Exact,
}

impl Architecture {
    /// Reads `sm_90a` or `compute_90a`.
    pub fn named(name: &str) -> Option<Self> {
        let rest = name.strip_prefix("sm_").or_else(|| name.strip_prefix("compute_"))?;
        let (digits, portability) = match rest.as_bytes().last()? {
            b'a' => (&rest[..rest.len() - 1], Portability::Exact),
            b'f' => (&rest[..rest.len() - 1], Portability::Family),
            _ => (rest, Portability::Later),
        };
        Some(Self { number: digits.parse().ok()?, portability })
    }

    /// Whether PTX for it loads on a device of this compute capability.
    pub fn runs_on(self, device: u32) -> bool {
        // CUDA 13 renamed sm_101 to sm_110, and it never was of sm_100's family.
        let family = |number| if number == 101 { number } else { number / 10 };
        match self.portability {
            Portability::Later => self.number <= device,
            Portability::Family => self.number <= device && family(self.number) == family(device),
            Portability::Exact => self.number == device,
        }
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let suffix = match self.portability {
            Portability::Later => "",
            Portability::Family => "f",
            Portability::Exact => "a",
        };
        write!(f, "sm_{}{suffix}", self.number)
    }
}
