//! Makes a cubin's text into PTX again.

use std::iter::successors;

use super::lines::{SectionPlaces, SourcePlace};
use crate::model::kernel::TILE_MARK;

/// Every driver of CUDA 13 loads this version, and it loads the machine code of any later compiler.
const NEWEST_VERSION: (u32, u32) = (9, 0);
/// cuTile's own source follows this.
const END: &str = ".nv_intermediate_source_section";
const TILE_LANGUAGE: &str = ".language 7";
const NAMES_LABEL: &str = "$L__gpusan_names";

/// Each line keeps its number.
pub fn restore(section: &[u8], places: Option<SectionPlaces>) -> String {
    let text = String::from_utf8_lossy(section);
    let mut lines =
        Vec::from_iter(text.split('\0').take_while(|it| !it.contains(END)).map(String::from));
    // A tile kernel that was linked with a library has lost the variable by which it is known.
    let lacks_mark = lines.iter().any(|line| line == TILE_LANGUAGE) && !text.contains(TILE_MARK);
    let mut is_in_section = false;
    for line in &mut lines {
        // Only the outlines of the debugging sections are left.
        if is_in_section || line.starts_with(".section") {
            is_in_section = !std::mem::take(line).contains('}');
        } else if line.starts_with(".language") {
            // It only informs debuggers, and is later than that version.
            line.clear();
        } else if version_in(line).is_some_and(|version| version > NEWEST_VERSION) {
            *line = format!(".version {}.{}", NEWEST_VERSION.0, NEWEST_VERSION.1);
        }
    }
    if let Some(places) = places {
        places.mark(&mut lines);
        lines.extend(places.tables());
    }
    lines.extend(lacks_mark.then(|| format!(".global .b8 {TILE_MARK};")));
    lines.join("\n")
}

fn version_in(line: &str) -> Option<(u32, u32)> {
    let (major, minor) = line.strip_prefix(".version")?.trim().split_once('.')?;
    major.parse().ok().zip(minor.parse().ok())
}

impl SectionPlaces<'_> {
    /// Each `.loc` has left an empty line. It held for all that follows up to the next, so one
    /// instruction with a place gives it to those that made no machine code.
    fn mark(&self, lines: &mut [String]) {
        let (mut depth, mut is_between_statements, mut gap) = (0, true, None);
        for index in 0..lines.len() {
            let code = lines[index].split("//").next().unwrap_or_default().trim_end();
            if code.is_empty() {
                gap = if is_between_statements { Some(index).filter(|_| depth > 0) } else { gap };
                continue;
            }
            depth += code.matches('{').count() as isize - code.matches('}').count() as isize;
            is_between_statements = code.ends_with([';', '{', '}', ':']);
            if let Some(row) = self.rows.get(&(index as u64 + 1))
                && let Some(gap) = gap.take()
            {
                lines[gap] = self.directives(*row);
            }
            gap = gap.filter(|_| depth > 0);
        }
    }

    /// One for the row, after those for the calls that it is inlined into.
    fn directives(&self, row: usize) -> String {
        let rows = &self.source.rows;
        let position = |it: &SourcePlace| format!("{} {} {}", it.file + 1, it.line, it.column);
        let chain = successors(Some(&rows[row]), |it| it.inlined.map(|(caller, _)| &rows[caller]));
        let each = chain.map(|place| match place.inlined {
            None => format!(".loc {} ", position(place)),
            Some((caller, name)) => format!(
                ".loc {}, function_name {NAMES_LABEL}+{name}, inlined_at {} ",
                position(place),
                position(&rows[caller])
            ),
        });
        Vec::from_iter(each).into_iter().rev().collect()
    }

    /// The files and the functions' names.
    fn tables(&self) -> impl Iterator<Item = String> {
        let files = (1..).zip(&self.source.files).map(|(number, path)| {
            format!(".file {number} \"{}\"", path.replace('\\', r"\\").replace('"', "\\\""))
        });
        let names = String::from_iter(self.names.iter().map(|byte| format!("{byte},")));
        files.chain([format!(".section .debug_str\n{{\n{NAMES_LABEL}:\n.b8 {names}0\n}}\n")])
    }
}

#[test]
fn a_linked_tile_kernel_gets_its_mark_back() {
    let is_marked = |language: &str| {
        let text = format!(
            ".version 9.5\0.target sm_80\0.address_size 64\0.entry k()\0{language}\0{{ ret; }}"
        );
        let module = gpusan_ptx::parse(&restore(text.as_bytes(), None)).unwrap();
        module.variables.values().any(|it| it.name == TILE_MARK)
    };
    assert!(is_marked(TILE_LANGUAGE) && !is_marked(".language 5"));
}
