//! The command line.

mod asyncapi;
mod check;
mod destinations;
mod dev;
mod explain;
mod forward;
mod init;
mod ledger;
mod quarantine;
mod reconcile;
mod saved_request;
mod scaffold;
mod schema;
mod send;
mod senders;
mod serve;
mod spool;
mod tail;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context;
use clap::{Args, Parser, Subcommand};

use crate::config::{Loader, Settings};
use crate::ingress::listener::reachable;
use crate::ledger::LedgerKind;
use crate::settings::Secrets;
use crate::source::Source;

const DEFAULT_CONFIG: &str = "hookbus.toml";
const DEV_CONFIG: &str = "hookbus-dev/hookbus.toml";

/// Prints a line. A reader that has gone away, as `head` does, ends the program quietly.
macro_rules! say {
    ($($text:tt)*) => { $crate::cli::write_out(format!("{}\n", format_args!($($text)*)).as_bytes()) };
}
use say;

fn write_out(bytes: &[u8]) {
    use std::io::Write;
    if let Err(error) = std::io::stdout().write_all(bytes) {
        let reader_left = error.kind() == std::io::ErrorKind::BrokenPipe;
        if !reader_left {
            eprintln!("error: cannot write the output: {error}");
        }
        std::process::exit(i32::from(!reader_left));
    }
}

#[derive(Parser)]
#[command(version, about, after_help = "New here? Run `hookbus dev`.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Try hookbus with no set-up: a local config, sample deliveries, and a file for a broker
    Dev(dev::Options),
    /// Write a config to start from, with secrets and example schemas
    Init(init::Options),
    /// Take webhooks and publish them
    Serve(serve::Options),
    /// Report every fault in a config and its schemas
    Check(check::Options),
    /// Sign a delivery as the source's sender would, and post it
    Send(send::Options),
    /// Say why a saved request is rejected
    Explain(explain::Options),
    /// List the built-in senders, or show how to set one up
    Senders(senders::Options),
    /// Watch messages on the bus, without taking them from any subscriber
    Tail(tail::Options),
    /// Import, draft or test JSON Schemas
    #[command(subcommand)]
    Schema(schema::Command),
    /// Describe the destinations, headers and schemas of a config as an AsyncAPI 3 document
    Asyncapi(asyncapi::Options),
    /// See, publish or discard the deliveries that wait in the spool
    #[command(subcommand)]
    Spool(spool::Command),
    /// See, release or discard the deliveries that failed their schema
    #[command(subcommand)]
    Quarantine(quarantine::Command),
    /// See how full the ledger is, copy another one into it, or refill it from the bus
    #[command(subcommand)]
    Ledger(ledger::Command),
    /// Fetch from GitHub or Stripe the events that never arrived
    Reconcile(reconcile::Options),
    /// Print the commands that create the topics, streams, queues and tables, where hookbus may not
    Destinations(destinations::Options),
}

#[derive(Args)]
struct ConfigOption {
    /// The config file [default: hookbus.toml, or else the one that `dev` wrote]
    #[arg(short, long, value_name = "FILE", env = "HOOKBUS_CONFIG")]
    config: Option<PathBuf>,
}

impl ConfigOption {
    fn loader(&self, secrets: Secrets) -> Loader {
        let only_dev = !Path::new(DEFAULT_CONFIG).exists() && Path::new(DEV_CONFIG).exists();
        Loader::new(
            self.config.as_deref().unwrap_or(Path::new(if only_dev {
                DEV_CONFIG
            } else {
                DEFAULT_CONFIG
            })),
            secrets,
        )
    }

    fn load(&self, secrets: Secrets) -> anyhow::Result<Settings> {
        Ok(self.loader(secrets).load()?)
    }
}

fn source_named<'a>(settings: &'a Settings, name: &str) -> anyhow::Result<&'a Arc<Source>> {
    settings.sources.named(name).with_context(|| {
        let names: Vec<_> = settings.sources.iter().map(|source| &*source.name).collect();
        format!("the config has no source `{name}`; it has {}", names.join(", "))
    })
}

