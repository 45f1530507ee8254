//! The scopes that deliveries came under, such as GitHub's hook IDs.
//!
//! A ledger key is a hash of scope and ID, so an ID alone is found only by trying each scope. They
//! are listed in the ledger, which replicas share and which outlives a restart. Each span of one
//! `retention` has its own list, so that a scope that is no longer used drops out.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::event::{Event, Key};
use crate::ledger::{Entry, Ledger};
use crate::source::{Source, Sources};
use crate::telemetry::Outage;

/// A scope may be unsigned, so whoever replays a request can make them up.
const MAX_SCOPES: u64 = 1024;

pub struct Scopes {
    /// Hashes of those noted since the last save, so that most deliveries take no lock.
    noted: [AtomicU64; 256],
    unsaved: Mutex<BTreeSet<(Arc<str>, String)>>,
    saved: tokio::sync::Mutex<HashMap<Arc<str>, List>>,
}

/// As much of a list in the ledger as has been read or written.
#[derive(Default)]
struct List {
    span: u64,
    length: u64,
    scopes: BTreeSet<String>,
}

impl Default for Scopes {
    fn default() -> Self {
        let noted = std::array::from_fn(|_| AtomicU64::new(0));
        Self { noted, unsaved: Mutex::default(), saved: Default::default() }
    }
}

fn current_span(source: &Source, now_ms: u64) -> u64 {
    now_ms / (source.retention.as_millis() as u64).max(1)
}

fn key(source: &Source, span: u64, index: u64) -> Key {
    Key::of(&[b"scope", source.name.as_bytes(), &span.to_be_bytes(), &index.to_be_bytes()])
}

impl Scopes {
    pub fn note(&self, event: &Event) {
        if event.source.len() <= 1 + event.source_name.len() {
            return;
        }
        let hash = xxhash_rust::xxh3::xxh3_64(event.source.as_bytes());
        let slot = &self.noted[hash as usize % self.noted.len()];
        if slot.load(Relaxed) != hash {
            slot.store(hash, Relaxed);
            let mut unsaved = self.unsaved.lock();
            if unsaved.len() < MAX_SCOPES as usize {
                unsaved.insert((event.source_name.clone(), event.source.clone()));
            }
        }
    }

    pub async fn save(
        &self,
        ledger: &Ledger,
        sources: &Sources,
        now_ms: u64,
    ) -> Result<(), Outage> {
        let mut saved = self.saved.lock().await;
        let unsaved = self.unsaved.lock().clone();
        if unsaved.is_empty() {
            return Ok(());
        }
        for (name, scope) in unsaved {
            if let Some(source) = sources.named(&name) {
                saved.entry(name.clone()).or_default().add(ledger, source, &scope, now_ms).await?;
            }
            self.unsaved.lock().remove(&(name, scope));
        }
        self.noted.iter().for_each(|slot| slot.store(0, Relaxed));
        Ok(())
    }

    /// Every CloudEvents `source` that this source's deliveries have had within its retention.
    pub async fn of(
        &self,
        ledger: &Ledger,
        source: &Source,
        now_ms: u64,
    ) -> Result<BTreeSet<String>, Outage> {
        let mut scopes = BTreeSet::from([format!("/{}", source.name)]);
        let unsaved = self.unsaved.lock().clone().into_iter();
        scopes.extend(unsaved.filter(|(name, _)| *name == source.name).map(|(_, scope)| scope));
        let span = current_span(source, now_ms);
        for span in [span.saturating_sub(1), span] {
            for index in 0..MAX_SCOPES {
                let stored = ledger.get(key(source, span, index)).await?;
                let Some(scope) = stored.as_ref().and_then(|stored| stored.entry.as_text()) else {
                    break;
                };
                scopes.insert(scope.into());
            }
        }
        Ok(scopes)
    }
}

impl List {
    async fn add(
        &mut self,
        ledger: &Ledger,
        source: &Source,
        scope: &str,
        now_ms: u64,
    ) -> Result<(), Outage> {
        let span = current_span(source, now_ms);
        if span != self.span {
            *self = Self { span, ..Self::default() };
        }
        while !self.scopes.contains(scope) && self.length < MAX_SCOPES {
            let key = key(source, span, self.length);
            let entry = Entry::text(scope, now_ms + 2 * source.retention.as_millis() as u64);
            let other = ledger.insert_if_absent(key, entry).await?;
            self.scopes.insert(other.as_ref().and_then(Entry::as_text).unwrap_or(scope).into());
            self.length += 1;
        }
        Ok(())
    }
}
