//! A vector clock over any number of threads, as a persistent binary trie.
//!
//! Clocks that descend from one another share nearly all their nodes, so a copy is free and a join
//! costs only what differs. A lock that passes through a million threads stays cheap.

use std::sync::Arc;

#[derive(Clone, Default)]
pub struct VectorClock(Option<Arc<TrieNode>>);

enum TrieNode {
    Leaf {
        key: u64,
        clock: u32,
    },
    /// The keys that agree with `prefix` above `bit`, split by that bit.
    Fork {
        prefix: u64,
        bit: u64,
        sides: [Arc<TrieNode>; 2],
    },
}

impl TrieNode {
    fn span(&self) -> (u64, u64) {
        match *self {
            TrieNode::Leaf { key, .. } => (key, 0),
            TrieNode::Fork { prefix, bit, .. } => (prefix, bit),
        }
    }
}

fn above(key: u64, bit: u64) -> u64 {
    key & !(bit | (bit - 1))
}

/// Gives back one of its arguments wherever that already holds the other.
fn join(a: &Arc<TrieNode>, b: &Arc<TrieNode>) -> Arc<TrieNode> {
    if Arc::ptr_eq(a, b) {
        return a.clone();
    }
    let ((a_key, a_bit), (b_key, b_bit)) = (a.span(), b.span());
    match (&**a, &**b) {
        _ if a_bit < b_bit => join(b, a),
        (TrieNode::Leaf { clock: own, .. }, TrieNode::Leaf { clock: other, .. })
            if a_key == b_key =>
        {
            if own > other { a } else { b }.clone()
        }
        (TrieNode::Fork { sides, .. }, _) if above(b_key, a_bit) == a_key => {
            let is = |joined: &[Arc<TrieNode>; 2], old: &[Arc<TrieNode>; 2]| {
                (0..2).all(|i| Arc::ptr_eq(&joined[i], &old[i]))
            };
            let mut joined = sides.clone();
            match &**b {
                TrieNode::Fork { sides: others, .. } if a_bit == b_bit => {
                    joined = [0, 1].map(|side| join(&sides[side], &others[side]));
                    if is(&joined, others) {
                        return b.clone();
                    }
                }
                _ => {
                    let side = usize::from(b_key & a_bit != 0);
                    joined[side] = join(&sides[side], b);
                }
            }
            if is(&joined, sides) {
                a.clone()
            } else {
                Arc::new(TrieNode::Fork { prefix: a_key, bit: a_bit, sides: joined })
            }
        }
        _ => {
            let bit = 1 << (a_key ^ b_key).ilog2();
            let sides =
                if a_key & bit == 0 { [a.clone(), b.clone()] } else { [b.clone(), a.clone()] };
            Arc::new(TrieNode::Fork { prefix: above(a_key, bit), bit, sides })
        }
    }
}

impl VectorClock {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// A quick test that may say no of equal clocks.
    pub fn is_same(&self, other: &VectorClock) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    /// The clock under `key`, or 0.
    pub fn get(&self, wanted: u64) -> u32 {
        let Some(mut node) = self.0.as_deref() else { return 0 };
        loop {
            match node {
                TrieNode::Leaf { key, clock } => return if *key == wanted { *clock } else { 0 },
                TrieNode::Fork { bit, sides, .. } => node = &sides[usize::from(wanted & bit != 0)],
            }
        }
    }

    pub fn raise(&mut self, key: u64, clock: u32) {
        if self.get(key) < clock {
            self.join(&VectorClock(Some(Arc::new(TrieNode::Leaf { key, clock }))));
        }
    }

    pub fn join(&mut self, other: &VectorClock) {
        self.0 = match (&self.0, &other.0) {
            (_, None) => return,
            (Some(own), Some(other)) => Some(join(own, other)),
            (None, other) => other.clone(),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::SplitMix;

    #[test]
    fn agrees_with_an_array_of_clocks() {
        let key = |index: usize| index as u64 * 0x1_0203_0405;
        let mut clocks = vec![(VectorClock::default(), [0u32; 40]); 6];
        let mut random = SplitMix::new(1);
        for _ in 0..5000 {
            let (other_trie, other_array) = clocks[random.below(6) as usize].clone();
            let (trie, array) = &mut clocks[random.below(6) as usize];
            let (index, clock) = (random.below(40) as usize, random.below(1000) as u32);
            match random.below(20) {
                0 => (*trie, *array) = (VectorClock::default(), [0; 40]),
                1..4 => {
                    trie.join(&other_trie);
                    *array = std::array::from_fn(|index| array[index].max(other_array[index]));
                }
                _ => {
                    trie.raise(key(index), clock);
                    array[index] = array[index].max(clock);
                }
            }
            assert_eq!(std::array::from_fn(|index| trie.get(key(index))), *array);
        }
    }
}
