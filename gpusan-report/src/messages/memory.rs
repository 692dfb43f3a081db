//! Words for bad accesses.

use std::ops::Range;

use gpusan_core::fault::{Access, BadAddress, Object, Use};
use gpusan_core::memory::MemoryKind;
use gpusan_core::site::DeviceSite;

use super::{Wording, access, mode, object};
use crate::text::counted;

/// An access at `offset` from the start of the `size` bytes that `within` names. The summary names `whole`.
pub fn overrun(touch: Access, within: &str, size: u64, offset: i64, whole: &str) -> Wording {
    let what = access(touch);
    let side = if offset < 0 { "before the start of" } else { "past the end of" };
    let message = match u64::try_from(offset) {
        Err(_) => format!("{what}, {} {side} {within}", counted(offset.unsigned_abs(), "byte")),
        Ok(start) if start >= size => {
            format!("{what}, {} {side} {within}", counted(start - size, "byte"))
        }
        Ok(start) => {
            let excess = counted(touch.bytes.saturating_sub(size - start), "byte");
            format!("{what} at offset {start} runs {excess} {side} {within}")
        }
    };
    Wording::summarised(message, format!("{} {side} {whole}", mode(touch.mode)))
}

/// The summary names the frame alone, as stored snapshots of an overrun through several arrays do.
pub fn out_of_local_array(
    touch: Access,
    frame: &Object,
    array: &Range<u64>,
    offset: i64,
) -> Wording {
    let (start, size) = (array.start, array.end - array.start);
    let within = format!("the {size}-byte array at offset {start} of {}", object(frame));
    overrun(touch, &within, size, offset.wrapping_sub_unsigned(start), &object(frame))
        .help("check the index against the length of the local array")
}

pub fn out_of_bounds(touch: Access, target: &Object, offset: i64, in_kernel: bool) -> Wording {
    let within = object(target);
    let mut wording = overrun(touch, &within, target.size, offset, &within);
    if !in_kernel {
        return wording.help("compare the lengths of both sides; the driver counts sizes, offsets and pitches in bytes");
    }
    if let Ok(element @ 1..) = i64::try_from(touch.bytes)
        && offset % element == 0
        && target.size.is_multiple_of(touch.bytes)
        && target.kind != MemoryKind::Local
    {
        let (index, length) = (offset / element, target.size / touch.bytes);
        wording = wording.note(format!(
            "in {element}-byte elements, the index is {index} and the length {length}"
        ));
    }
    let fits_unwrapped = |step: u64| {
        offset.wrapping_add_unsigned(step << 32).try_into().is_ok_and(|at: u64| at < target.size)
    };
    if offset <= i32::MIN.into() && [1, touch.bytes].into_iter().any(fits_unwrapped) {
        return wording.help("this looks like an overflow in 32 bits: widen before you multiply");
    }
    let is_astride = u64::try_from(offset).is_ok_and(|start| start < target.size);
    wording.help(match target.kind {
        MemoryKind::Device if is_astride => {
            "the length is no multiple of this access: handle the last elements one by one, or pad \
             the buffer to a whole number of vectors"
        }
        MemoryKind::DynamicShared => "the launch sets the size of dynamic shared memory, in bytes",
        _ => "check the index against the length, also in the threads past the last element",
    })
}

pub fn use_after_free(touch: Access, target: &Object, offset: i64) -> Wording {
    let within = object(target);
    Wording::summarised(
        format!("{} at offset {offset} of {within} that was freed", access(touch)),
        format!("{} of {within} that was freed", mode(touch.mode)),
    )
    .help("keep the buffer alive until its last use; a raw pointer does not keep it so")
}

pub fn freed_in_use(target: &Object, call: &str) -> Wording {
    Wording::new(format!("`{call}` takes away {} that earlier work may still use", object(target)))
        .note("unlike `cudaFree`, this call may return while the device is still at work")
        .help("synchronize the stream first, or an event that is recorded after that work")
}

