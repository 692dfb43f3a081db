//! Reads kernels' parameters out of PTX that was compiled with `-G`, and writes them as comments.
//!
//! Those go at the end of the PTX that is run, and so reach the runtime however a program stores it.

use std::fmt::Write;

use gimli::{LittleEndian, SectionId, constants as dw};
use gpusan_core::site::SourceFrame;
use gpusan_ptx::ir::NOTE_PREFIX;
use rustc_hash::{FxHashMap, FxHashSet};

use super::dwarf::{DebugEntry, DebugUnit, SectionBytes, number};
use super::signature::{DeclaredParameter, Signature};

/// A line for each kernel whose parameters can be read.
pub fn signature_notes(debug_ptx: &str) -> String {
    let mut notes = String::new();
    for (kernel, signature) in signatures(debug_ptx).unwrap_or_default() {
        let json = serde_json::to_string(&signature).unwrap_or_default();
        _ = write!(notes, "\n{NOTE_PREFIX}{}", Signature::note_head(&kernel));
        // `ptxas` takes only ASCII, even in comments.
        for unit in json.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ ..0x7f) => notes.push(byte.into()),
                _ => _ = write!(notes, "\\u{unit:04x}"),
            }
        }
    }
    notes + "\n"
}

fn signatures(ptx: &str) -> Option<Vec<(String, Signature)>> {
    let (mut kernels, mut files) = (FxHashSet::default(), FxHashMap::default());
    for line in ptx.lines() {
        if let Some((_, rest)) = line.split_once(".entry ") {
            kernels.extend(rest.split('(').next().map(str::trim));
        } else if let Some(rest) = line.trim_start().strip_prefix(".file") {
            let mut parts = rest.split('"');
            files.insert(parts.next()?.trim().parse::<u64>().ok()?, parts.next()?);
        }
    }
    let [info, abbreviations, strings] =
        [".debug_info", ".debug_abbrev", ".debug_str"].map(|name| section(ptx, name));
    let dwarf = gimli::Dwarf::load(|id| {
        let bytes = match id {
            SectionId::DebugInfo => info.as_deref(),
            SectionId::DebugAbbrev => abbreviations.as_deref(),
            SectionId::DebugStr => strings.as_deref(),
            // A unit cannot be read without a line table, which only `ptxas` makes.
            SectionId::DebugLine => Some(EMPTY_LINE_TABLE),
            _ => None,
        };
        gimli::Result::Ok(SectionBytes::new(bytes.unwrap_or_default(), LittleEndian))
    });
    let (dwarf, mut found) = (dwarf.ok()?, Vec::new());
    let mut headers = dwarf.units();
    while let Some(header) = headers.next().ok()? {
        let unit = dwarf.unit(header).ok()?;
        let (mut entries, unit) = (unit.entries(), DebugUnit(unit.unit_ref(&dwarf)));
        while let Some(entry) = entries.next_dfs().ok()? {
            let name = unit.text(entry, dw::DW_AT_MIPS_linkage_name);
            let name = name.or_else(|| unit.text(entry, dw::DW_AT_linkage_name));
            if let Some(name) = name.filter(|name| kernels.contains(&**name)) {
                found.extend(Some(name).zip(signature(unit, entry, &files)));
            }
        }
    }
    Some(found)
}

/// Its length, DWARF 2, the header's length, five fields, and no folders or files.
const EMPTY_LINE_TABLE: &[u8] = &[13, 0, 0, 0, 2, 0, 7, 0, 0, 0, 1, 1, 0, 1, 1, 0, 0];

fn signature<'a>(
    unit: DebugUnit<'a, '_>,
    kernel: &DebugEntry<'a>,
    files: &FxHashMap<u64, &str>,
) -> Option<Signature> {
    let place = |entry: &DebugEntry| {
        let file = gpusan_ptx::unescape(files.get(&number(entry, dw::DW_AT_decl_file)?)?);
        let line = number(entry, dw::DW_AT_decl_line)?.try_into().ok()?;
        Some(SourceFrame { file, line, column: 0, function: None })
    };
    let parameter = |entry| {
        let name = unit.text(entry, dw::DW_AT_name);
        Some(DeclaredParameter {
            name,
            of: unit.type_of(entry)?,
            line: place(entry).map(|at| at.line),
            handling: Default::default(),
        })
    };
    let parameters = unit.children(kernel, dw::DW_TAG_formal_parameter);
    let parameters = parameters.iter().map(parameter).collect::<Option<_>>()?;
    Some(Signature { parameters, place: place(kernel) })
}

/// The bytes of a section. An address, which is written as a label, becomes zero.
fn section(ptx: &str, name: &str) -> Option<Vec<u8>> {
    let is_head = |line: &&str| line.split_whitespace().take(2).eq([".section", name]);
    let mut lines = ptx.lines().skip_while(|line| !is_head(line));
    let mut bytes = lines.next().map(|_| Vec::new())?;
    for line in lines.map(str::trim).take_while(|line| *line != "}") {
        let Some((bits, values)) =
            line.strip_prefix(".b").and_then(|it| it.split_once([' ', '\t']))
        else {
            continue;
        };
        let width = bits.parse::<usize>().ok()? / 8;
        for value in values.split("//").next()?.split(',') {
            let value = value.trim().parse::<i128>().unwrap_or(0);
            bytes.extend(value.to_le_bytes().get(..width)?);
        }
    }
    Some(bytes)
}
