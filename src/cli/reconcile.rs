use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{ConfigOption, follow_server, require_ledger, say, source_named};
use crate::pull::{self, Order, Tally};
use crate::server::Node;
use crate::settings::{Period, Secrets};
use crate::telemetry::log::{self, Format};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hookbus reconcile code --since 6h --dry-run\n  hookbus reconcile billing --since 2027-03-01T00:00:00Z"
)]
pub struct Options {
    /// A source with a `reconcile` section
    source: String,
    /// How far back to look, as a duration or a moment. It may be before the source existed
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Timestamp,
    /// Say what is missing, and publish nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    config: ConfigOption,
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let ago = Period::try_from(text.to_owned()).map(|period| Timestamp::now() - period.0);
    ago.or_else(|_| text.parse())
        .or(Err("write a duration such as 6h, or a moment such as 2027-03-01T00:00:00Z"))
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let settings = options.config.load(Secrets::None)?;
    let window = source_named(&settings, &options.source)?
        .reconcile
        .as_ref()
        .with_context(|| format!("add a [sources.{}.reconcile] section first", options.source))?
        .window;
    if options.since < Timestamp::now() - window - Duration::from_secs(60) {
        eprintln!("The sender lists only the last {}.", humantime::format_duration(window));
    }
    let order = Order { source: options.source, since: options.since, dry_run: options.dry_run };
    let (latest, shown) = (Mutex::new(Tally::default()), Mutex::new(Instant::now()));
    let report = |tally: &Tally| {
        show_progress(tally, &mut shown.lock());
        *latest.lock() = tally.clone();
        true
    };
    if crate::disk::is_in_use(&settings.data_dir) {
        follow_server(&settings, "reconcile", &order, report).await?;
    } else {
        let settings = options.config.load(Secrets::ToReconcile(order.source.clone()))?;
        require_ledger(&settings)?;
        let _logger = log::start(Format::Text, tracing::Level::WARN, std::io::stderr());
        let engine = Node::for_command(&settings, order.dry_run).await?;
        pull::carry_out(&engine.pull_services(), &order, report).await;
        engine.stop(Duration::from_secs(if order.dry_run { 0 } else { 5 })).await?;
    }
    let tally = latest.into_inner();
    if options.json {
        say!("{}", serde_json::to_string(&tally)?);
    } else {
        summarise(&tally, order.dry_run);
    }
    if let Some(cause) = &tally.error {
        bail!("it is incomplete, and safe to run again: {cause}");
    }
    ensure!(tally.finished, "the server went away; this is safe to run again");
    Ok(())
}

fn show_progress(tally: &Tally, shown: &mut Instant) {
    let line = format!(
        "{} of {} lists read: {} known, {} missing, {} published",
        tally.lists_done, tally.lists, tally.known, tally.missing, tally.published
    );
    if std::io::stderr().is_terminal() {
        eprint!("\r{line}{}", if tally.finished { "\n" } else { "" });
    } else if shown.elapsed() > Duration::from_secs(5) {
        eprintln!("{line}");
        *shown = Instant::now();
    }
}

fn summarise(tally: &Tally, dry_run: bool) {
    let Tally { known, missing, published, quarantined, asked_for, .. } = tally;
    say!("{} listed: {known} known, {missing} missing.", known + missing);
    if dry_run {
        tally.examples.iter().for_each(|(id, event_type)| say!("  {id}  {event_type}"));
        if *missing > tally.examples.len() {
            say!("  and {} more", missing - tally.examples.len());
        }
    } else if *missing > 0 {
        say!(
            "{published} published, {quarantined} quarantined, {asked_for} to be delivered again."
        );
    }
}
