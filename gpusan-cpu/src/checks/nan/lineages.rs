//! The lineages that one block has begun or come across.

use std::sync::{Arc, OnceLock};

use gpusan_core::nan::{Float, FloatMark, FloatOperator, FloatStep, Lineage, NonFinite};
use rustc_hash::FxHashMap;

use super::marks::NanMark;
use crate::checks::CheckContext;
use crate::launch::grid::Thread;
use crate::launch::paths::ProgramPoint;

/// A block tells apart this many values from one instruction. Later ones pass for the last of those,
/// so their line is right and their thread and operands are a neighbour's.
const MOST_FROM_ONE_STEP: u32 = 32;

/// A step that has made a non-finite value in one lane.
#[derive(Clone, Copy)]
pub struct NewValue {
    pub operator: FloatOperator,
    pub operands: [Option<Float>; 3],
    pub result: Float,
    /// The lineage of an infinite operand.
    pub infinity: Option<u32>,
}

/// Most marked values are dropped, so a lineage is only noted until its value gets to global memory.
struct Begun {
    value: NewValue,
    point: ProgramPoint,
    thread: Thread,
    /// The one before it from the same instruction.
    previous: Option<u32>,
    lineage: OnceLock<Arc<Lineage>>,
}

enum KnownLineage {
    Begun(Begun),
    Adopted(Arc<Lineage>),
}

/// A lineage as it was in memory, with the one that stands for it in this block.
type Adopted = (Arc<Lineage>, u32);

#[derive(Default)]
pub struct Lineages {
    all: Vec<KnownLineage>,
    /// The last that each instruction has begun, and how many.
    begun: FxHashMap<(ProgramPoint, NonFinite), (Option<u32>, u32)>,
    /// Those from memory, by the launch and the instruction that began them. Each is held, so that
    /// no other can take its address.
    adopted: FxHashMap<(usize, u32, NonFinite), Vec<Adopted>>,
}

impl Lineages {
    pub fn clear(&mut self) {
        self.all.clear();
        self.begun.clear();
        self.adopted.clear();
    }

    /// The lineage of what the running operation has made in a lane, and whether that now stands for
    /// all that it makes of this class.
    #[inline(always)]
    pub fn begin(
        &mut self,
        cx: &CheckContext,
        (lane, class): (usize, NonFinite),
        value: impl FnOnce() -> NewValue,
    ) -> (u32, bool) {
        let (last, count) = self.begun.entry((cx.here(), class)).or_default();
        if let (Some(last), MOST_FROM_ONE_STEP) = (*last, *count) {
            return (last, true);
        }
        let (value, mut known) = (value(), *last);
        while let Some(index) = known
            && let KnownLineage::Begun(begun) = &self.all[index as usize]
        {
            if (begun.value.operands, begun.value.infinity) == (value.operands, value.infinity) {
                return (index, false);
            }
            known = begun.previous;
        }
        let (index, point, thread) = (self.all.len() as u32, cx.here(), cx.thread(1 << lane));
        let (previous, lineage) = (last.replace(index), OnceLock::new());
        self.all.push(KnownLineage::Begun(Begun { value, point, thread, previous, lineage }));
        *count += 1;
        (index, false)
    }

    /// The mark of a value that was read from global memory.
    pub fn adopt(
        &mut self,
        cx: &CheckContext,
        FloatMark { lineage: found, format }: FloatMark,
    ) -> NanMark {
        let class = if found.is(NonFinite::Nan) { NonFinite::Nan } else { NonFinite::Infinity };
        let line = found.birth.step.at.as_ref().map_or(0, |at| at.site.ptx_line);
        let adopted =
            self.adopted.entry((Arc::as_ptr(&found.birth.by).addr(), line, class)).or_default();
        let same = adopted.iter().find(|(known, _)| Arc::ptr_eq(known, &found));
        let lineage = same.or(adopted.get(MOST_FROM_ONE_STEP as usize - 1)).map(|&(_, it)| it);
        let lineage = lineage.unwrap_or_else(|| {
            let index = self.all.len() as u32;
            let carried = cx.grid.host.actor().map_or(found.clone(), |it| found.carried_by(it));
            self.all.push(KnownLineage::Adopted(carried));
            adopted.push((found, index));
            index
        });
        NanMark { lineage, class, format }
    }

    fn get(&self, cx: &CheckContext, index: u32) -> &Arc<Lineage> {
        match &self.all[index as usize] {
            KnownLineage::Adopted(lineage) => lineage,
            KnownLineage::Begun(begun) => begun.lineage.get_or_init(|| {
                let NewValue { operator, operands, result, infinity } = begun.value;
                let operands = operands.into_iter().flatten().collect();
                let at = Some(cx.grid.threads_at(begun.point, begun.thread, 1));
                let actor = cx.grid.host.actor().expect("only a check that is on begins one");
                let infinity = infinity.map(|index| &**self.get(cx, index));
                Lineage::begin(FloatStep { operator, operands, result, at }, actor, infinity)
            }),
        }
    }

    pub fn for_global_memory(&self, cx: &CheckContext, mark: NanMark) -> FloatMark {
        FloatMark { lineage: self.get(cx, mark.lineage).clone(), format: mark.format }
    }
}
