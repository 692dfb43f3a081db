//! Where the numbers in a type lie.

use std::ops::Range;

use gpusan_core::mismatch::PlacedField;
use gpusan_core::policy::padding::ElementLayout;
use gpusan_core::ranges::RangeSet;

use super::{Form, LaunchType};

/// Past this many fields, an array of structs counts as opaque.
const MOST_FIELDS: u64 = 256;
/// The names that programs give to fields which hold nothing, with any underscores and digits.
const FILLERS: [&str; 4] = ["pad", "padding", "reserved", "unused"];

/// A number, an array of numbers, or something opaque.
pub(super) struct FlatField<'a> {
    pub path: String,
    pub bytes: Range<u64>,
    pub of: &'a LaunchType,
}

impl FlatField<'_> {
    pub fn placed(&self) -> PlacedField {
        let (path, type_name) = (self.path.clone(), self.of.name.clone());
        PlacedField { path, type_name, offset: self.bytes.start }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.bytes.start < other.bytes.end && other.bytes.start < self.bytes.end
    }

    pub fn is_filler(&self) -> bool {
        let name = self.path.rsplit('.').next().unwrap_or_default().to_lowercase();
        let name = name.trim_matches(|it: char| it == '_' || it.is_ascii_digit());
        FILLERS.contains(&name)
    }
}

impl LaunchType {
    pub(super) fn flat_fields(&self) -> Vec<FlatField<'_>> {
        let mut fields = Vec::new();
        self.flatten(String::new(), 0, &mut fields);
        fields
    }

    fn flatten<'a>(&'a self, path: String, offset: u64, fields: &mut Vec<FlatField<'a>>) {
        let room = MOST_FIELDS.saturating_sub(fields.len() as u64);
        match &self.form {
            _ if self.size == 0 => {}
            Form::Struct(members) => members.iter().for_each(|member| {
                let path = format!("{path}.{}", member.name).trim_matches('.').to_owned();
                member.of.flatten(path, offset.saturating_add(member.offset), fields);
            }),
            Form::Array(element)
                if matches!(element.innermost().form, Form::Struct(_))
                    && (1..=room).contains(&self.size.checked_div(element.size).unwrap_or(0)) =>
            {
                for index in 0..self.size / element.size {
                    let offset = offset.saturating_add(index * element.size);
                    element.flatten(format!("{path}[{index}]"), offset, fields);
                }
            }
            _ => {
                let bytes = offset..offset.saturating_add(self.size);
                fields.push(FlatField { path, bytes, of: self });
            }
        }
    }

    /// `None` if any part is opaque. A field that is named as padding counts as that.
    pub fn layout(&self) -> Option<ElementLayout> {
        let mut padding = RangeSet::default();
        if !self.innermost().is_number() {
            let fields = self.flat_fields();
            fields.iter().all(|field| field.of.innermost().is_number()).then_some(())?;
            let used = fields.iter().filter(|it| !it.is_filler()).map(|it| it.bytes.clone());
            padding = RangeSet::from_iter(Some(0..self.size)).difference(&used.collect());
        }
        (self.size > 0).then_some(ElementLayout { size: self.size, padding })
    }
}