pub fn misaligned(touch: Access, target: Option<&Object>, offset: i64, alignment: u32) -> Wording {
    let message = format!("{} at an address that is not a multiple of {alignment}", access(touch));
    let wording = match target {
        Some(target) => {
            Wording::new(message).note(format!("it is at offset {offset} of {}", object(target)))
        }
        None => Wording::new(message),
    };
    if offset % i64::from(alignment.max(1)) == 0
        && target
            .is_some_and(|it| matches!(it.kind, MemoryKind::Shared | MemoryKind::DynamicShared))
    {
        return wording.help(format!(
            "the memory itself starts at such an address: declare it with `alignas({alignment})`"
        ));
    }
    wording.help("align the offset before casting to a wider type, or use narrower accesses")
}

pub fn invalid_address(touch: Access, address: u64, why: BadAddress) -> Wording {
    let what = access(touch);
    let (message, help) = match why {
        BadAddress::Null => (
            format!("{what} through a null pointer"),
            "check that the pointer was set, and that its allocation succeeded",
        ),
        BadAddress::PageableHost => (
            format!("{what} in host memory that the device cannot reach"),
            "copy the data to the device, or use pinned or managed memory",
        ),
        BadAddress::Unmapped => (
            format!("{what} at an address that belongs to no allocation"),
            "check where the pointer came from, and the order and types of the arguments",
        ),
        BadAddress::OtherDevice { owner, user } => (
            format!("{what} by device {user} in the memory of device {owner}, with no peer access"),
            "copy the data to this device, or allow access: by `cudaDeviceEnablePeerAccess`, \
             or for a pool's memory by `cudaMemPoolSetAccess`",
        ),
        BadAddress::ArrayHandle => (
            format!("{what} through the handle of a CUDA array, which is no pointer"),
            "reach an array through a texture, a surface or a copy for arrays",
        ),
        BadAddress::OnlyReserved => (
            format!("{what} at an address that is reserved, but not mapped"),
            "map memory there with `cuMemMap` before it is used, or check the index",
        ),
        BadAddress::NoAccess => (
            format!("{what} in a mapping that does not allow it"),
            "after `cuMemMap`, give each device its access with `cuMemSetAccess`",
        ),
        BadAddress::WrongSpace => (
            format!("{what} in a memory space that does not allow it"),
            "constants and parameters are read-only, and atomics need global or shared memory",
        ),
        BadAddress::NotAFunction => (
            "call through a pointer that is not a device function's".to_owned(),
            "a host function's address, or a virtual table made on the host, is no use in a kernel",
        ),
    };
    Wording::new(message).note(format!("the address is {address:#x}")).help(help)
}

/// Continues "a value ...".
pub fn consequence(used: Use) -> &'static str {
    match used {
        Use::Branch => "decides a branch",
        Use::Address => "is used in an address",
        Use::Stored => "goes into a result in global memory",
        Use::AtomicUpdate => "is part of an atomic update",
        Use::Printed => "is printed",
    }
}

pub fn uninitialized_use(
    source: Option<&Object>,
    offset: i64,
    used: Use,
    used_at: &DeviceSite,
) -> Wording {
    let effect = consequence(used);
    let wording = match source.map(object) {
        Some(source) => Wording::summarised(
            format!("a never-written value, from offset {offset} of {source}, {effect}"),
            format!("use of a never-written value from {source}"),
        ),
        None => Wording::summarised(
            format!("a never-written value {effect}"),
            "use of a never-written value".to_owned(),
        ),
    };
    let help = match source.map(|source| source.kind) {
        Some(MemoryKind::Shared | MemoryKind::DynamicShared) => {
            "shared memory starts undefined in every block: write all that is read, before a barrier"
        }
        Some(MemoryKind::Local | MemoryKind::Alloca) | None => {
            "give the variable a value on every path"
        }
        Some(_) => "write or zero the memory first; a new allocation is not zeroed",
    };
    let wording = Wording { action: "read here, and used by ".into(), ..wording }.help(help);
    // A library's routine has no code to point at.
    if *used_at == DeviceSite::default() {
        wording
    } else {
        wording.place(used_at, "used here", String::new())
    }
}
