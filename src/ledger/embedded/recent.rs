//! One shard's entries that are not in the tree yet.

use std::ops::Range;
use std::sync::Arc;

use crate::event::{Key, KeyMap};
use crate::ledger::Stored;

#[derive(Default)]
pub struct Recent {
    /// A claim hides whatever else its key has.
    pub claims: KeyMap<Stored>,
    newest: Batch,
    /// On its way into the tree.
    sealed: Option<Arc<Batch>>,
}

/// Entries end to end, so that each needs no allocation of its own.
#[derive(Default)]
pub struct Batch {
    places: KeyMap<Range<u32>>,
    bytes: Vec<u8>,
}

impl Batch {
    fn at(&self, place: &Range<u32>) -> &[u8] {
        &self.bytes[place.start as usize..place.end as usize]
    }

    pub fn sorted(&self) -> impl Iterator<Item = (Key, &[u8])> {
        let mut entries: Vec<_> = self.places.iter().map(|(key, at)| (*key, self.at(at))).collect();
        entries.sort_unstable_by_key(|(key, _)| u128::from_be_bytes(key.0));
        entries.into_iter()
    }
}

impl Recent {
    pub fn settled(&self, key: Key) -> Option<Stored> {
        let mut batches = [&self.newest].into_iter().chain(self.sealed.as_deref());
        let found = batches.find_map(|batch| Some(batch.at(batch.places.get(&key)?)));
        found.map(Stored::copy_of)
    }

    pub fn len(&self) -> usize {
        self.claims.len() + self.newest.places.len()
    }

    /// Oldest first, so that a later entry for a key replaces an earlier one.
    pub fn all(&self) -> Vec<(Key, Stored)> {
        let batches = self.sealed.as_deref().into_iter().chain([&self.newest]);
        let settled = batches.flat_map(Batch::sorted).map(|(key, it)| (key, Stored::copy_of(it)));
        settled.chain(self.claims.clone()).collect()
    }

    pub fn insert(&mut self, key: Key, stored: Stored) {
        if stored.entry.is_claim() {
            self.claims.insert(key, stored);
        } else {
            self.claims.remove(&key);
            let Batch { places, bytes } = &mut self.newest;
            places
                .insert(key, bytes.len() as u32..(bytes.len() + stored.entry.bytes().len()) as u32);
            bytes.extend_from_slice(stored.entry.bytes());
        }
    }

    /// They are still found here, until [`Self::forget_sealed`].
    pub fn seal(&mut self) -> Arc<Batch> {
        self.sealed.insert(Arc::new(std::mem::take(&mut self.newest))).clone()
    }

    pub fn forget_sealed(&mut self) {
        self.sealed = None;
    }
}
