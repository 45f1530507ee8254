//! The newest items, within a number of bytes.
//!
//! Each slot has its own lock, so writers do not wait for each other.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;

const SLOTS: u64 = 1024;

struct Slot<T> {
    place: u64,
    bytes: usize,
    item: Arc<T>,
}

pub struct Ring<T> {
    slots: Box<[Mutex<Option<Slot<T>>>]>,
    next: AtomicU64,
    /// Places before this one have been given up.
    oldest: AtomicU64,
    bytes: AtomicUsize,
}

impl<T> Default for Ring<T> {
    fn default() -> Self {
        Self {
            slots: (0..SLOTS).map(|_| Mutex::new(None)).collect(),
            next: AtomicU64::new(0),
            oldest: AtomicU64::new(0),
            bytes: AtomicUsize::new(0),
        }
    }
}

impl<T> Ring<T> {
    fn slot(&self, place: u64) -> &Mutex<Option<Slot<T>>> {
        &self.slots[(place % SLOTS) as usize]
    }

    fn let_go(&self, slot: Option<Slot<T>>) {
        if let Some(slot) = slot {
            self.bytes.fetch_sub(slot.bytes, SeqCst);
        }
    }

    fn remove(&self, place: u64) {
        let slot = self.slot(place).lock().take_if(|slot| slot.place <= place);
        self.let_go(slot);
    }

    pub fn push(&self, item: Arc<T>, bytes: usize, max_bytes: usize) {
        if bytes > max_bytes {
            return;
        }
        let place = self.next.fetch_add(1, SeqCst);
        self.bytes.fetch_add(bytes, SeqCst);
        let replaced = self.slot(place).lock().replace(Slot { place, bytes, item });
        self.let_go(replaced);
        // Another writer gave this place up before it was filled.
        if self.oldest.load(SeqCst) > place {
            self.remove(place);
        }
        self.shrink_to(max_bytes);
    }

    pub fn shrink_to(&self, max_bytes: usize) {
        while self.bytes.load(SeqCst) > max_bytes {
            let next = self.next.load(SeqCst);
            let first = |oldest: u64| oldest.max(next.saturating_sub(SLOTS));
            let advance = |oldest| (oldest < next).then(|| first(oldest) + 1);
            let Ok(oldest) = self.oldest.try_update(SeqCst, SeqCst, advance) else { return };
            self.remove(first(oldest));
        }
    }

    pub fn get(&self, place: u64) -> Option<Arc<T>> {
        let slot = self.slot(place).lock();
        slot.as_ref().filter(|slot| slot.place == place).map(|slot| slot.item.clone())
    }

    fn first(&self) -> u64 {
        self.oldest.load(SeqCst).max(self.next.load(SeqCst).saturating_sub(SLOTS))
    }

    /// What is kept from a place on, oldest first, and the place to go on from.
    pub fn since(&self, from: u64) -> (Vec<(u64, Arc<T>)>, u64) {
        let (mut items, next) = (Vec::new(), self.next.load(SeqCst));
        for place in from.max(self.first())..next {
            match self.get(place) {
                Some(item) => items.push((place, item)),
                // Its writer is about to fill it, and passing it would miss it for good.
                None if place >= self.first() => return (items, place),
                None => {}
            }
        }
        (items, next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_give_way_by_bytes_and_by_count() {
        let ring = Ring::default();
        (0..5).for_each(|item| ring.push(Arc::new(item), 10, 30));
        ring.push(Arc::new(99), 31, 30);
        let (items, next) = ring.since(0);
        assert_eq!((items.iter().map(|(_, item)| **item).collect(), next), (vec![2, 3, 4], 5));

        (0..2 * SLOTS).for_each(|item| ring.push(Arc::new(item), 1, usize::MAX));
        assert_eq!(ring.since(0).0.len() as u64, SLOTS);
        ring.shrink_to(0);
        assert_eq!((ring.since(0).0.len(), ring.bytes.load(SeqCst)), (0, 0));
    }

    #[test]
    fn the_bound_holds_when_writers_race() {
        let (ring, item) = (Ring::default(), Arc::new(()));
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..20_000).for_each(|_| ring.push(item.clone(), 10, 35)));
            }
        });
        let held = Arc::strong_count(&item) - 1;
        assert!(held <= 3 && ring.bytes.load(SeqCst) == held * 10, "{held}");
    }
}
