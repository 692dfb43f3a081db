//! Finds the source line of each line of a cubin's PTX.
//!
//! One DWARF table leads from the address of machine code to the source, and another to the PTX. So
//! a line of PTX has a place only if machine code was made from it.

use std::collections::BTreeMap;
use std::path::Path;

use gimli::{DebugLine, DebugLineOffset, DwLne, EndianSlice, LineInstruction, LineRow, Reader};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};
use rustc_hash::FxHashMap;

use super::{Elf, TEXT_SECTION};

/// NVIDIA's instructions for inlining. The first names the caller's row, and both name the callee.
const SET_CONTEXT: DwLne = DwLne(0x90);
const SET_FUNCTION: DwLne = DwLne(0x91);

#[derive(Clone, Copy)]
pub struct SourcePlace {
    /// An index of [`LineTable::files`].
    pub file: usize,
    pub line: u64,
    pub column: u64,
    /// The row of the call that it is inlined into, and where its function's name starts in `.debug_str`.
    pub inlined: Option<(usize, u64)>,
}

#[derive(Default)]
pub struct MachineLines {
    pub files: Vec<String>,
    pub rows: Vec<SourcePlace>,
    /// The row that holds from each address on.
    starts: BTreeMap<u64, Option<usize>>,
}

#[derive(Default)]
pub struct SourcePlaces<'a> {
    source: MachineLines,
    names: &'a [u8],
    /// For each section of PTX, the row of `source` for each of its lines.
    by_section: FxHashMap<String, BTreeMap<u64, usize>>,
}

/// The places of one section's lines.
pub struct SectionPlaces<'a> {
    pub source: &'a MachineLines,
    /// The contents of `.debug_str`.
    pub names: &'a [u8],
    pub rows: &'a BTreeMap<u64, usize>,
}

impl SourcePlaces<'_> {
    pub fn of(&self, section: &str) -> Option<SectionPlaces<'_>> {
        let rows = self.by_section.get(section)?;
        Some(SectionPlaces { source: &self.source, names: self.names, rows })
    }
}

pub fn source_places<'a>(file: &Elf<'a>) -> Option<SourcePlaces<'a>> {
    let source = MachineLines::read(&relocated(file, ".debug_line")?)?;
    let ptx = MachineLines::read(&relocated(file, ".nv_debug_line_sass")?)?;
    let mut by_section = FxHashMap::<_, BTreeMap<_, _>>::default();
    for (address, row) in &ptx.starts {
        let in_source = source.starts.range(..=address).next_back().and_then(|(_, row)| *row);
        if let Some((in_ptx, in_source)) = row.map(|row| ptx.rows[row]).zip(in_source) {
            let lines = by_section.entry(ptx.files[in_ptx.file].clone()).or_default();
            lines.entry(in_ptx.line).or_insert(in_source);
        }
    }
    let names = file.section_by_name(".debug_str").and_then(|it| it.data().ok());
    Some(SourcePlaces { source, names: names.unwrap_or_default(), by_section })
}

/// Each function's code starts at address 0 of its own section, so this puts the section's number on top.
fn relocated(file: &Elf, name: &str) -> Option<Vec<u8>> {
    let section = file.section_by_name(name)?;
    let mut bytes = section.data().ok()?.to_vec();
    for (offset, relocation) in section.relocations() {
        let RelocationTarget::Symbol(index) = relocation.target() else { continue };
        let symbol = file.symbol_by_index(index).ok()?;
        let code = symbol.section_index().map_or(0, |it| it.0 as u64) << 32;
        let place = bytes.get_mut(offset as usize..)?.first_chunk_mut()?;
        let address = [symbol.address(), relocation.addend() as u64, u64::from_le_bytes(*place)];
        *place = address.into_iter().fold(code, u64::wrapping_add).to_le_bytes();
    }
    Some(bytes)
}

impl MachineLines {
    /// A linked cubin has a program for each input.
    fn read(bytes: &[u8]) -> Option<Self> {
        let (mut table, mut start) = (Self::default(), 0);
        while start < bytes.len() {
            start += table.run_program(&bytes[start..])?;
        }
        Some(table)
    }

    /// Gives the program's length.
    fn run_program(&mut self, bytes: &[u8]) -> Option<usize> {
        let section = DebugLine::new(bytes, gimli::LittleEndian);
        let mut program = section.program(DebugLineOffset(0), 8, None, None).ok()?;
        let (header, first_file) = (program.header().clone(), self.files.len());
        let text = |value| match value {
            Some(gimli::AttributeValue::String(it)) => EndianSlice::to_string_lossy(&it),
            _ => "".into(),
        };
        for file in header.file_names() {
            let (folder, name) = (text(file.directory(&header)), text(Some(file.path_name())));
            self.files.push(Path::new(&*folder).join(&*name).to_string_lossy().into_owned());
        }
        // Until a link, the table for the PTX lists no file, and its rows name file 0.
        if header.file_names().is_empty() {
            self.files.push(TEXT_SECTION.into());
        }
        // Where there is inlining, the header ends with the start of this program's part of `.debug_str`.
        let before_code =
            header.raw_program_buf().offset_from(EndianSlice::new(bytes, gimli::LittleEndian));
        let names = u64::from(u32::from_le_bytes(*bytes[..before_code].last_chunk()?));

        let (mut instructions, mut row) = (header.instructions(), LineRow::new(&header));
        let (mut first_row, mut context, mut name) = (self.rows.len(), 0, 0);
        while let Some(instruction) = instructions.next_instruction(&header).ok()? {
            if let LineInstruction::UnknownExtended(kind, mut operands) = instruction {
                if kind == SET_CONTEXT {
                    context = operands.read_uleb128().ok()? as usize;
                }
                if let SET_CONTEXT | SET_FUNCTION = kind {
                    name = names.wrapping_add(operands.read_uleb128().ok()?);
                }
            }
            if !row.execute(instruction, &mut program).ok()? {
                continue;
            }
            if row.end_sequence() {
                self.starts.entry(row.address()).or_default();
                (first_row, context) = (self.rows.len(), 0);
            } else {
                // A sequence counts its rows from 1.
                let caller = context.checked_sub(1).and_then(|it| it.checked_add(first_row));
                let file = (row.file_index() as usize).saturating_sub(1).checked_add(first_file);
                self.rows.push(SourcePlace {
                    file: file.filter(|file| *file < self.files.len())?,
                    line: row.line().map_or(0, u64::from),
                    column: match row.column() {
                        gimli::ColumnType::Column(column) => column.get(),
                        gimli::ColumnType::LeftEdge => 0,
                    },
                    inlined: caller.filter(|it| *it < self.rows.len()).map(|it| (it, name)),
                });
                // The code of a function that a link dropped is in no section.
                if row.address() >> 32 != 0 {
                    self.starts.insert(row.address(), Some(self.rows.len() - 1));
                }
            }
            row.reset(&header);
        }
        Some(before_code + header.raw_program_buf().len())
    }
}
