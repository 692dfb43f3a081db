//! The memory that kernels may reach, and the shadows kept beside each allocation.

use std::collections::BTreeMap;
use std::sync::Arc;

use gpusan_core::fault::Object;
use gpusan_core::memory::MemoryKind;

use super::windows::Pieces;
use crate::abi::memory::{ALL_BYTES, WORD};
use crate::abi::race::{CELL_BYTES, LAUNCH_TAGS};
use crate::device::{Buffer, Device, Result, Stream};

/// What the host knows of which bytes were written, at the latest operation that was issued.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InitState {
    Unwritten,
    Written,
    /// Only the shadow knows.
    Mixed,
}

/// The streams whose work may have changed an init shadow since it was last known or surveyed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Changers {
    None,
    One(Stream),
    Several,
}

pub struct TrackedAllocation {
    pub base: u64,
    pub object: Arc<Object>,
    pub is_freed: bool,
    pub init: InitState,
    pub changers: Changers,
    /// How many surveys in a row have found holes in it.
    pub failed_surveys: u8,
    /// The most bytes that a thread may have stored at once, here or where these were copied from.
    pub widest_store: u64,
    /// Whether its address may be in device memory, where any kernel could find it.
    pub has_escaped: bool,
    /// A byte for each word, with a bit for each unwritten byte. Made when `init` becomes mixed.
    pub init_shadow: Option<Arc<Buffer>>,
    pub race_shadow: Option<RaceShadow>,
    pub pieces: Pieces,
}

/// Made when a kernel first may write to the allocation. Cells mean nothing to a later launch, so
/// each lays them out in its own way.
pub struct RaceShadow {
    buffer: Arc<Buffer>,
    /// A cell names its launch by a short tag, so all are cleared before a tag comes round again.
    round: u64,
    /// The one stream that has used them. With several, whose order is unknown, each launch clears.
    only_stream: Option<Stream>,
}

impl TrackedAllocation {
    pub fn new(base: u64, object: Object, written: bool) -> Self {
        let mut own = Self {
            base,
            has_escaped: object.kind == MemoryKind::GlobalVariable,
            object: Arc::new(object),
            is_freed: false,
            init: InitState::Written,
            changers: Changers::None,
            failed_surveys: 0,
            widest_store: 0,
            init_shadow: None,
            race_shadow: None,
            pieces: Pieces::default(),
        };
        if !written && own.can_be_unwritten() {
            own.init = InitState::Unwritten;
        }
        own
    }

    pub fn end(&self) -> u64 {
        self.base + self.object.size
    }

    /// Shadows go by aligned words, so a range that starts within one has none.
    pub fn can_have_shadows(&self) -> bool {
        !self.is_freed
            && self.base.is_multiple_of(WORD.into())
            && self.object.kind != MemoryKind::Constant
    }

    pub fn can_be_unwritten(&self) -> bool {
        self.can_have_shadows() && !self.object.kind.is_host_visible()
    }

    /// For work that may change it.
    pub fn init_shadow(&mut self, device: &Arc<dyn Device>) -> Result<Arc<Buffer>> {
        let init_shadow = self.present_init_shadow(device)?;
        self.init = InitState::Mixed;
        Ok(init_shadow)
    }

    /// For work that leaves it as it is.
    pub fn present_init_shadow(&mut self, device: &Arc<dyn Device>) -> Result<Arc<Buffer>> {
        let fill = if self.init == InitState::Unwritten { ALL_BYTES } else { 0 };
        let init_shadow = match self.init_shadow.take() {
            Some(init_shadow) => init_shadow,
            None => Buffer::new(device, self.object.size.div_ceil(WORD.into()), fill)?,
        };
        Ok(self.init_shadow.insert(init_shadow).clone())
    }

    pub fn note_changer(&mut self, stream: Stream) {
        let is_alone = [Changers::None, Changers::One(stream)].contains(&self.changers);
        self.changers = if is_alone { Changers::One(stream) } else { Changers::Several };
    }

