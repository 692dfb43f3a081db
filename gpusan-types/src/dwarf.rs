//! Reads a type out of debug info, rustc's or NVIDIA's.

use gimli::{AttributeValue, DwAt, EndianSlice, LittleEndian, Operation, constants as dw};

use super::{Form, LaunchType, Member, POINTER_BYTES};

pub type SectionBytes<'a> = EndianSlice<'a, LittleEndian>;
pub type DebugEntry<'a> = gimli::DebuggingInformationEntry<SectionBytes<'a>>;

/// How many entries one type may take, which also ends any cycle.
const MOST_ENTRIES: u32 = 2000;
const MOST_NESTED: u32 = 48;

#[derive(Clone, Copy)]
pub struct DebugUnit<'a, 'b>(pub gimli::UnitRef<'b, SectionBytes<'a>>);

/// What is left of the limits.
struct Allowance {
    entries: u32,
    depth: u32,
}

impl<'a> DebugUnit<'a, '_> {
    pub fn text(self, entry: &DebugEntry<'a>, attribute: DwAt) -> Option<String> {
        Some(self.0.attr_string(entry.attr_value(attribute)?).ok()?.to_string_lossy().into_owned())
    }

    pub fn children(self, parent: &DebugEntry<'a>, tag: gimli::DwTag) -> Vec<DebugEntry<'a>> {
        let read = || {
            let mut tree = self.0.entries_tree(Some(parent.offset()))?;
            let (mut children, mut found) = (tree.root()?.children(), Vec::new());
            while let Some(child) = children.next()? {
                found.extend((child.entry().tag() == tag).then(|| child.entry().clone()));
            }
            gimli::Result::Ok(found)
        };
        read().unwrap_or_default()
    }

    /// The type of a parameter.
    pub fn type_of(self, entry: &DebugEntry<'a>) -> Option<LaunchType> {
        self.referred(entry, true, &mut Allowance { entries: MOST_ENTRIES, depth: MOST_NESTED })
    }

    fn referred(
        self,
        from: &DebugEntry<'a>,
        follows_pointers: bool,
        left: &mut Allowance,
    ) -> Option<LaunchType> {
        let entry = match from.attr_value(dw::DW_AT_type) {
            Some(AttributeValue::UnitRef(offset)) => self.0.entry(offset).ok()?,
            Some(_) => return None,
            None => return Some(LaunchType::new("void", 0, Form::Opaque)),
        };
        (left.entries, left.depth) = (left.entries.checked_sub(1)?, left.depth.checked_sub(1)?);
        let found = self.read(&entry, follows_pointers, left);
        left.depth += 1;
        found
    }

    fn read(
        self,
        entry: &DebugEntry<'a>,
        follows_pointers: bool,
        left: &mut Allowance,
    ) -> Option<LaunchType> {
        let name = self.text(entry, dw::DW_AT_name).unwrap_or_default();
        let size = number(entry, dw::DW_AT_byte_size).unwrap_or(0);
        if let Some(known) = LaunchType::number(&name).filter(|known| known.size == size) {
            return Some(known);
        }
        let form = match entry.tag() {
            dw::DW_TAG_typedef => {
                let named = self.referred(entry, follows_pointers, left)?;
                return Some(LaunchType { name, ..named });
            }
            dw::DW_TAG_const_type | dw::DW_TAG_volatile_type | dw::DW_TAG_restrict_type => {
                let mut plain = self.referred(entry, follows_pointers, left)?;
                if entry.tag() == dw::DW_TAG_const_type && !plain.name.ends_with('*') {
                    plain.name.insert_str(0, "const ");
                }
                return Some(plain);
            }
            dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type => {
                let pointee = follows_pointers.then(|| self.referred(entry, false, left)).flatten();
                let name = match &pointee {
                    _ if !name.is_empty() => name,
                    Some(pointee) => format!("{} *", pointee.name).replace("* *", "**"),
                    None => "void *".to_owned(),
                };
                let form = Form::Pointer(pointee.map(Box::new));
                return Some(LaunchType::new(name, POINTER_BYTES, form));
            }
            dw::DW_TAG_array_type => {
                let element = self.referred(entry, false, left)?;
                let ranges = self.children(entry, dw::DW_TAG_subrange_type);
                let mut counts = ranges.iter().map(|range| number(range, dw::DW_AT_count));
                let count = counts.try_fold(1u64, |all, count| all.checked_mul(count?))?;
                let name = format!("{}[{count}]", element.name);
                let size = element.size.checked_mul(count)?;
                return Some(LaunchType::new(name, size, Form::Array(Box::new(element))));
            }
            dw::DW_TAG_base_type => match entry.attr_value(dw::DW_AT_encoding)? {
                AttributeValue::Encoding(dw::DW_ATE_float) => Form::Float,
                AttributeValue::Encoding(encoding) => {
                    Form::Integer { is_signed: encoding == dw::DW_ATE_signed }
                }
                _ => Form::Opaque,
            },
            dw::DW_TAG_enumeration_type => Form::Integer { is_signed: false },
            dw::DW_TAG_structure_type | dw::DW_TAG_class_type => {
                self.struct_form(entry, &name, left).unwrap_or(Form::Opaque)
            }
            _ => Form::Opaque,
        };
        Some(LaunchType::new(name, size, form))
    }

    fn struct_form(self, entry: &DebugEntry<'a>, name: &str, left: &mut Allowance) -> Option<Form> {
        if super::rust::pointee_name(name).is_some() {
            let generic = self.children(entry, dw::DW_TAG_template_type_parameter).pop();
            return Some(Form::Pointer(self.referred(&generic?, false, left).map(Box::new)));
        }
        let is_enum = !self.children(entry, dw::DW_TAG_variant_part).is_empty();
        if is_enum || entry.has_attr(dw::DW_AT_declaration) {
            return None;
        }
        let mut members = Vec::new();
        for tag in [dw::DW_TAG_inheritance, dw::DW_TAG_member] {
            let own = self.children(entry, tag).into_iter();
            for member in own.filter(|member| !member.has_attr(dw::DW_AT_declaration)) {
                let mut of = self.referred(&member, false, left)?;
                if member.has_attr(dw::DW_AT_bit_size) {
                    of.form = Form::Opaque;
                }
                let name = self.text(&member, dw::DW_AT_name).unwrap_or_default();
                members.push(Member { name, offset: self.offset_of(&member)?, of });
            }
        }
        let size = number(entry, dw::DW_AT_byte_size)?;
        Some(match vector_element(&members, size) {
            Some(element) => Form::Array(Box::new(element.clone())),
            None => Form::Struct(members),
        })
    }

    fn offset_of(self, member: &DebugEntry<'a>) -> Option<u64> {
        let place = member.attr_value(dw::DW_AT_data_member_location)?;
        place.udata_value().or_else(|| {
            match place.exprloc_value()?.operations(self.0.encoding()).next().ok()?? {
                Operation::PlusConstant { value } => Some(value),
                _ => None,
            }
        })
    }
}

pub fn number(entry: &DebugEntry, attribute: DwAt) -> Option<u64> {
    entry.attr_value_raw(attribute)?.udata_value()
}

/// For a struct like `float4`, whose numbers are called `x` to `w` and fill it.
fn vector_element(members: &[Member], size: u64) -> Option<&LaunchType> {
    let element = Some(&members.first()?.of).filter(|element| element.is_number())?;
    let is_lane = |(member, name): (&Member, &str)| member.name == name && member.of == *element;
    let lanes = members.iter().zip(["x", "y", "z", "w"]).filter(|&pair| is_lane(pair)).count();
    (lanes == members.len() && element.size * lanes as u64 == size).then_some(element)
}
