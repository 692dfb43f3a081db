//! The lineages that one block has begun or come across.

use std::collections::HashMap;
use std::sync::Arc;

use gpusan_core::nan::{Float, FloatMark, FloatOperator, FloatStep, Lineage, NonFinite};

use super::marks::Mark;
use crate::checks::CheckContext;
use crate::launch::paths::ProgramPoint;

/// A block tells apart this many values from one instruction. Later ones pass for the last of those,
/// so their line is right and their thread and operands are a neighbour's.
const MOST_FROM_ONE_STEP: usize = 32;

/// A step that has made a non-finite value in one lane.
pub struct NewValue {
    pub operator: FloatOperator,
    pub operands: Vec<Float>,
    pub result: Float,
    /// The mark of an infinite operand.
    pub infinity: Option<Mark>,
}

/// A step's operands and the lineage of its infinite one, with the lineage that those have begun.
type Begun = (Vec<Float>, Option<usize>, usize);
/// A lineage as it was in memory, with the one that stands for it in this block.
type Adopted = (Arc<Lineage>, usize);

#[derive(Default)]
pub struct Lineages {
    all: Vec<Arc<Lineage>>,
    begun: HashMap<(ProgramPoint, NonFinite), Vec<Begun>>,
    /// Those from memory, by the launch and the instruction that began them. Each is held, so that
    /// no other can take its address.
    adopted: HashMap<(usize, u32, NonFinite), Vec<Adopted>>,
}

impl Lineages {
    /// The mark of what the running operation has made in a lane.
    pub fn begin(&mut self, cx: &CheckContext, lane: usize, new: NewValue) -> Option<Mark> {
        let NewValue { operator, operands, result, infinity } = new;
        let (class, parent) = (result.format.classify(result.bits)?, infinity.map(|it| it.lineage));
        let begun = self.begun.entry((cx.here(), class)).or_default();
        let same = begun.iter().find(|(known, from, _)| *known == operands && *from == parent);
        let lineage = match same.or(begun.get(MOST_FROM_ONE_STEP - 1)) {
            Some(&(.., lineage)) => lineage,
            None => {
                let (actor, index) = (cx.grid.host.actor()?, self.all.len());
                begun.push((operands.clone(), parent, index));
                let at = Some(cx.grid.threads_at(cx.here(), cx.thread(1 << lane), 1));
                let step = FloatStep { operator, operands, result, at };
                self.all.push(Lineage::begin(step, actor, parent.map(|index| &*self.all[index])));
                index
            }
        };
        Some(Mark { lineage, class, format: result.format })
    }

    /// The mark of a value that was read from global memory.
    pub fn adopt(
        &mut self,
        cx: &CheckContext,
        FloatMark { lineage: found, format }: FloatMark,
    ) -> Mark {
        let class = if found.is(NonFinite::Nan) { NonFinite::Nan } else { NonFinite::Infinity };
        let line = found.birth.step.at.as_ref().map_or(0, |at| at.site.ptx_line);
        let adopted =
            self.adopted.entry((Arc::as_ptr(&found.birth.by).addr(), line, class)).or_default();
        let same = adopted.iter().find(|(known, _)| Arc::ptr_eq(known, &found));
        let lineage = same.or(adopted.get(MOST_FROM_ONE_STEP - 1)).map(|&(_, index)| index);
        let lineage = lineage.unwrap_or_else(|| {
            self.all.push(cx.grid.host.actor().map_or(found.clone(), |it| found.carried_by(it)));
            adopted.push((found, self.all.len() - 1));
            self.all.len() - 1
        });
        Mark { lineage, class, format }
    }

    pub fn for_global_memory(&self, mark: Mark) -> FloatMark {
        FloatMark { lineage: self.all[mark.lineage].clone(), format: mark.format }
    }
}
