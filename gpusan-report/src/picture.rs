//! The pattern of a fault, as the JSON report holds it. `render::picture` draws it.

use gpusan_core::clue::Clue;
use gpusan_core::fault::{BytePattern, Fault};
use gpusan_core::protocol::Observation;
use gpusan_core::ranges::RangeSet;
use gpusan_core::site::Dim3;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Picture {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bytes: Option<BytePicture>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threads: Option<ThreadPicture>,
}

/// The state of an object's bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BytePicture {
    pub size: u64,
    /// The bytes from one row to the next, if it was allocated so or its holes repeat so.
    pub pitch: Option<u64>,
    pub unwritten: Vec<BytePattern>,
    /// Of the bytes from this offset on, it is not known whether they are written.
    pub known_up_to: u64,
    /// Where the accesses outside it begin and end.
    pub overrun: Option<[i64; 2]>,
}

/// The threads that met a fault, in the first block that has any.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadPicture {
    pub block: Dim3,
    pub last_block: Dim3,
    pub block_size: Dim3,
    /// Where each run of them begins and ends, with x running fastest.
    pub faulty: Vec<[u64; 2]>,
}

impl Picture {
    pub fn of(observation: &Observation) -> Self {
        Self { bytes: bytes(observation), threads: threads(observation) }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

fn bytes(Observation { fault, clues, .. }: &Observation) -> Option<BytePicture> {
    let size = fault.object()?.size;
    let mut picture =
        BytePicture { size, pitch: None, unwritten: Vec::new(), known_up_to: 0, overrun: None };
    if let &Fault::OutOfBounds { access, offset, .. } = fault {
        picture.overrun = Some([offset, offset.saturating_add_unsigned(access.bytes)]);
    }
    for clue in clues {
        match clue {
            Clue::Extent(bytes) => {
                picture.overrun = picture.overrun.map(|_| [bytes.start, bytes.end])
            }
            Clue::Rows { pitch, .. } => picture.pitch = Some(*pitch),
            Clue::Holes { holes, known_up_to } => {
                (picture.unwritten, picture.known_up_to) = (holes.clone(), *known_up_to);
            }
            _ => {}
        }
    }
    if let [BytePattern { stride, count: 3.., .. }] = picture.unwritten[..] {
        picture.pitch.get_or_insert(stride);
    }
    (picture.overrun.is_some() || !picture.unwritten.is_empty()).then_some(picture)
}

fn threads(observation: &Observation) -> Option<ThreadPicture> {
    let (warps, &last_block) = observation.clues.iter().find_map(|clue| match clue {
        Clue::Threads { warps, last_block } => Some((warps, last_block)),
        _ => None,
    })?;
    let is_faulty = |thread: &u64| warps[*thread as usize / 32] >> (thread % 32) & 1 == 1;
    let faulty =
        RangeSet::from_iter((0..32 * warps.len() as u64).filter(is_faulty).map(|it| it..it + 1));
    Some(ThreadPicture {
        block: observation.threads.as_ref()?.lowest.block,
        last_block,
        block_size: observation.operation.kernel.as_ref()?.block,
        faulty: faulty.ranges().iter().map(|run| [run.start, run.end]).collect(),
    })
}
