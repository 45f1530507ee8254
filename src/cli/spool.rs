use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use parking_lot::Mutex;

use super::{ConfigOption, ask_server, follow_server, say};
use crate::admin::{DrainOrder, SpoolReport};
use crate::clock::{now_ms, timestamp};
use crate::config::Settings;
use crate::disk::InUse;
use crate::drain::discard::{self, Discarded, Filter};
use crate::ledger::LedgerKind;
use crate::server::{Node, Volume};
use crate::settings::{Period, Secrets, Size};
use crate::sink::SinkKind;
use crate::spool::{DiskSpool, SharedSpool, Spool};
use crate::telemetry::log::{self, Format};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what waits, and for how long it has
    Status {
        #[command(flatten)]
        place: Place,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Publish what waits: through the server that uses the folder, or alone if none does
    Drain {
        #[command(flatten)]
        place: Place,
        /// Give up when nothing has left the spool for this long
        #[arg(long, value_name = "DURATION", default_value = "90s", value_parser = period)]
        patience: Period,
    },
    /// Remove waiting deliveries for good, such as those that can never be published
    Discard {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        selection: Selection,
        /// Everything, when no filter is given
        #[arg(long)]
        all: bool,
        /// Say what would happen, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub struct Selection {
    /// Only this source's
    #[arg(long)]
    source: Option<String>,
    /// Only this event type, without the sender's name. * stands for any text
    #[arg(long = "type", value_name = "TYPE")]
    types: Vec<String>,
    /// Only this delivery ID
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<String>,
    /// Only those whose body is larger than this, such as 16MiB
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| Size::try_from(text.to_owned()))]
    larger_than: Option<Size>,
    /// Only those that were received longer ago than this, such as 7d
    #[arg(long, value_name = "DURATION", value_parser = period)]
    older_than: Option<Period>,
}

fn period(text: &str) -> Result<Period, <Period as TryFrom<String>>::Error> {
    Period::try_from(text.to_owned())
}

impl Selection {
    fn into_filter(self) -> Filter {
        let before = |age: Period| timestamp(now_ms().saturating_sub(age.0.as_millis() as u64));
        Filter {
            source: self.source,
            types: self.types,
            ids: self.ids,
            larger_than: self.larger_than.map(Size::bytes),
            received_before: self.older_than.map(before),
        }
    }
}

#[derive(clap::Args)]
pub struct Place {
    /// Another data folder than the config's, such as the volume of a replica that is gone
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigOption,
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    let (Command::Status { place, .. }
    | Command::Drain { place, .. }
    | Command::Discard { place, .. }) = &command;
    if let Some(data_dir) = &place.data_dir {
        ensure!(
            data_dir.join("spool").is_dir(),
            "{} holds no spool; name the `data_dir` of a replica",
            data_dir.display()
        );
    }
    match command {
        Command::Status { place, json } => status(place, json).await,
        Command::Drain { place, patience } => drain(place, patience.0).await,
        Command::Discard { place, selection, all, dry_run } => {
            let filter = selection.into_filter();
            ensure!(
                all || dry_run || filter != Filter::default(),
                "this cannot be undone; give a filter such as --source or --id, or --all"
            );
            discard(place, discard::Order { filter, dry_run }).await
        }
    }
}

/// Secrets are read only where the spool is in a database.
fn load(config: &ConfigOption) -> anyhow::Result<(Settings, Option<SharedSpool>)> {
    let mut settings = config.load(Secrets::None)?;
    if settings.ledger.kind == LedgerKind::Postgres {
        settings = config.load(Secrets::Services)?;
    }
    let shared = settings.shared_spool();
    Ok((settings, shared))
}

fn on_disk(data_dir: &Path) -> anyhow::Result<SpoolReport> {
    let status = DiskSpool::inspect(data_dir).context("cannot read the spool")?;
    Ok(SpoolReport { status, ..SpoolReport::default() })
}

async fn status(place: Place, json: bool) -> anyhow::Result<()> {
    let report = match &place.data_dir {
        Some(data_dir) => on_disk(data_dir)?,
        None => {
            let (settings, shared) = load(&place.config)?;
            // A server also knows why deliveries wait.
            match crate::disk::is_in_use(&settings.data_dir) {
                true if let Ok(report) = ask(&settings).await => report,
                _ => on_disk(&settings.data_dir)?.with_shared(shared.as_ref()).await,
            }
        }
    };
    if json {
        say!("{}", serde_json::to_string(&report)?)
    } else {
        say!("{}", describe(&report))
    }
    ensure!(report.uncounted.is_none(), "the shared spool could not be counted");
    Ok(())
}