    /// Its init shadow must be zero by the time that later work runs.
    pub fn note_all_written(&mut self) {
        (self.init, self.changers, self.failed_surveys) = (InitState::Written, Changers::None, 0);
    }

    /// Clears it first if an older cell could be taken for one of this launch.
    pub fn race_shadow(
        &mut self,
        device: &Arc<dyn Device>,
        stream: Stream,
        launch: u64,
        cell_span: u32,
    ) -> Result<Arc<Buffer>> {
        /// Cells change places within runs that stand for up to this many bytes.
        const RUN: u64 = 64;
        let round = launch / LAUNCH_TAGS;
        let bytes =
            self.object.size.next_multiple_of(RUN) / u64::from(cell_span) * u64::from(CELL_BYTES);
        self.race_shadow.take_if(|coarser| coarser.buffer.bytes < bytes);
        let race_shadow = match &mut self.race_shadow {
            Some(race_shadow) => race_shadow,
            none => {
                let buffer = Buffer::new(device, bytes, 0)?;
                none.insert(RaceShadow { buffer, round, only_stream: Some(stream) })
            }
        };
        race_shadow.only_stream.take_if(|only| *only != stream);
        if race_shadow.only_stream.is_none() || race_shadow.round != round {
            race_shadow.buffer.clear(stream)?;
        }
        race_shadow.round = round;
        Ok(race_shadow.buffer.clone())
    }
}

/// What a value that may be a pointer points into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PointsInto {
    Nothing,
    /// The allocation with this base.
    One(u64),
    /// The same, where it may reach released pieces, so that each access must be looked up.
    Pool(u64),
    /// It is the end of one allocation and the start of the next.
    Either,
}

/// By base address.
#[derive(Default)]
pub struct TrackedAllocations(pub BTreeMap<u64, TrackedAllocation>);

impl TrackedAllocations {
    pub fn add(&mut self, base: u64, object: Object, written: bool) {
        let overlapping = |(_, old): &(&u64, &TrackedAllocation)| old.end() > base;
        let before_end = self.0.range(..base + object.size).rev();
        let replaced: Vec<u64> = before_end.take_while(overlapping).map(|(&old, _)| old).collect();
        replaced.iter().for_each(|old| drop(self.0.remove(old)));
        self.0.insert(base, TrackedAllocation::new(base, object, written));
    }

    /// The allocation that an address lies in, or just at the end of.
    pub fn containing(&mut self, address: u64) -> Option<&mut TrackedAllocation> {
        let (_, allocation) = self.0.range_mut(..=address).next_back()?;
        (address <= allocation.end()).then_some(allocation)
    }

    pub fn target(&self, value: u64) -> PointsInto {
        let reaching = self.0.range(..=value).rev().take_while(|(_, found)| value <= found.end());
        let mut bases = reaching.map(|(&base, _)| base);
        match (bases.next(), bases.next()) {
            (None, _) => PointsInto::Nothing,
            (Some(base), None) => PointsInto::One(base),
            (Some(_), Some(_)) => PointsInto::Either,
        }
    }

    /// The allocation that an address outside all of them has most likely strayed from.
    pub fn near(&self, address: u64) -> Option<&TrackedAllocation> {
        const NEAR: u64 = 4096;
        let before = self.0.range(..=address).next_back();
        let after = self.0.range(address..).next();
        let distance = |found: &TrackedAllocation| {
            found.base.saturating_sub(address).max(address.saturating_sub(found.end()))
        };
        let both = before.into_iter().chain(after).map(|(_, found)| found);
        both.min_by_key(|found| distance(found)).filter(|found| distance(found) < NEAR)
    }

    /// Notes each allocation that an aligned word of these bytes points into.
    pub fn note_escapes(&mut self, bytes: &[u8]) {
        let (Some((&first, _)), Some((_, last))) =
            (self.0.first_key_value(), self.0.last_key_value())
        else {
            return;
        };
        let possible = first..=last.end();
        let words = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        for word in words.filter(|word| possible.contains(word)) {
            if let Some(allocation) = self.containing(word) {
                allocation.has_escaped = true;
            }
        }
    }
}
