//! What a cubin's functions need of a card.

use std::collections::BTreeMap;

use object::{Object, ObjectSection, ObjectSymbol, SymbolIndex};

use super::Elf;

/// Each by the function's name.
#[derive(Default)]
pub struct MachineFigures {
    pub registers: BTreeMap<String, u32>,
    pub frames: BTreeMap<String, u32>,
    /// For a kernel's deepest chain of calls, if that is known.
    pub stacks: BTreeMap<String, u32>,
}

impl MachineFigures {
    /// A record of `.nv.info` is a format, an attribute and two bytes, which in one format are a length.
    pub fn read(cubin: &[u8]) -> Option<Self> {
        const WITH_LENGTH: u8 = 4;
        const FRAME_SIZE: u8 = 0x11;
        const LEAST_STACK_SIZE: u8 = 0x12;
        const REGISTER_COUNT: u8 = 0x2f;
        let (file, mut found) = (Elf::parse(cubin).ok()?, Self::default());
        let mut rest = file.section_by_name(".nv.info").map_or(Ok(&[][..]), |it| it.data()).ok()?;
        while let [format, attribute, low, high, ref after @ ..] = *rest {
            let length = if format == WITH_LENGTH { u16::from_le_bytes([low, high]) } else { 0 };
            let value;
            (value, rest) = after.split_at_checked(length.into())?;
            let figures = match attribute {
                FRAME_SIZE => &mut found.frames,
                LEAST_STACK_SIZE => &mut found.stacks,
                REGISTER_COUNT => &mut found.registers,
                _ => continue,
            };
            let &[symbol, figure] = value.as_chunks().0 else { continue };
            let symbol = file.symbol_by_index(SymbolIndex(u32::from_le_bytes(symbol) as usize));
            // A kernel's own copy of a callee is called `$KERNEL$CALLEE`.
            let name = symbol.ok()?.name().ok()?;
            let name =
                name.strip_prefix('$').and_then(|it| it.split_once('$')).map_or(name, |it| it.1);
            // A stack that is not known has the size -1.
            figures.insert(name.to_owned(), i32::from_le_bytes(figure).max(0) as u32);
        }
        Some(found)
    }
}