async fn drain(place: Place, patience: Duration) -> anyhow::Result<()> {
    let mut loader = place.config.loader(Secrets::Services);
    let mut settings = loader.load()?;
    let is_own =
        |other: &PathBuf| other.canonicalize().ok() == settings.data_dir.canonicalize().ok();
    let mut other =
        place.data_dir.filter(|other| !is_own(other)).map(std::path::absolute).transpose()?;
    if let Some(volume) = other.as_ref().filter(|volume| crate::disk::is_in_use(volume)) {
        let report = on_disk(volume)?;
        bail!(
            "a server is using {}, and drains it by itself:\n{}",
            volume.display(),
            describe(&report)
        );
    }
    // Where nothing but the spool is local, the config's own folder need not exist on this host.
    let is_shared =
        settings.sink.kind != SinkKind::File && settings.ledger.kind != LedgerKind::Embedded;
    if let Some(volume) = other.take_if(|volume| is_shared && !volume.join("ledger").exists()) {
        loader.data_dir = Some(volume);
        settings = loader.load()?;
    }
    let _logger = log::start(Format::Text, tracing::Level::WARN, std::io::stderr());
    match Node::start(&settings, loader.metrics).await {
        Ok(node) => {
            let drained = async {
                node.hurry_spool().await;
                if let Some(volume) = &other {
                    node.take_over(volume).await.context(NOT_ALL_MOVED)?;
                }
                until_empty(patience, async || Ok(node.spool_report().await)).await
            };
            let drained = drained.await;
            let stopped = node.stop(Duration::from_secs(if drained.is_ok() { 5 } else { 0 })).await;
            drained.and(stopped)
        }
        Err(error) if error.is::<InUse>() => drain_through_server(&settings, other, patience).await,
        Err(error) => Err(error),
    }
}

const NOT_ALL_MOVED: &str =
    "not everything has left that folder; nothing is lost, so run this again";

async fn drain_through_server(
    settings: &Settings,
    data_dir: Option<PathBuf>,
    patience: Duration,
) -> anyhow::Result<()> {
    let failure = Mutex::new(Some("the server went away".to_owned()));
    let report = |cause: &Option<String>| {
        failure.lock().clone_from(cause);
        true
    };
    follow_server(settings, "spool/drain", &DrainOrder { data_dir }, report).await?;
    if let Some(cause) = failure.into_inner() {
        bail!("{NOT_ALL_MOVED}: {cause}");
    }
    let look = async || {
        let mut report = ask(settings).await?;
        // The server at that address may not be the one that holds this folder.
        if report.status.lanes.is_empty() {
            report.status = DiskSpool::inspect(&settings.data_dir)?;
        }
        Ok(report)
    };
    until_empty(patience, look).await
}

async fn discard(place: Place, order: discard::Order) -> anyhow::Result<()> {
    let (settings, shared) = match place.data_dir {
        Some(_) => (place.config.load(Secrets::None)?, None),
        None => load(&place.config)?,
    };
    let data_dir = place.data_dir.as_ref().unwrap_or(&settings.data_dir);
    let discarded = match Volume::open(data_dir, &settings.config.spool) {
        Ok(volume) => {
            let mut spools: Vec<Arc<dyn Spool>> = vec![volume.spool.clone()];
            spools.extend(shared.map(|shared| Arc::new(shared) as _));
            discard::carry_out(&spools, &order).await
        }
        Err(error) if error.is::<InUse>() && place.data_dir.is_none() => {
            let latest = Mutex::new(Discarded::default());
            let report = |discarded: &Discarded| {
                latest.lock().clone_from(discarded);
                true
            };
            follow_server(&settings, "spool/discard", &order, report).await?;
            latest.into_inner()
        }
        Err(error) => return Err(error),
    };
    let total: usize = discarded.counts.values().flat_map(|by_type| by_type.values()).sum();
    say!("{total} {}discarded.", if order.dry_run { "would be " } else { "" });
    for (source, by_type) in &discarded.counts {
        by_type.iter().for_each(|(event_type, count)| say!("{count:>8} × {source}  {event_type}"));
    }
    let cause =
        discarded.error.as_deref().or((!discarded.finished).then_some("the server went away"));
    cause.map_or(Ok(()), |cause| bail!("it did not finish, and is safe to run again: {cause}"))
}

async fn until_empty(
    patience: Duration,
    look: impl AsyncFn() -> anyhow::Result<SpoolReport>,
) -> anyhow::Result<()> {
    let (mut fewest, mut progressed, mut shown) = (usize::MAX, Instant::now(), Instant::now());
    loop {
        let report = look().await?;
        let left = report.status.records()
            + report.notes as usize
            + usize::from(report.uncounted.is_some());
        if left == 0 {
            say!("{}", describe(&report));
            return Ok(());
        } else if left < fewest {
            (fewest, progressed) = (left, Instant::now());
        } else if progressed.elapsed() > patience {
            bail!(
                "the spool is not draining; nothing is lost, so mend this and run it again:\n{}",
                describe(&report)
            );
        }
        if shown.elapsed() > Duration::from_secs(2) {
            eprintln!("{left} left");
            shown = Instant::now();
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn ask(settings: &Settings) -> anyhow::Result<SpoolReport> {
    Ok(ask_server(settings, "spool", None).await?.json().await?)
}

fn describe(report: &SpoolReport) -> String {
    let mut lines = Vec::new();
    for lane in &report.status.lanes {
        let age = humantime::format_duration(Duration::from_secs(
            now_ms().saturating_sub(lane.oldest_ms) / 1000,
        ));
        lines.push(format!(
            "{}: {} waiting, {}, the oldest for {age}",
            lane.lane,
            lane.records,
            ByteSize(lane.bytes)
        ));
        lines.extend(lane.last_failure.as_ref().map(|cause| format!("  last failure: {cause}")));
    }
    if report.notes > 0 {
        lines.push(format!("entries for the ledger: {} waiting", report.notes));
    }
    lines.extend(
        report.uncounted.as_ref().map(|cause| format!("the shared spool is unknown: {cause}")),
    );
    if lines.is_empty() {
        lines.push("The spool is empty.".into());
    } else {
        lines.extend(report.outage.clone());
    }
    if report.status.damaged_files > 0 {
        lines.push(format!("files kept as *.damaged: {}", report.status.damaged_files));
    }
    lines.join("\n")
}
