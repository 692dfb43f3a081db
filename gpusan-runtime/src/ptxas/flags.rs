//! The flags for `ptxas` that change what loads, or what a kernel needs.

/// Starts the last line of the PTX that we give out in place of a cubin.
const TRAILER: &str = "\n// gpusan: ptxas ";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AssemblyFlags {
    pub most_registers: Option<u32>,
    pub optimization: Option<u32>,
    /// Whether it is compiled apart and then linked, so that it may name what it does not define.
    pub is_relocatable: bool,
}

impl AssemblyFlags {
    /// Picks them out of a command line of `ptxas` or NVRTC.
    pub fn read(line: &str) -> Self {
        let mut flags = Self::default();
        let words = Vec::from_iter(line.split([' ', '=', ',']).filter(|word| !word.is_empty()));
        for (index, word) in words.iter().enumerate().filter(|(_, word)| word.starts_with('-')) {
            let value = words.get(index + 1).copied().unwrap_or_default();
            match word.trim_start_matches('-') {
                "maxrregcount" => flags.most_registers = value.parse().ok(),
                "O" | "opt-level" => flags.optimization = value.parse().ok(),
                level @ ("O0" | "O1" | "O2" | "O3") => flags.optimization = level[1..].parse().ok(),
                "c" | "compile-only" | "dc" | "device-c" => flags.is_relocatable = true,
                "rdc" | "relocatable-device-code" => flags.is_relocatable = value == "true",
                _ => {}
            }
        }
        flags
    }

    pub fn words(self) -> impl Iterator<Item = String> {
        let registers = self.most_registers.map(|most| format!("--maxrregcount={most}"));
        let level = self.optimization.map(|level| format!("--opt-level={level}"));
        let relocatable = self.is_relocatable.then(|| "--compile-only".to_owned());
        [registers, level, relocatable].into_iter().flatten()
    }

    /// Those that are not set here are taken from `others`.
    pub fn or(self, others: Self) -> Self {
        Self {
            most_registers: self.most_registers.or(others.most_registers),
            optimization: self.optimization.or(others.optimization),
            is_relocatable: self.is_relocatable || others.is_relocatable,
        }
    }

    /// Makes PTX that stands for a cubin carry the flags that the cubin would have been made with.
    pub fn append_to(self, ptx: &mut String) {
        if self != Self::default() {
            ptx.extend([TRAILER, &Vec::from_iter(self.words()).join(" ")]);
        }
    }

    pub fn carried_by(ptx: &str) -> Self {
        let last_line = &ptx[ptx.rfind('\n').unwrap_or(0)..];
        Self::read(last_line.strip_prefix(TRAILER).unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_compilers_spelling_is_read_and_can_be_carried() {
        let all =
            AssemblyFlags { most_registers: Some(32), optimization: Some(2), is_relocatable: true };
        for line in [
            "-O2  -maxrregcount=32 --generate-line-info --compile-only ",
            "--maxrregcount 32 -Xptxas=-v,-O,2 -rdc=true -DMODE=c",
        ] {
            assert_eq!(AssemblyFlags::read(line), all);
        }
        assert_eq!(AssemblyFlags::read("-rdc=false -I c -DO2"), AssemblyFlags::default());

        let mut ptx = ".version 8.0\n".to_owned();
        assert_eq!(AssemblyFlags::carried_by(&ptx), AssemblyFlags::default());
        all.append_to(&mut ptx);
        assert_eq!(AssemblyFlags::carried_by(&ptx), all);
    }
}
