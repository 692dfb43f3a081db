//! Words for races, barriers and hangs.

use gpusan_core::fault::{
    Access, AccessMode, BadWarpSync, BytePattern, Leeway, MbarrierState, Missing, Object,
    Standstill, ThreadsAt,
};

use super::memory::consequence;
use super::{Wording, access, mode, object, pattern, threads};
use crate::text::counted;

pub fn data_race(
    sides: [Access; 2],
    target: &Object,
    offset: i64,
    other: &ThreadsAt,
    missing: Missing,
) -> Wording {
    let (within, [own, others]) = (object(target), sides);
    let (first, second) = (mode(own.mode), mode(others.mode));
    let wording = match missing {
        Missing::OrdinaryLoad => Wording::summarised(
            format!(
                "read-only load of bytes that this launch wrote, at offset {offset} of {within}"
            ),
            format!("read-only load of bytes that this launch wrote to {within}"),
        ),
        Missing::ProxyFence => Wording::summarised(
            format!(
                "no proxy fence between a store and an asynchronous access, at offset {offset} of {within}"
            ),
            format!("no proxy fence between a store and an asynchronous access to {within}"),
        ),
        Missing::BulkWait | Missing::ProductWait => {
            let work = if missing == Missing::BulkWait { "a bulk copy" } else { "a `wgmma`" };
            Wording::summarised(
                format!(
                    "{first} and {second} while {work} is in flight, at offset {offset} of {within}"
                ),
                format!("access to {within} while {work} is in flight"),
            )
        }
        _ => Wording::summarised(
            format!(
                "unordered {first} and {second} by two threads, at offset {offset} of {within}"
            ),
            format!("unordered accesses by two threads to {within}"),
        ),
    };
    let detail = format!(": {} by {}", access(others), threads(other.lowest, 1));
    Wording { action: format!("{} by ", access(own)), ..wording }.place(
        &other.site,
        "the other access",
        detail,
    )
}

pub fn advise_on_race(mut wording: Wording, missing: Missing, leeway: Option<Leeway>) -> Wording {
    if let Some(leeway) = leeway {
        wording = wording.note(match leeway {
            Leeway::SameValue => {
                "both store the same value, so the result is the same in any order"
            }
            Leeway::VolatileBehindFlag => {
                "a flag lies between them, but `volatile` alone does not keep the data ahead of it"
            }
            Leeway::VolatileInGlobalMemory => {
                "`volatile` keeps each access whole, but either of them may come first"
            }
            Leeway::ReadBeforeFlag => "a flag lies between the read and the write, but no fence",
        });
    }
    wording.help(match missing {
        Missing::WarpSync => {
            "put `__syncwarp()` between the accesses; a warp's lanes do not run in lockstep"
        }
        Missing::Barrier => "put `__syncthreads()` between the accesses",
        Missing::Atomic => {
            "make both accesses atomic (`atomicAdd` and its kin), or give each thread its own place"
        }
        Missing::WiderScope => {
            "both are atomic, but a scope leaves out the other thread: use the device's scope"
        }
        Missing::Fence => {
            "put `__threadfence()` between writing the data and setting the flag or freeing the lock"
        }
        Missing::GridOrder => {
            "nothing orders different blocks: write to a second buffer, split the kernel in two, \
             or use atomics or a grid-wide sync"
        }
        Missing::AsyncWait => {
            "wait for the asynchronous copy: at the `cuda::barrier` or `mbarrier` that it is tied to, \
             or by `cp.async.wait_group` and then a barrier"
        }
        Missing::BulkWait => {
            "wait for the copy: at its `mbarrier`, whose phase must expect all its bytes, \
             or by `cp.async.bulk.commit_group` and `wait_group` and then a barrier"
        }
        Missing::ProductWait => {
            "commit the product and wait with a `wgmma.wait_group` that covers it, \
             before its operands are overwritten or its result is read"
        }
        Missing::StageBarrier => {
            "start the copy or product only after a barrier that follows the other access, \
             or make that access wait for its end"
        }
        Missing::ProxyFence => {
            "put `fence.proxy.async` after the stores, in each thread that stores, before the barrier"
        }
        Missing::ClusterBarrier => {
            "put `cluster.sync()` between the accesses; `__syncthreads()` orders only one block"
        }
        Missing::OrdinaryLoad => {
            "the read-only cache may hold the old value: load without `__ldg`, \
             and through a pointer that is not `const __restrict__`"
        }
    })
}

pub fn stream_race(
    modes: [AccessMode; 2],
    target: &Object,
    bytes: BytePattern,
    is_dependent_launch: bool,
) -> Wording {
    let [own, other] = modes.map(mode);
    let message = format!("{own} of {} is not ordered after an earlier {other}", object(target));
    let wording = Wording { action: format!("{own} by "), ..Wording::new(message) }
        .note(format!("both touch {}", pattern(bytes)));
    if is_dependent_launch {
        return wording
            .note("this is a programmatic dependent launch, so it may start before the kernels ahead of it have ended")
            .help("call `cudaGridDependencySynchronize()` (`griddepcontrol.wait`) before this access");
    }
    if modes == [AccessMode::Atomic; 2] {
        return wording
            .note("the kernels run on different devices, and an atomic's scope is only its own device")
            .help("use `atomicAdd_system` and its kin in both, or order the kernels by an event");
    }
    wording.help(
        "record an event after the first and make the second's stream wait for it, \
             or put both on one stream",
    )
}

