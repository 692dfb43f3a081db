//! Shares the cards among tests that run at once.

use std::sync::{Mutex, PoisonError};

use crate::process::Environment;

const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

/// What a test is taken to need, with its context and its shadow memory.
const BYTES_PER_TEST: u64 = 8 << 30;
/// A card runs one process's kernels at a time, so more would only bring timeouts nearer.
const MOST_TESTS_PER_CARD: u64 = 4;

pub struct Cards {
    /// How many tests each has room for.
    room: Vec<usize>,
    running: Mutex<Vec<usize>>,
}

/// A test's place on a card, until it is dropped.
pub struct Seat<'a> {
    cards: &'a Cards,
    card: usize,
}

impl Cards {
    /// `memory` is each card's size in bytes.
    pub fn new(memory: &[u64]) -> Self {
        let room = |bytes: &u64| (bytes / BYTES_PER_TEST).clamp(1, MOST_TESTS_PER_CARD) as usize;
        Self { room: memory.iter().map(room).collect(), running: Mutex::new(vec![0; memory.len()]) }
    }

    /// How many tests run at once unless the user says.
    pub fn room(&self) -> usize {
        self.room.iter().sum()
    }

    /// Makes the least busy card a process's device 0. It still sees all the others.
    pub fn seat(&self, environment: &mut Environment) -> Seat<'_> {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = |&card: &usize| running[card] as isize - self.room[card] as isize;
        let card = (0..running.len()).min_by_key(spare).expect("a driver has a device");
        running[card] += 1;
        let mut names: Vec<String> = match environment.get(VISIBLE) {
            Some(given) => given.to_string_lossy().split(',').map(str::to_owned).collect(),
            None => (0..running.len()).map(|ordinal| ordinal.to_string()).collect(),
        };
        names.truncate(running.len());
        if (1..names.len()).contains(&card) {
            names.rotate_left(card);
            environment.set(VISIBLE, names.join(","));
        }
        Seat { cards: self, card }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.cards.running.lock().unwrap_or_else(PoisonError::into_inner)[self.card] -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seat<'a>(cards: &'a Cards, given: Option<&str>) -> (Seat<'a>, Option<String>) {
        let mut environment = Environment::default();
        given.inspect(|given| environment.set(VISIBLE, given));
        let seat = cards.seat(&mut environment);
        (seat, environment.get(VISIBLE).map(|list| list.to_string_lossy().into_owned()))
    }

    #[test]
    fn room_grows_with_memory_within_bounds() {
        assert_eq!([4, 24, 80].map(|gib| Cards::new(&[gib << 30]).room()), [1, 3, 4]);
    }

    #[test]
    fn tests_spread_over_the_cards_and_a_seat_is_used_again() {
        let cards = Cards::new(&[16 << 30; 3]);
        let [first, second, third] = [(); 3].map(|()| seat(&cards, None));
        assert_eq!(
            [&first.1, &second.1, &third.1].map(Option::as_deref),
            [None, Some("1,2,0"), Some("2,0,1")]
        );
        drop(second);
        assert_eq!(seat(&cards, Some("5,GPU-a,7")).1.as_deref(), Some("GPU-a,7,5"));
    }
}
