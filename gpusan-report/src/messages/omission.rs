//! Words for the checks that a card left out of a kernel.

use gpusan_core::omission::{Obstacle, Omission};

pub fn obstacle(obstacle: &Obstacle) -> String {
    use Obstacle::*;
    let reason = match obstacle {
        TooLarge => "is too large to compile with them in a minute or so",
        DoesNotCompile(error) => &format!("does not compile with them ({error})"),
        NoMemory(error) => &format!("needs memory for them ({error})"),
        Unreadable { kernel, why } => {
            return format!("`{kernel}` ran unchecked, since its PTX cannot be read: {why}");
        }
        NotLaunched { kernel, why } => {
            return format!(
                "`{kernel}` ran unchecked, since it cannot be launched with its checks: {why}"
            );
        }
        DeviceRuntime => "launches kernels or calls the CUDA runtime",
        ReservedName => "has a name that gpusan uses",
        RegisterParameter => "has a parameter in a register",
        TextureReference => "uses a texture or surface reference",
        HiddenVariable => "uses a variable whose address the driver does not give",
        CallsNestTooDeeply => "nests its calls too deeply",
        CallWithoutCallee => "has a call without a callee",
        CallMismatch => "has a call that does not match its callee",
        UndefinedCallee => "calls a function that its module does not define",
        OddRegisterInRecursion => "keeps a register of 8 or 128 bits across a recursive call",
        UncallableAddress => "takes the address of a kernel or an undefined function",
        UnknownFunctionPointers => "uses function pointers whose values are not known",
        SharedFunctionPointers => "may share function pointers with unchecked kernels",
    };
    format!("the kernel ran without checks, since it {reason}")
}

pub fn omission(omission: &Omission) -> String {
    use Omission::*;
    let too_large = |what| format!("{what}, since the kernel is too large");
    let no_room = |what| format!("{what}, for want of room");
    match omission {
        TooLargeForInit => too_large("reads of unwritten memory were not checked"),
        TooLargeForInitAndRace => too_large("reads of unwritten memory and races were not checked"),
        TooLargeForAllButMemory => too_large("only the addresses of accesses were checked"),
        NoRoomForSharedInit => no_room("reads of unwritten shared memory were not checked"),
        NoRoomForSharedRace => no_room("races in shared memory were not checked"),
        NoRoomForAsyncRaces => no_room(
            "races with bulk copies, `wgmma` and other blocks in shared memory were not checked",
        ),
        NoRoomForSync => no_room("barriers and warp-level calls were not fully checked"),
        SpilledBlocks => no_room("some blocks from `malloc` were not checked"),
        Heap => "the memory that it gets from `malloc` was not checked".to_owned(),
        UnknownTensorMap => {
            "a tensor copy was not checked, since its map is interleaved or not the driver's own"
                .to_owned()
        }
        IndirectRaces => {
            "races through loaded pointers were checked in only some allocations".to_owned()
        }
        StreamRaces { limit } => {
            format!("stream races were not checked in allocations over {} MiB", limit >> 20)
        }
        RaceSites { limit } => {
            format!("races were checked at only the kernel's first {limit} accesses")
        }
        Instructions { mnemonics, may_write } => {
            let more =
                if *may_write { ", nor were the kernel's reads of unwritten memory" } else { "" };
            format!("the accesses of `{}` were not checked{more}", mnemonics.join("`, `"))
        }
    }
}