pub fn batch_race(copies: [usize; 2], other_mode: AccessMode, within: Option<&Object>) -> Wording {
    let ([writer, other], verb) = (copies, mode(other_mode));
    let within = within.map_or_else(|| "host memory".to_owned(), object);
    Wording::summarised(
        format!("copy {writer} of a batch writes bytes of {within} that copy {other} {verb}s"),
        format!("a copy of a batch writes bytes of {within} that another {verb}s"),
    )
    .note("the copies of a batch run in no set order")
    .help("put copies that depend on each other into separate batches")
}

pub fn use_before_allocation(access: AccessMode, target: &Object) -> Wording {
    let own = mode(access);
    let message = format!("{own} of {} is not ordered after its allocation", object(target));
    Wording { action: format!("{own} by "), ..Wording::new(message) }
        .note("memory that is allocated in a stream exists only once that stream has come so far")
        .help(
            "allocate in the stream that uses the memory, or record an event after the allocation \
             and make this stream wait for it",
        )
}

pub fn divergence(split_warp: bool, own: Option<&ThreadsAt>, others: &[ThreadsAt]) -> Wording {
    let wording = Wording::new(if split_warp {
        "only a part of a warp reaches this barrier"
    } else {
        "the threads of a block meet one barrier from different places"
    })
    .groups(others, "other threads are here");
    let frames = own.map(|own| &own.site.frames).filter(|frames| !frames.is_empty());
    if others.iter().all(|other| Some(&other.site.frames) == frames) {
        return wording
            .note("a macro or the compiler has put a copy of this barrier in each arm of a branch")
            .help(
                "make the arms join before the barrier, or use `barrier.sync`, which allows this",
            );
    }
    wording.help("move the barrier out of the condition or loop in which threads differ")
}

pub fn invalid_warp_sync(why: &BadWarpSync) -> Wording {
    match why {
        BadWarpSync::CallerNotInMask { mask } => Wording::summarised(
            format!("the mask {mask:#010x} leaves out the calling lane"),
            "the mask leaves out the calling lane".to_owned(),
        )
        .help("name every lane that makes the call; `__ballot_sync` of the condition gives them"),
        BadWarpSync::MasksDisagree { mask, other } => Wording::summarised(
            format!("lanes that wait for each other pass the masks {mask:#010x} and {other:#010x}"),
            "lanes that wait for each other pass different masks".to_owned(),
        )
        .help("every lane in a mask must make the call with that same mask"),
        BadWarpSync::LanesNeverCome { mask, missing } => Wording::summarised(
            format!("the mask {mask:#010x} names lanes {missing:#010x}, which wait somewhere else"),
            "the mask names lanes that wait somewhere else".to_owned(),
        )
        .help("every lane in a mask must make the call, or exit; leave the others out of it"),
        BadWarpSync::ReadAbsentLane { used, used_at } => Wording::summarised(
            format!("a value from a lane that did not take part {}", consequence(*used)),
            "use of a value from a lane that did not take part".to_owned(),
        )
        .place(used_at, "used here", String::new())
        .note("that lane is not in the mask, has exited, or lies past the end of the block")
        .help("let the whole warp make the call, or drop the result where the lane is absent"),
    }
}

pub fn deadlock(others: &[ThreadsAt], why: Standstill) -> Wording {
    let wording = Wording {
        action: "stuck: ".into(),
        ..Wording::new("no thread of the kernel can ever go on")
    }
    .groups(others, "also stuck here");
    match why {
        Standstill::Unspecified => {
            wording.note("no host thread or other stream is left that could release them").help(
                "check who should set what they wait for; only a cooperative launch \
                 runs all its blocks at once",
            )
        }
        Standstill::EndlessLoop => wording
            .note("the loop never ends: it comes back to the same state, and waits for no other thread")
            .help(
                "check its condition and its step; if it is meant to wait for a flag, \
                 read that by an atomic or `volatile` load",
            ),
        Standstill::Mbarrier(state) => stuck_at_mbarrier(wording, state),
        Standstill::ClusterBarrier => wording.help(
            "every live thread of the cluster must arrive at its barrier, \
             and each must arrive before it waits",
        ),
        Standstill::Warpgroup => wording.help(
            "all four warps of a warpgroup must commit each group of products; \
             the block needs a multiple of 128 threads",
        ),
    }
}

fn stuck_at_mbarrier(wording: Wording, state: MbarrierState) -> Wording {
    let MbarrierState { parity, pending, expected, bytes } = state;
    let balance = match bytes {
        0 => "no bytes outstanding".to_owned(),
        1.. => format!("{} outstanding", counted(bytes.unsigned_abs(), "byte")),
        _ => format!("{} more than it expects", counted(bytes.unsigned_abs(), "byte")),
    };
    let arrivals = match pending <= expected {
        true => format!("{pending} of {} pending", counted(expected.into(), "arrival")),
        false => format!("more arrivals than its count of {expected}"),
    };
    let help = match bytes {
        _ if pending == 0 => "give `expect_tx` just the bytes that the phase's copies bring",
        0 if pending == expected => {
            "nothing has arrived in this phase: check that someone is to, and that the wait's \
             parity starts right and flips with each use of the barrier"
        }
        _ => "give `mbarrier.init` the number of arrivals that each phase gets",
    };
    wording
        .note(format!(
            "the `mbarrier` is in a phase of parity {parity}, with {arrivals} and {balance}"
        ))
        .help(help)
}
