//! Variables and their initialisers.

use std::fmt::{Formatter, Result};

use rustc_hash::FxHashMap;

use super::{linkage, separated};
use crate::syntax::instruction::Type;
use crate::syntax::ir::{Initializer, Relocation, Symbol, Variable};

/// Writes the declaration, without a `;`.
pub fn declare<'a>(
    f: &mut Formatter,
    variable: &Variable,
    name: &str,
    name_of: impl Fn(Symbol) -> &'a str,
) -> Result {
    write!(f, "{}.{} ", linkage(variable.linkage), variable.space.word())?;
    if let Some(handle) = variable.handle {
        return write!(f, ".{handle} {name}");
    }
    if variable.managed {
        f.write_str(".attribute(.managed) ")?;
    }
    // Single bytes of an address can be given only in an array of bytes.
    let relocations = variable.initializer.iter().flat_map(|initializer| &initializer.relocations);
    let bytewise = relocations.clone().any(|relocation| relocation.byte.is_some());
    let element = if bytewise { Type::U8 } else { variable.element };
    let bytes = u64::from(element.bytes());
    let scalar = variable.size == Some(bytes) && element != Type::B8;
    if !scalar || u64::from(variable.alignment) != bytes {
        write!(f, ".align {} ", variable.alignment)?;
    }
    write!(f, ".{} {name}", element.word())?;
    match variable.size {
        _ if scalar => {}
        Some(size) => write!(f, "[{}]", size / bytes)?,
        None => f.write_str("[]")?,
    }
    let Some(initializer) = variable.initializer.as_ref().filter(|i| !i.bytes.is_empty()) else {
        return Ok(());
    };
    f.write_str(if scalar { " = " } else { " = {" })?;
    values(f, initializer, element, name_of)?;
    f.write_str(if scalar { "" } else { "}" })
}

fn values<'a>(
    f: &mut Formatter,
    initializer: &Initializer,
    element: Type,
    name_of: impl Fn(Symbol) -> &'a str,
) -> Result {
    let relocations: FxHashMap<_, _> =
        initializer.relocations.iter().map(|r| (r.offset, r)).collect();
    let size = element.bytes() as usize;
    separated(f, initializer.bytes.chunks(size).enumerate(), |f, (index, bytes)| {
        if let Some(relocation) = relocations.get(&((index * size) as u64)) {
            return address(f, relocation, name_of(relocation.symbol));
        }
        let bits = bytes.iter().rev().fold(0u128, |bits, &byte| bits << 8 | u128::from(byte));
        match element {
            Type::F32 => write!(f, "0f{bits:08X}"),
            Type::F64 => write!(f, "0d{bits:016X}"),
            _ => write!(f, "{bits}"),
        }
    })
}

fn address(f: &mut Formatter, relocation: &Relocation, name: &str) -> Result {
    let mut text = if relocation.generic { format!("generic({name})") } else { name.to_owned() };
    if relocation.addend != 0 {
        text += &format!("+{}", relocation.addend);
    }
    match relocation.byte {
        Some(byte) => write!(f, "0x{:X}({text})", 0xff_u64 << (8 * byte)),
        None => f.write_str(&text),
    }
}
