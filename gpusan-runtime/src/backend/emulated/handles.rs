//! Handles are numbers that are never used twice, so a null, stale or foreign one is simply unknown.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::error::{Code, Refusal, Result};
use crate::model::new_handle;

pub struct HandleTable<H, T> {
    noun: &'static str,
    entries: FxHashMap<H, T>,
}

impl<H: Copy + Default + Eq + Hash + From<u64>, T> HandleTable<H, T> {
    pub fn new(noun: &'static str) -> Self {
        Self { noun, entries: FxHashMap::default() }
    }

    pub fn add(&mut self, value: T) -> H {
        let handle = new_handle();
        self.insert(handle, value);
        handle
    }

    pub fn insert(&mut self, handle: H, value: T) {
        self.entries.insert(handle, value);
    }

    pub fn find(&self, handle: H) -> Option<&T> {
        self.entries.get(&handle)
    }

    pub fn get(&self, handle: H) -> Result<&T> {
        self.find(handle).ok_or_else(|| unknown(self.noun, handle))
    }

    pub fn get_mut(&mut self, handle: H) -> Result<&mut T> {
        self.entries.get_mut(&handle).ok_or_else(|| unknown(self.noun, handle))
    }

    pub fn remove(&mut self, handle: H) -> Result<T> {
        self.entries.remove(&handle).ok_or_else(|| unknown(self.noun, handle))
    }

    pub fn iter(&self) -> impl Iterator<Item = (H, &T)> {
        self.entries.iter().map(|(handle, value)| (*handle, value))
    }

    pub fn handles_where(&self, chosen: impl Fn(&T) -> bool) -> Vec<H> {
        self.iter().filter(|(_, value)| chosen(value)).map(|(handle, _)| handle).collect()
    }

    pub fn remove_where(&mut self, chosen: impl Fn(&T) -> bool) {
        self.entries.retain(|_, value| !chosen(value));
    }
}

fn unknown<H: Default + Eq>(noun: &str, handle: H) -> Refusal {
    let why = if handle == H::default() { "is null" } else { "was destroyed, or never created" };
    Refusal::misuse(Code::CUDA_ERROR_INVALID_HANDLE, format!("the {noun} {why}"))
}

/// For the kinds of object whose bad handles the driver calls invalid values.
pub fn as_invalid_value(refusal: Refusal) -> Refusal {
    refusal.with_code(Code::CUDA_ERROR_INVALID_VALUE)
}