/// A call to the admin API of the server that holds the data folder.
async fn ask_server(
    settings: &Settings,
    path: &str,
    post: Option<&serde_json::Value>,
) -> anyhow::Result<reqwest::Response> {
    let address = reachable(settings.admin_listen);
    let client = crate::http_client::builder().no_proxy().build()?;
    let url = format!("http://{address}/api/{path}");
    let mut request = post.map_or_else(|| client.get(&url), |body| client.post(&url).json(body));
    if let Some(place) = &settings.inspector.token_place {
        let token = crate::settings::read_now(place);
        request = request.bearer_auth(
            token.context("cannot read `inspector.token`, which the server asks for")?.expose(),
        );
    }
    let answer = async {
        Ok(tokio::time::timeout(std::time::Duration::from_secs(10), request.send())
            .await??
            .error_for_status()?)
    };
    answer.await.map_err(|error: anyhow::Error| {
        error.context(format!(
            "the server of {} does not answer at {address}; run this where that server runs",
            settings.data_dir.display()
        ))
    })
}

/// Gives the server an order, and passes on each line of its progress.
async fn follow_server<Progress: serde::de::DeserializeOwned>(
    settings: &Settings,
    path: &str,
    order: &impl serde::Serialize,
    report: impl Fn(&Progress) -> bool,
) -> anyhow::Result<()> {
    let mut answer = ask_server(settings, path, Some(&serde_json::to_value(order)?)).await?;
    let mut unread = Vec::new();
    while let Ok(Some(chunk)) = answer.chunk().await {
        unread.extend_from_slice(&chunk);
        while let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
            report(
                &serde_json::from_slice(unread.drain(..=end).as_slice())
                    .context("the server's answer is unreadable")?,
            );
        }
    }
    Ok(())
}

fn require_ledger(settings: &Settings) -> anyhow::Result<()> {
    anyhow::ensure!(
        settings.ledger.kind != LedgerKind::Embedded || settings.data_dir.join("ledger").exists(),
        "{} holds no ledger, and without it a delivery could be published twice; run this where the server runs, or start the server once",
        settings.data_dir.display()
    );
    Ok(())
}

/// A file, or standard input for `-`.
fn open_input(path: &Path) -> std::io::Result<Box<dyn std::io::Read>> {
    Ok(if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) })
}

fn url_of(settings: &Settings, source: &Source) -> String {
    source.url(&settings.local_url)
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let _ = Arc::unwrap_or_clone(crate::settings::crypto()).install_default();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        // A core is left to the broker's client, the ledger and big bodies. A worker that had to
        // share one with them would cost more in hand-overs than it gains.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        runtime.worker_threads((cores - 1).max(1));
    }
    let result = runtime
        .enable_all()
        .max_blocking_threads(64)
        .build()
        .map_err(anyhow::Error::from)
        .and_then(|runtime| {
            let result = runtime.block_on(run(command));
            // A broker's client may still be blocked in a call that no longer matters.
            runtime.shutdown_background();
            result
        });
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Dev(options) => dev::run(options).await,
        Command::Init(options) => init::run(&options),
        Command::Serve(options) => serve::run(options).await,
        Command::Check(options) => check::run(options).await,
        Command::Send(options) => send::run(options).await,
        Command::Explain(options) => explain::run(&options),
        Command::Senders(options) => senders::run(&options).await,
        Command::Tail(options) => tail::run(options).await,
        Command::Quarantine(command) => quarantine::run(command).await,
        Command::Ledger(command) => ledger::run(command).await,
        Command::Reconcile(options) => reconcile::run(options).await,
        Command::Destinations(options) => destinations::run(&options),
        Command::Schema(command) => schema::run(command).await,
        Command::Asyncapi(options) => asyncapi::run(&options),
        Command::Spool(command) => spool::run(command).await,
    }
}
