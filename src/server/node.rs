//! An engine on a real data folder, with the broker and the ledger that a config names.

use std::ops::Deref;
use std::sync::Arc;

use anyhow::Context;

use super::engine::{Engine, Parts};
use super::volume::{self, Volume};
use crate::admin::SpoolReport;
use crate::clock::Clock;
use crate::config::Settings;
use crate::dedupe::DedupeSettings;
use crate::ledger::LedgerKind;
use crate::telemetry::metrics::Metrics;

pub struct Node {
    engine: Arc<Engine>,
    _volume: Volume,
}

impl Deref for Node {
    type Target = Arc<Engine>;

    fn deref(&self) -> &Arc<Engine> {
        &self.engine
    }
}

impl Node {
    /// Without the background work, so nothing is created or published.
    pub async fn open(settings: &Settings, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        let volume = Volume::open(&settings.data_dir, &settings.config.spool)?;
        let is_embedded = settings.ledger.kind == LedgerKind::Embedded;
        // An embedded ledger is copied with its folder, so all the claims in it are this replica's.
        let replica =
            if is_embedded { volume.data_dir.name } else { volume.data_dir.name_of_this_copy };
        let engine = Engine::new(Parts {
            sink: settings.sink.open(),
            store: settings.ledger.open(replica),
            spool: volume.spool.clone(),
            shared_spool: settings
                .ledger
                .open_spool()
                .map(|it| (it, settings.config.spool.max_size.0)),
            bodies: settings.bodies.as_ref().map(|bodies| bodies.open()).transpose()?,
            local: volume.local_state(),
            clock: Clock::system(),
            dedupe: DedupeSettings {
                replica,
                lease: settings.ledger.lease,
                bypass_after: settings.ledger.bypass_after,
            },
            sources: settings.sources.clone(),
            metrics,
        })
        .await;
        if is_embedded {
            // A failure is logged, and is tried again like any outage: a full disk may clear.
            let _ = engine.ledger.probe().await;
        }
        if let Err(error) = volume::take_notes_of_0_1_0(&*volume.spool, &engine.dedupe).await {
            tracing::error!(
                cause = format!("{error:#}"),
                "cannot take over the notes in the spool"
            );
        }
        Ok(Self { engine: Arc::new(engine), _volume: volume })
    }

    pub async fn start(settings: &Settings, metrics: Arc<Metrics>) -> anyhow::Result<Self> {
        Self::open(settings, metrics).await.inspect(|node| node.engine.start())
    }

    /// For a command that works while no server runs. It has reached the ledger and the broker.
    pub async fn for_command(settings: &Settings, dry_run: bool) -> anyhow::Result<Self> {
        let mut settings = settings.clone();
        settings.sink.dry_run = dry_run;
        let node = Self::open(&settings, Arc::default()).await?;
        node.bus.prepare().await;
        node.bus.health().check().context("the broker is away")?;
        node.ledger.probe().await.context("the ledger is away")?;
        // A dry run on a bus that does not exist yet finds nothing on it, whatever the ledger says.
        if node.bus.id().is_some() {
            node.dedupe.check_ledger(&settings.sources, !dry_run).await?;
        }
        if !dry_run {
            node.engine.start();
        }
        Ok(node)
    }

    pub async fn hurry_spool(&self) {
        // The shared spool is asked only once its server is known to answer.
        let _ = self.ledger.probe().await;
        self.spools.hurry().await;
    }

    pub async fn spool_report(&self) -> SpoolReport {
        SpoolReport::of(&self.spools, &self.dedupe, &self.bus, &self.ledger).await
    }
}
