//! A kernel's parameters, from the best source that there is.

use std::sync::Arc;

use gpusan_core::names;
use gpusan_core::site::SourceFrame;
use gpusan_ptx::analysis::handling::{self, Handling};
use gpusan_ptx::instruction::Type;
use gpusan_ptx::ir::{FunctionId, Module};
use serde::{Deserialize, Serialize};

use super::{Form, LaunchType, POINTER_BYTES};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signature {
    pub parameters: Vec<DeclaredParameter>,
    pub place: Option<SourceFrame>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeclaredParameter {
    pub name: Option<String>,
    pub of: LaunchType,
    /// In the kernel's file.
    pub line: Option<u32>,
    #[serde(skip)]
    pub handling: Handling,
}

/// What a back end knows of a loaded kernel.
pub struct KernelOutline {
    /// The same allocation for as long as the kernel is loaded.
    pub name: Arc<str>,
    pub code: KernelCode,
}

pub enum KernelCode {
    Ptx(Arc<Module>, FunctionId),
    /// The size of each parameter.
    Machine(Vec<usize>),
}

impl Signature {
    /// How the note on a kernel starts; its JSON follows.
    pub(super) fn note_head(kernel: &str) -> String {
        format!("kernel {kernel} ")
    }

    /// `notes` are those of the kernel's module. One that its code belies is not believed.
    pub fn of<'a>(kernel: &KernelOutline, mut notes: impl Iterator<Item = &'a str>) -> Self {
        let plain = Self::unnamed(plain_types(&kernel.code));
        let sizes = |it: &Self| Vec::from_iter(it.parameters.iter().map(|own| own.of.size));
        let head = Self::note_head(&kernel.name);
        let noted = notes.find_map(|note| serde_json::from_str(note.strip_prefix(&head)?).ok());
        let noted = noted.filter(|noted| sizes(noted) == sizes(&plain));
        let mut best = noted.or_else(|| plain.with_mangled(&kernel.name)).unwrap_or(plain);
        if let KernelCode::Ptx(module, id) = &kernel.code {
            let each = best.parameters.iter_mut().zip(handling::of_parameters(module, *id));
            each.for_each(|(parameter, handling)| parameter.handling = handling);
        }
        best
    }

    fn unnamed(types: impl IntoIterator<Item = LaunchType>) -> Self {
        let parameters = types.into_iter().map(|of| DeclaredParameter {
            name: None,
            of,
            line: None,
            handling: Handling::Unknown,
        });
        Self { parameters: parameters.collect(), place: None }
    }

    /// A C++ name spells each type, though no struct's fields.
    fn with_mangled(&self, kernel: &str) -> Option<Self> {
        let whole = names::demangled(kernel);
        let spellings = parameter_list(whole.strip_suffix(')')?)?;
        let types = spellings.iter().zip(&self.parameters).map(|(spelling, plain)| {
            let size = plain.of.size;
            let spelt = spelt(spelling).filter(|spelt| spelt.size == size);
            spelt.unwrap_or_else(|| LaunchType { name: spelling.to_string(), ..plain.of.clone() })
        });
        (spellings.len() == self.parameters.len()).then(|| Self::unnamed(types))
    }

    /// Where the parameter is written, or else the kernel.
    pub fn place_of(&self, index: usize) -> Option<SourceFrame> {
        let place = self.place.clone()?;
        let line = self.parameters.get(index).and_then(|own| own.line).unwrap_or(place.line);
        Some(SourceFrame { line, ..place })
    }
}

impl DeclaredParameter {
    /// As in `const float *in`.
    pub fn spelling(&self) -> String {
        let gap = if self.of.name.ends_with('*') { "" } else { " " };
        format!("{}{gap}{}", self.of.name, self.name.as_deref().unwrap_or("")).trim_end().to_owned()
    }
}

fn plain_types(code: &KernelCode) -> Vec<LaunchType> {
    let opaque = |size| LaunchType::new(format!(".b8[{size}]"), size, Form::Opaque);
    let (module, kernel) = match code {
        KernelCode::Ptx(module, kernel) => (module, *kernel),
        KernelCode::Machine(sizes) => return sizes.iter().map(|&it| opaque(it as u64)).collect(),
    };
    let types = module.parameter_layout(kernel).into_iter().map(|(variable, bytes)| {
        let (element, size) = (module.variables[variable].element, bytes.end - bytes.start);
        let (letter, form) = match element {
            _ if size != u64::from(element.bytes()) => return opaque(size),
            Type::F32 | Type::F64 => ('f', Form::Float),
            // Compilers declare signed integers and pointers so too.
            Type::U8 | Type::U16 | Type::U32 | Type::U64 => {
                ('u', Form::Integer { is_signed: false })
            }
            _ => ('b', Form::Opaque),
        };
        LaunchType::new(format!(".{letter}{}", element.bits()), size, form)
    });
    types.collect()
}

/// What follows the last unmatched `(`, split at its own commas.
fn parameter_list(text: &str) -> Option<Vec<&str>> {
    let (mut depth, mut end, mut list) = (0usize, text.len(), Vec::new());
    for (at, character) in text.char_indices().rev() {
        match character {
            ')' | '>' => depth += 1,
            '(' | ',' if depth == 0 => {
                list.insert(0, text[at + 1..end].trim());
                end = at;
                if character == '(' {
                    return Some(list);
                }
            }
            '(' | '<' => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

fn spelt(spelling: &str) -> Option<LaunchType> {
    let Some(pointee) = spelling.strip_suffix('*') else {
        return LaunchType::number(spelling);
    };
    let pointee = LaunchType::number(pointee.trim_end_matches(" const"));
    Some(LaunchType::new(spelling, POINTER_BYTES, Form::Pointer(pointee.map(Box::new))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signature(name: &str, sizes: &[usize], note: &str) -> Signature {
        let kernel = KernelOutline { name: name.into(), code: KernelCode::Machine(sizes.into()) };
        Signature::of(&kernel, [note].into_iter())
    }

    #[test]
    fn a_mangled_name_gives_numbers_and_what_pointers_point_to() {
        let found = signature("_Z1tIfEvPT_PK6__half4PairIiiES0_", &[8, 8, 12, 4], "").parameters;
        let spellings = Vec::from_iter(found.iter().map(DeclaredParameter::spelling));
        assert_eq!(spellings, ["float*", "__half const*", "Pair<int, int>", "float"]);
        assert_eq!(found[1].of.pointee().map(|it| it.size), Some(2));
        assert_eq!([&found[2].of.form, &found[3].of.form], [&Form::Opaque, &Form::Float]);
    }

    #[test]
    fn a_note_counts_only_if_the_sizes_bear_it_out() {
        let note = Signature::unnamed(LaunchType::number("float"));
        let note = format!("kernel k {}", serde_json::to_string(&note).unwrap());
        assert_eq!(signature("k", &[4], &note).parameters[0].spelling(), "float");
        assert_eq!(signature("k", &[8], &note).parameters[0].spelling(), ".b8[8]");
    }
}
