//! Words for the faults of clusters, bulk copies and `wgmma`.

use gpusan_core::hopper::{Absence, BadCopy, HopperFault};

use super::{Wording, mode, object};
use crate::text::counted;

pub fn word(fault: &HopperFault) -> Wording {
    match fault {
        HopperFault::OutsideLifetime { access, object: target, owner, why } => {
            let (what, within) = (mode(access.mode), object(target));
            let (message, help) = match why {
                Absence::NotStarted => (
                    format!("{what} of {within} in a block that may not have started"),
                    "put `cluster.sync()` before the first access to another block's shared memory",
                ),
                Absence::Exited => (
                    format!("{what} of {within} in a block that may have exited"),
                    "end the kernel with `cluster.sync()`, so that no block exits while others \
                     use its shared memory",
                ),
                Absence::ExitedInFlight => (
                    format!("a block may exit while this asynchronous {what} of {within} goes on"),
                    "wait before the block exits: at the copy's `mbarrier`, or by \
                     `cp.async.bulk.wait_group.read` or `wgmma.wait_group` after a commit",
                ),
            };
            let note = format!("the memory is that of block {owner}, and lasts only while it runs");
            Wording::new(message).note(note).help(help)
        }
        HopperFault::NoSuchBlock { access, rank, blocks } => {
            let what = mode(access.mode);
            let size = counted(u64::from(*blocks), "block");
            Wording::summarised(
                format!("{what} in the block of rank {rank}, in a cluster of {size}"),
                format!("{what} in a block that the cluster does not have"),
            )
            .help("check the rank or the multicast mask, and that the launch sets a cluster's size")
        }
        HopperFault::PeerInOwnSpace { access, rank } => Wording::new(format!(
            "{} in another block, by an instruction for the block's own shared memory",
            mode(access.mode)
        ))
        .note(format!("the address is in the block of rank {rank}"))
        .help("use `.shared::cluster`; an `mbarrier` can be waited for only in its own block"),
        HopperFault::SumInFlight { product } => {
            Wording::new("an accumulator is read while `wgmma` may still be writing it")
                .place(product, "the product starts here", String::new())
                .help("put `wgmma.commit_group` and a `wgmma.wait_group` that covers it in between")
        }
        HopperFault::ArrivedTwice => {
            Wording::new("a thread arrives twice in one phase of its cluster's barrier")
                .help("wait for the barrier, as by `cluster.barrier_wait()`, before arriving again")
        }
        HopperFault::PartOfWarpgroup => Wording::new(
            "only a part of a warpgroup runs this `wgmma`",
        )
        .help("all 128 threads of a warpgroup must run each product; move it out of the condition"),
        HopperFault::BadCopy(why) => bad_copy(*why),
    }
}

fn bad_copy(why: BadCopy) -> Wording {
    match why {
        BadCopy::Size { bytes } => Wording::new("the size of a bulk copy is not a multiple of 16")
            .note(format!("it is {}", counted(bytes, "byte")))
            .help("pad the buffer, or copy its last bytes with ordinary loads and stores"),
        BadCopy::BoxStart { bytes } => {
            Wording::new("a box does not start a multiple of 16 bytes into its row")
                .note(format!("its first coordinate puts it at byte {bytes}"))
                .help("round the first coordinate down, and skip the extra elements")
        }
        BadCopy::Alignment { is_map: true } => {
            Wording::new("the address of a tensor map is not a multiple of 64")
                .help("declare the map, and any struct that holds it, with `alignas(64)`")
        }
        BadCopy::Alignment { is_map: false } => {
            Wording::new("the address of a box in shared memory is not a multiple of 128")
                .help("declare the tile with `alignas(128)`, and pad each stage to that size")
        }
        BadCopy::NotATensorMap => Wording::new("a tensor copy is given no valid tensor map").help(
            "check that `cuTensorMapEncodeTiled` succeeded, and pass the map as a \
             `const __grid_constant__` parameter or copy it to the device",
        ),
        BadCopy::OtherLayout { rank, is_im2col } => {
            let layout = if is_im2col { "im2col" } else { "tiled" };
            Wording::new("a tensor copy does not fit its map")
                .note(format!("the map is {layout}, of rank {rank}"))
                .help("use the form of the instruction that has the map's rank and layout")
        }
        BadCopy::NegativeStore => Wording::new("a box is stored at a negative coordinate")
            .help("only loads may start before the tensor; a store may pass only its far edges"),
        BadCopy::OutsideCorners => Wording::new("an im2col copy starts outside its map's corners")
            .help("keep the first pixel within the corners, and give the filter's offset apart"),
        BadCopy::Reduction => Wording::new("a tensor's type of element has no such reduction")
            .help("see the types of `cp.reduce.async.bulk.tensor` in the PTX ISA"),
        BadCopy::BarrierElsewhere => {
            Wording::new("a copy's `mbarrier` is not in the block that gets the bytes")
                .help("map the barrier's address to the same rank as the target's")
        }
    }
}

/// What to do about an instruction that needs more than one H100, if this is one.
pub fn other_way(mnemonic: &str) -> Option<&'static str> {
    const LATER: &str = "tcgen05 clusterlaunchcontrol f32x2 e2m1x2 e2m3x2 e3m2x2 ue8m0x2 block_scale \
        kind::f8f6f4 tile::gather4 tile::scatter4 im2col::w im2col::w::128 cta_group::1 cta_group::2 \
        cp_mask m16n16 m16n8 m8n16 rs";
    if mnemonic.starts_with("multimem.") {
        return Some(
            "it needs several cards that share memory; run this test on those, with `--backend gpu`",
        );
    }
    let is_later = |word| LATER.split(' ').any(|later| later == word);
    (mnemonic.split('.').any(is_later) || mnemonic.starts_with("st.bulk")).then_some(
        "it is later than `sm_90`: check the kernel's Hopper path with `--arch sm_90`, \
         or run this test on such a card with `--backend gpu`",
    )
}
