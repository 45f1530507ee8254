use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use parking_lot::Mutex;
use serde::Serialize;

use super::{ConfigOption, ask_server, follow_server, say};
use crate::admin::Rebuilding;
use crate::clock::timestamp;
use crate::config::{Loader, Settings};
use crate::dedupe::Copied;
use crate::disk::{self, InUse};
use crate::ledger::{LedgerKind, LedgerSettings, Store, Usage};
use crate::server::LedgerTool;
use crate::settings::{Period, Secrets};
use crate::spool::Spool;

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show its entries, its size, and when it will be full at the present rate
    Status {
        #[command(flatten)]
        config: ConfigOption,
        /// How long to watch it grow
        #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = |text: &str| Period::try_from(text.to_owned()))]
        over: Period,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Copy every entry of another ledger into the configured one. It is safe to run again
    Copy {
        #[command(flatten)]
        config: ConfigOption,
        /// The config that names the old ledger
        #[arg(long, value_name = "FILE")]
        from: PathBuf,
    },
    /// End a move whose old ledger is gone. The configured one then counts as having lost records
    AbandonMove {
        #[command(flatten)]
        config: ConfigOption,
    },
    /// Refill it from the messages on the bus. It is safe beside running servers
    Rebuild {
        #[command(flatten)]
        config: ConfigOption,
    },
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Status { config, over, json } => {
            status(&config.load(Secrets::Services)?, over.0, json).await
        }
        Command::Copy { config, from } => {
            let old = Loader::new(&from, Secrets::Services).load();
            copy(
                &old.with_context(|| from.display().to_string())?,
                &config.load(Secrets::Services)?,
            )
            .await
        }
        Command::AbandonMove { config } => {
            let settings = config.load(Secrets::Services)?;
            let tool = LedgerTool::open(&settings).await?;
            tool.run(tool.dedupe.abandon_move(&settings.sources)).await?;
            say!("The move has ended. The servers refill the ledger if the bus keeps a history.");
            Ok(())
        }
        Command::Rebuild { config } => rebuild(&config.load(Secrets::Services)?).await,
    }
}

#[derive(Serialize)]
struct Status {
    #[serde(flatten)]
    usage: Usage,
    bytes_per_day: f64,
    /// Absent if it has no limit, or does not grow.
    full_in_seconds: Option<u64>,
}

async fn status(settings: &Settings, over: Duration, json: bool) -> anyhow::Result<()> {
    let is_embedded = settings.ledger.kind == LedgerKind::Embedded;
    let store = match is_embedded && disk::is_in_use(&settings.data_dir) {
        true => None,
        false => Some(open_to_read(settings).await?),
    };
    let measure = async || match &store {
        Some(store) => store.usage().await,
        None => Ok(ask_server(settings, "ledger", None).await?.json().await?),
    };
    let (before, started) = (measure().await?, Instant::now());
    if !is_embedded || store.is_none() {
        tokio::time::sleep(over).await;
    }
    let usage: Usage = measure().await?;
    let rate = (usage.bytes as f64 - before.bytes as f64) / started.elapsed().as_secs_f64();
    let room = usage.limit_bytes.map(|limit| limit.saturating_sub(usage.bytes));
    let full_in_seconds = room.filter(|_| rate > 0.0).map(|room| (room as f64 / rate) as u64);
    let status = Status { usage, bytes_per_day: (rate * 86_400.0).round(), full_in_seconds };
    if json {
        say!("{}", serde_json::to_string(&status)?);
        return Ok(());
    }
    say!(
        "{}: about {} entries, {}",
        settings.ledger.kind.name(),
        usage.entries,
        ByteSize(usage.bytes)
    );
    say!(
        "limit: {}",
        usage.limit_bytes.map_or("none that hookbus can see".into(), |it| ByteSize(it).to_string())
    );
    match full_in_seconds {
        _ if rate <= 0.0 => say!("It is not growing."),
        None => {
            say!("It grows by {} a day at the present rate.", ByteSize(status.bytes_per_day as u64))
        }
        Some(seconds) => say!(
            "It grows by {} a day, and is full in {} at that rate.",
            ByteSize(status.bytes_per_day as u64),
            humantime::format_duration(Duration::from_secs(seconds / 60 * 60))
        ),
    }
    Ok(())
}

/// It creates nothing.
async fn open_to_read(settings: &Settings) -> anyhow::Result<Arc<dyn Store>> {
    let folder = settings.data_dir.join("ledger");
    ensure!(
        settings.ledger.kind != LedgerKind::Embedded || folder.exists(),
        "{} holds no ledger",
        settings.data_dir.display()
    );
    let store = LedgerSettings { dry_run: true, ..settings.ledger.clone() }.open(0);
    store.prepare().await.map(|_| store)
}

async fn with_progress<T>(count: &AtomicU64, what: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(PROGRESS_EVERY, &mut work).await {
            Ok(result) => return result,
            Err(_) => eprintln!("{} {what}", count.load(Relaxed)),
        }
    }
}

async fn copy(old: &Settings, new: &Settings) -> anyhow::Result<()> {
    let is_embedded = old.ledger.kind == LedgerKind::Embedded;
    let advice = if is_embedded {
        "cannot open the old ledger; stop the server that uses it"
    } else {
        "cannot open the old ledger"
    };
    let from = open_to_read(old).await.context(advice)?;
    let (tool, entries) = (LedgerTool::open(new).await?, AtomicU64::new(0));
    let spooled = async {
        let Some(spool) = old.shared_spool() else { return Ok(0) };
        Ok(spool.status().await?.records())
    };
    let copy =
        tool.run(tool.dedupe.copy_from(&*from, is_embedded, &new.sources, spooled, &entries));
    let copied = with_progress(&entries, "entries copied", copy).await;
    let copied = copied.context("the copy did not finish, and is safe to run again")?;
    say!("{} entries copied.", entries.load(Relaxed));
    if copied == Copied::WhileInUse {
        say!(
            "The old ledger is still in use. Move every replica to the new one, and then run this again. Until then, replicas on the new ledger mark each delivery indoubt."
        );
        return Ok(());
    }
    say!("The move is complete, and nothing uses the old ledger.");
    Ok(())
}

async fn rebuild(settings: &Settings) -> anyhow::Result<()> {
    let messages = AtomicU64::new(0);
    let rebuild = async {
        match LedgerTool::open(settings).await {
            Ok(tool) => {
                tool.run(tool.dedupe.rebuild(&settings.sources, &tool.bodies, &messages)).await
            }
            Err(error) if error.is::<InUse>() => {
                let result = Mutex::new(Err(anyhow::anyhow!("the server went away")));
                let report = |progress: &Rebuilding| {
                    match progress {
                        Rebuilding::Reading(count) => messages.store(*count, Relaxed),
                        Rebuilding::Finished(refilled) => *result.lock() = Ok(*refilled),
                        Rebuilding::Failed(cause) => {
                            *result.lock() = Err(anyhow::anyhow!("{cause}"))
                        }
                    }
                    true
                };
                follow_server(settings, "ledger/rebuild", &(), report).await?;
                result.into_inner()
            }
            Err(error) => Err(error),
        }
    };
    let refilled = with_progress(&messages, "messages read", rebuild).await?;
    say!("The ledger is refilled from {} messages.", refilled.messages);
    if let Some(until_ms) = refilled.forgotten_until_ms {
        say!("The bus no longer has the messages from before {}.", timestamp(until_ms));
    }
    Ok(())
}
