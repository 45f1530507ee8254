//! A replica's volume: its spool, its notes and its memory of the ledger. It outlives a crash.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use hookbus::internals::{
    LocalState, Memory, Queue, Spool, SpoolError, SpoolRecord, SpoolStatus, Ticket,
};
use parking_lot::Mutex;

use super::{Ledger, Process};

#[derive(Clone, Default)]
pub struct Disk {
    files: Arc<Mutex<Files>>,
    notes: Ledger,
}

#[derive(Default)]
struct Files {
    records: BTreeMap<u64, (Ticket, SpoolRecord)>,
    arrivals: u64,
    memory: Option<String>,
    is_full: bool,
}

impl Disk {
    pub fn open(&self, process: &Arc<Process>) -> (Arc<dyn Spool>, LocalState) {
        let (files, queue) = (self.files.clone(), Queue::default());
        files.lock().records.values().for_each(|(ticket, _)| queue.add(ticket.clone()));
        let open = Arc::new(Open { files, queue, process: process.clone() });
        let notes = self.notes.connect(process);
        (open.clone(), LocalState { notes, has_notes: !self.notes.is_empty(), memory: open })
    }

    pub fn set_full(&self, is_full: bool) {
        self.files.lock().is_full = is_full;
        self.notes.set_full(is_full);
    }

    /// As when a pod without a volume goes away. Gives the records that were on it.
    pub fn erase(&self) -> Vec<SpoolRecord> {
        self.notes.wipe();
        let mut files = self.files.lock();
        files.memory = None;
        std::mem::take(&mut files.records).into_values().map(|(_, record)| record).collect()
    }

    /// Whether nothing waits for the broker or the ledger.
    pub fn is_drained(&self) -> bool {
        self.files.lock().records.is_empty() && self.notes.is_empty()
    }

    /// The identity of the ledger that its replica used last.
    pub fn last_ledger(&self) -> Option<u64> {
        let memory: serde_json::Value =
            serde_json::from_str(self.files.lock().memory.as_ref()?).ok()?;
        memory["ledger"].as_u64()
    }
}

struct Open {
    files: Arc<Mutex<Files>>,
    queue: Queue,
    process: Arc<Process>,
}

#[async_trait]
impl Spool for Open {
    fn queue(&self) -> &Queue {
        &self.queue
    }

    async fn push(&self, lane: &Arc<str>, record: SpoolRecord) -> Result<(), SpoolError> {
        let push = || {
            let mut files = self.files.lock();
            if files.records.values().any(|(_, waiting)| waiting.id == record.id) {
                return Ok(());
            } else if files.is_full {
                return Err(SpoolError::Full);
            }
            files.arrivals += 1;
            let ticket = Ticket {
                lane: lane.clone(),
                id: record.id,
                number: files.arrivals,
                bytes: record.body.len() as u64,
                stored_at_ms: self.process.clock.now_ms(),
                failures: 0,
            };
            self.queue.add(ticket.clone());
            files.records.insert(ticket.number, (ticket, record));
            Ok(())
        };
        self.process.on_disk(push).await
    }

    async fn read(&self, ticket: &Ticket) -> anyhow::Result<Option<SpoolRecord>> {
        let read = || Some(self.files.lock().records.get(&ticket.number)?.1.clone());
        Ok(self.process.on_disk(read).await)
    }

    async fn remove(&self, ticket: &Ticket) -> anyhow::Result<()> {
        self.process.on_disk(|| self.files.lock().records.remove(&ticket.number)).await;
        self.queue.remove(ticket);
        Ok(())
    }

    /// Only the shutdown's last log line asks for it.
    async fn status(&self) -> anyhow::Result<SpoolStatus> {
        Ok(SpoolStatus::default())
    }
}

#[async_trait]
impl Memory for Open {
    fn load(&self) -> Option<String> {
        self.files.lock().memory.clone()
    }

    async fn save(&self, text: String) -> anyhow::Result<()> {
        self.process.on_disk(|| self.files.lock().memory = Some(text)).await;
        Ok(())
    }
}
