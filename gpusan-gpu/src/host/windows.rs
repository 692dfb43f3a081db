//! Views and marked pieces, which hold a pointer to a part of its allocation.
//!
//! That part is its *window*. It only sets bounds: the shadows stay the allocation's, so that
//! pointers with different windows agree on races and on what is written.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gpusan_core::fault::{Object, View};
use gpusan_core::memory::Region;

use super::Checker;
use super::allocations::PointsInto;
use super::setup::LaunchSetup;
use crate::normalize::OuterRoot;

/// A marked piece of a pool, or an allocation as a view's buffer.
#[derive(Clone)]
pub struct Piece {
    pub base: u64,
    pub object: Arc<Object>,
    pub is_freed: bool,
}

impl Piece {
    pub fn end(&self) -> u64 {
        self.base + self.object.size
    }

    pub fn sets_bounds(&self) -> bool {
        self.object.allocation.is_some_and(|id| id.sets_bounds())
    }
}

/// What one pointer may reach.
#[derive(Clone)]
pub struct WindowReach {
    /// What it points into.
    piece: Piece,
    /// The piece that ends where it points, for which it may be meant.
    before: Option<Piece>,
    view: Option<Range<u64>>,
}

impl WindowReach {
    pub fn within(piece: &Piece) -> Self {
        Self { piece: piece.clone(), before: None, view: None }
    }

    /// The addresses of its window.
    pub fn addresses(&self) -> Range<u64> {
        let (piece, before) = (&self.piece, self.before.as_ref().filter(|own| !own.is_freed));
        let end = if piece.is_freed { piece.base } else { piece.end() };
        self.view.clone().unwrap_or(before.map_or(piece.base, |own| own.base)..end)
    }

    pub fn view(&self) -> Option<View> {
        let Range { start, end } = self.view.clone()?;
        Some(View { offset: start - self.piece.base, size: end - start })
    }

    /// The piece that an access at this address was meant for.
    pub fn piece_for(&self, address: u64) -> &Piece {
        self.before.as_ref().filter(|_| address < self.piece.base).unwrap_or(&self.piece)
    }

    /// Holds it to a view, if that is a part of its piece.
    fn narrowed(&self, start: u64, bytes: u64) -> Option<Self> {
        let piece = &self.piece;
        // An empty view at the buffer's end is how Rust gives an end pointer, which may reach back.
        let rest = piece.end() - start;
        let is_part = bytes < piece.object.size && bytes <= rest && rest > 0 && !piece.is_freed;
        is_part.then(|| Self { view: Some(start..start + bytes), ..Self::within(piece) })
    }
}

/// The pieces of one pool, by their addresses.
#[derive(Default)]
pub struct Pieces {
    all: BTreeMap<u64, Piece>,
    released: usize,
}

impl Pieces {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Those that a kernel must know of. A live page is as good as unmarked.
    pub fn checked(&self) -> impl Iterator<Item = &Piece> {
        self.all.values().filter(|piece| piece.is_freed || piece.sets_bounds())
    }

    fn bounding(&self, address: u64) -> Option<&Piece> {
        let (_, piece) = self.all.range(..=address).next_back()?;
        (address < piece.end() && piece.sets_bounds()).then_some(piece)
    }

    /// `None` for a pointer that may reach the whole pool.
    pub fn reach_of(&self, pointer: u64) -> Option<WindowReach> {
        let piece = self.bounding(pointer)?;
        let before = self.bounding(pointer - 1).filter(|_| pointer == piece.base).cloned();
        Some(WindowReach { before, ..WindowReach::within(piece) })
    }

    fn replace(&mut self, addresses: Range<u64>, new: impl Iterator<Item = Piece>) {
        while let Some((&base, old)) = self.all.range(..addresses.end).next_back()
            && addresses.start < old.end()
        {
            self.released -= usize::from(old.is_freed);
            self.all.remove(&base);
        }
        for piece in new {
            self.released += usize::from(piece.is_freed);
            self.all.insert(piece.base, piece);
        }
    }
}

impl Checker {
    /// Notes which pieces now overlap these addresses of a pool. Released ones have no storage.
    pub fn set_pieces(&mut self, addresses: Range<u64>, pieces: &[Region]) {
        let Some(pool) = self.allocations.containing(addresses.start) else { return };
        let piece = |region: &Region| Piece {
            base: region.base,
            object: Arc::new(region.object()),
            is_freed: region.storage.is_none(),
        };
        pool.pieces.replace(addresses, pieces.iter().map(piece));
    }

    /// Finds the launch's pointers that may reach less than their allocations.
    pub(crate) fn find_windows(&self, setup: &mut LaunchSetup) {
        let request = setup.request;
        for (root, target) in setup.targets.iter_mut().enumerate() {
            let (PointsInto::One(base), OuterRoot::Parameter(offset)) =
                (*target, setup.flat.outer[root])
            else {
                continue;
            };
            let (allocation, pointer) = (&self.allocations.0[&base], setup.values[root]);
            if allocation.is_freed || !request.checks.memory {
                continue;
            }
            let narrow = |reach: &WindowReach| {
                let view = request.views.iter().find(|view| view.offset == offset)?;
                reach.narrowed(pointer, view.bytes)
            };
            let reach = if allocation.pieces.is_empty() {
                let whole = Piece { base, object: allocation.object.clone(), is_freed: false };
                narrow(&WindowReach::within(&whole))
            } else {
                allocation.pieces.reach_of(pointer).map(|reach| narrow(&reach).unwrap_or(reach))
            };
            match reach {
                Some(reach) => _ = setup.windows.insert(root, reach),
                None if allocation.pieces.released > 0 => *target = PointsInto::Pool(base),
                None => {}
            }
        }
    }
}
