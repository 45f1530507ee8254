//! The ledger and the bus without a pipeline, for commands that fill the ledger.

use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;

use crate::blob::Bodies;
use crate::clock::Clock;
use crate::config::Settings;
use crate::dedupe::{Dedupe, DedupeSettings, LocalState, Memory};
use crate::disk::DataDir;
use crate::ledger::{Embedded, Ledger, LedgerKind};
use crate::sink::{Bus, SinkKind};
use crate::telemetry::metrics::Metrics;

pub struct LedgerTool {
    pub dedupe: Dedupe,
    pub bodies: Bodies,
    ledger: Arc<Ledger>,
    /// Only an embedded ledger needs the folder, so the others can be filled beside a server.
    _data_dir: Option<DataDir>,
}

/// A command is no replica, so it has used no ledger before.
struct NoMemory;

#[async_trait]
impl Memory for NoMemory {
    fn load(&self) -> Option<String> {
        None
    }

    async fn save(&self, _: String) -> anyhow::Result<()> {
        Ok(())
    }
}

impl LedgerTool {
    pub async fn open(settings: &Settings) -> anyhow::Result<Self> {
        let is_embedded = settings.ledger.kind == LedgerKind::Embedded;
        let data_dir = is_embedded.then(|| DataDir::open(&settings.data_dir)).transpose()?;
        let (metrics, replica) = (Arc::<Metrics>::default(), rand::random());
        let ledger =
            Arc::new(Ledger::new(settings.ledger.open(replica), Clock::system(), &metrics));
        let mut sink = settings.sink.clone();
        // A server may be writing to the file sink.
        sink.dry_run = sink.kind == SinkKind::File;
        let bus = Arc::new(Bus::new(sink.open(), settings.sources.destinations(), metrics.clone()));
        bus.prepare().await;
        bus.health().check().context("the broker is away")?;
        ledger.probe().await.context("the ledger is away")?;
        // Notes are written only around a publish, so this store is never opened.
        let notes = Arc::new(Embedded::new(settings.data_dir.join("notes")));
        let local = LocalState { notes, has_notes: false, memory: Arc::new(NoMemory) };
        let rules = DedupeSettings { replica, lease: settings.ledger.lease, bypass_after: None };
        Ok(Self {
            dedupe: Dedupe::new(rules, ledger.clone(), bus, local, Clock::system(), metrics).await,
            bodies: Bodies::from_pointee(settings.bodies.as_ref().map(|it| it.open()).transpose()?),
            ledger,
            _data_dir: data_dir,
        })
    }

    /// Maintains the ledger during the work, and closes it afterwards.
    pub async fn run<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let result = tokio::select! {
            result = work => result,
            () = self.ledger.supervise() => unreachable!("supervising never ends"),
        };
        self.ledger.close().await;
        result
    }
}
