//! A Rust type, from its name or from the program's debug info.

use std::fs::File;
use std::path::PathBuf;

use gimli::{LittleEndian, constants as dw};
use gpusan_core::launch::RustType;
use object::{Object, ObjectSection};

use super::dwarf::{DebugUnit, SectionBytes};
use super::{Form, LaunchType, POINTER_BYTES};

/// Gives the loaded file that holds the code at an address, and the address within that file.
pub type LocateFields = fn(usize) -> Option<(PathBuf, u64)>;

pub fn resolve(given: RustType, locate: LocateFields) -> LaunchType {
    let (name, size) = (without_paths(given.name), given.size as u64);
    let is_its = |found: &LaunchType| found.size == size;
    let found =
        named(&name).filter(is_its).or_else(|| described(locate(given.witness)?).filter(is_its));
    let unknown = if pointee_name(&name).is_some() { Form::Pointer(None) } else { Form::Opaque };
    LaunchType::new(name, size, found.map_or(unknown, |found| found.form))
}

/// `&CudaView<f32>` for `&cudarc::driver::CudaView<'_, f32>`.
pub fn without_paths(name: &str) -> String {
    let is_in_name = |character: char| character.is_alphanumeric() || "_{}".contains(character);
    let mut short = String::new();
    for part in name.split("::") {
        short.truncate(short.trim_end_matches(is_in_name).len());
        short += part;
    }
    short.replace("'_, ", "")
}

/// For a raw pointer, or one of cust's.
pub(super) fn pointee_name(name: &str) -> Option<&str> {
    let after = |starts: [&str; 2]| starts.into_iter().find_map(|start| name.strip_prefix(start));
    let wrapped = || after(["DevicePointer<", "UnifiedPointer<"])?.strip_suffix('>');
    after(["*mut ", "*const "]).or_else(wrapped)
}

/// For numbers, and arrays of and pointers to them.
fn named(name: &str) -> Option<LaunchType> {
    if let Some(pointee) = pointee_name(name) {
        let form = Form::Pointer(Some(Box::new(named(pointee)?)));
        return Some(LaunchType::new(name, POINTER_BYTES, form));
    }
    let Some(array) = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) else {
        return LaunchType::number(name);
    };
    let (element, count) = array.rsplit_once("; ")?;
    let element = named(element)?;
    let size = element.size.checked_mul(count.parse().ok()?)?;
    Some(LaunchType::new(name, size, Form::Array(Box::new(element))))
}

/// The generic argument of the function at this address, if its crate has full debug info.
fn described((path, address): (PathBuf, u64)) -> Option<LaunchType> {
    // SAFETY: the loader has the same file mapped, so the program already relies on its not changing.
    let bytes = unsafe { memmap2::Mmap::map(&File::open(path).ok()?) }.ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    let dwarf = gimli::Dwarf::load(|id| {
        let section = file.section_by_name(id.name()).and_then(|section| section.data().ok());
        gimli::Result::Ok(SectionBytes::new(section.unwrap_or_default(), LittleEndian))
    });
    let dwarf = dwarf.ok()?;
    let unit = dwarf.unit(dwarf.unit_header(unit_holding(&dwarf, address)?).ok()?).ok()?;
    let (mut entries, unit) = (unit.entries(), DebugUnit(unit.unit_ref(&dwarf)));
    while let Some(entry) = entries.next_dfs().ok()? {
        let start =
            entry.attr_value(dw::DW_AT_low_pc).and_then(|it| unit.0.attr_address(it).ok()?);
        if entry.tag() == dw::DW_TAG_subprogram && start == Some(address) {
            return unit.type_of(unit.children(entry, dw::DW_TAG_template_type_parameter).first()?);
        }
    }
    None
}

fn unit_holding(
    dwarf: &gimli::Dwarf<SectionBytes>,
    address: u64,
) -> Option<gimli::DebugInfoOffset> {
    let mut headers = dwarf.debug_aranges.headers();
    while let Some(header) = headers.next().ok()? {
        let mut entries = header.entries();
        while let Ok(Some(entry)) = entries.next() {
            if (entry.range().begin..entry.range().end).contains(&address) {
                return Some(header.debug_info_offset());
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_paths_and_give_simple_types() {
        let name = "&mut cudarc::driver::CudaViewMut<'_, [app::run::{{closure}}::Cell; 2]>";
        assert_eq!(without_paths(name), "&mut CudaViewMut<[Cell; 2]>");
        let name = "cust::memory::DevicePointer<[half::binary16::f16; 3]>";
        let pointer = resolve(RustType { name, size: 8, witness: 0 }, |_| None);
        let pointee = pointer.pointee().unwrap();
        assert_eq!((pointee.size, &pointee.innermost().form), (6, &Form::Float));
        assert_eq!(
            resolve(RustType { name: "app::f32", size: 8, witness: 0 }, |_| None).form,
            Form::Opaque
        );
    }
}
