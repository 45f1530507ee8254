//! Takes up changed secrets, certificates, sources and schemas without a restart.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use tokio::signal::unix::Signal;
use tokio::task::block_in_place;

use super::{Change, Engine};
use crate::admin::inspector::Inspector;
use crate::config::{Loader, Settings};
use crate::ingress::Front;
use crate::ledger::LedgerKind;
use crate::sink::SinkKind;
use crate::source::Sources;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// A refused reload may have failed only because a broker was slow to learn a new password.
const RETRY_EVERY_LOOKS: u32 = 60;

pub struct Reloader {
    pub loader: Loader,
    pub current: Settings,
    pub engine: Arc<Engine>,
    pub front: Arc<Front>,
    pub inspector: Arc<Inspector>,
}

/// Follows links, so it changes when Kubernetes swaps the folder behind a mounted volume.
fn stamp(paths: &[PathBuf]) -> Vec<Option<(u64, u64, i64, i64)>> {
    paths
        .iter()
        .map(|path| {
            std::fs::metadata(path)
                .ok()
                .map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        })
        .collect()
}

impl Reloader {
    pub async fn watch(mut self, mut hangup: Signal) {
        let mut loaded = stamp(&self.loader.paths_read);
        let mut previous = loaded.clone();
        let mut looks_since_failure = None;
        loop {
            let asked = tokio::time::timeout(LOOK_EVERY, hangup.recv()).await.is_ok();
            let (paths, now) = (self.loader.paths_read.clone(), stamp(&self.loader.paths_read));
            // Files that are still changing may be half written.
            let changed = now != loaded && now == previous;
            looks_since_failure = looks_since_failure.map(|looks| looks + 1);
            previous = now;
            if asked || changed || looks_since_failure == Some(RETRY_EVERY_LOOKS) {
                let reloaded = self.reload().await;
                let metrics = &self.engine.metrics;
                metrics.reload_failed.set(reloaded.is_err().into());
                looks_since_failure = reloaded.is_err().then_some(0);
                match reloaded {
                    Ok(()) => {
                        metrics.reloads.inc();
                        tracing::info!("reloaded");
                    }
                    Err(error) => tracing::error!(
                        cause = format!("{error:#}"),
                        "the reload was refused; the old config stays in force"
                    ),
                }
                // The stamp from before the load, so that a change during it is not missed.
                loaded = if paths == self.loader.paths_read {
                    previous.clone()
                } else {
                    stamp(&self.loader.paths_read)
                };
            }
        }
    }

    async fn reload(&mut self) -> anyhow::Result<()> {
        let new = block_in_place(|| self.loader.load())?;
        let old = &self.current;
        let fixed = [
            ("listen", old.listen != new.listen),
            ("admin_listen", old.admin_listen != new.admin_listen),
            ("data_dir", old.data_dir != new.data_dir),
            ("sink.kind", old.sink.kind != new.sink.kind),
            ("sink.prefix", old.sink.prefix != new.sink.prefix),
            ("ledger.kind", old.ledger.kind != new.ledger.kind),
            ("ledger.lease", old.ledger.lease != new.ledger.lease),
            ("ledger.bypass_after", old.ledger.bypass_after != new.ledger.bypass_after),
            ("limits", old.config.limits != new.config.limits),
            ("spool", old.config.spool != new.config.spool),
            ("shutdown", old.config.shutdown != new.config.shutdown),
        ];
        let changed: Vec<_> =
            fixed.iter().filter(|(_, changed)| *changed).map(|(name, _)| *name).collect();
        ensure!(changed.is_empty(), "a change to {} needs a restart", changed.join(", "));

        require_schemas(&old.sources, &new.sources)?;

        // Two writers must not share the file sink, nor two handles the embedded ledger.
        let change = Change {
            sink: (old.sink != new.sink && new.sink.kind != SinkKind::File)
                .then(|| new.sink.open()),
            store: (old.ledger != new.ledger && new.ledger.kind != LedgerKind::Embedded)
                .then(|| new.ledger.open(self.engine.settings.replica)),
            shared_spool: new.ledger.open_spool().filter(|_| old.ledger != new.ledger),
            bodies: new.bodies.as_ref().map(|bodies| bodies.open()).transpose()?,
            sources: new.sources.clone(),
        };
        self.engine.reload(change).await?;
        self.front.tracer.collector.store(new.tracing.clone().map(Arc::new));
        self.front.settings.store(Arc::new(new.front.clone()));
        self.inspector.configure(new.inspector.clone());
        for warning in &new.warnings {
            tracing::warn!(cause = warning, "check the config");
        }
        self.current = new;
        Ok(())
    }
}

/// A folder that has vanished or been emptied, as by a failed mount, must not turn validation off.
fn require_schemas(old: &Sources, new: &Sources) -> anyhow::Result<()> {
    for before in old.iter() {
        let Some(after) = new.named_with_sender(&before.name, before.sender.profile().name) else {
            continue;
        };
        ensure!(
            after.schemas.folders.len() >= before.schemas.folders.len(),
            "a folder of schemas for source {} is gone or empty; put it back, or restart hookbus to go without it",
            before.name
        );
    }
    Ok(())
}
