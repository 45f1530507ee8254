use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{bail, ensure};
use parking_lot::Mutex;

use super::{ConfigOption, follow_server, require_ledger, say, source_named, tail, write_out};
use crate::config::Settings;
use crate::disk::InUse;
use crate::event::Received;
use crate::event::text::printable;
use crate::quarantine::{Action, Census, Filter, Group, Listing, Order, Progress, Tally};
use crate::server::Node;
use crate::settings::Secrets;
use crate::sink::{Reader, encode_line};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Count what is held, by source, type and cause
    List {
        #[command(flatten)]
        selection: Selection,
        /// A JSON object on each line
        #[arg(long)]
        json: bool,
    },
    /// Show held messages with their bodies
    Show {
        /// A delivery ID
        id: Option<String>,
        #[command(flatten)]
        selection: Selection,
        /// Stop after this many
        #[arg(short = 'n', long, value_name = "N", default_value = "1")]
        count: usize,
        /// A structured CloudEvent on each line
        #[arg(long)]
        json: bool,
    },
    /// Validate again, and publish what now passes under its original ID and time
    Release {
        #[command(flatten)]
        selection: Selection,
        /// Also release what `repeats = "quarantine"` held back
        #[arg(long)]
        repeats: bool,
        /// Say what would happen, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Remove held messages for good
    Discard {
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
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    config: ConfigOption,
}

impl Selection {
    fn load(&self) -> anyhow::Result<(Settings, Reader)> {
        let settings = self.config.load(Secrets::Services)?;
        let reader = Reader::new(&settings.sink, settings.bodies.as_ref())?;
        Ok((settings, reader))
    }

    /// Visits what the filter matches, until `visit` returns false.
    async fn each(
        &self,
        settings: &Settings,
        reader: &Reader,
        mut visit: impl AsyncFnMut(Received) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let held = reader
            .quarantine(&settings.sources.destinations(), self.filter.source.as_deref())
            .await?;
        let (mut held, mut has_matched) = (Listing::new(held, &self.filter), false);
        while let Some(message) = held.next().await? {
            has_matched = true;
            if !visit(message).await? {
                break;
            }
        }
        held.close().await?;
        // A source that has been removed may still have messages, so only a miss shows a typo.
        let name = self.filter.source.as_deref().filter(|_| !has_matched);
        name.map(|name| source_named(settings, name)).transpose().map(drop)
    }
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::List { selection, json } => list(&selection, json).await,
        Command::Show { id, mut selection, count, json } => {
            selection.filter.ids.extend(id);
            show(&selection, count, json).await
        }
        Command::Release { selection, repeats, dry_run } => {
            change(selection, Action::Release { repeats }, dry_run).await
        }
        Command::Discard { selection, all, dry_run } => {
            ensure!(
                all || dry_run || selection.filter != Filter::default(),
                "this cannot be undone; give a filter such as --source or --id, or --all"
            );
            change(selection, Action::Discard, dry_run).await
        }
    }
}

async fn list(selection: &Selection, json: bool) -> anyhow::Result<()> {
    let (settings, reader) = selection.load()?;
    let mut census = Census::default();
    let count = async |message: Received| {
        census.add(&message);
        Ok(true)
    };
    selection.each(&settings, &reader, count).await?;
    let mut heading = None;
    for tally in census.into_tallies() {
        if json {
            say!("{}", serde_json::to_string(&tally)?);
            continue;
        }
        let Tally { group: Group { source, event_type, cause }, count, first_id } = tally;
        let own = format!("{source}  {event_type}");
        if heading.as_ref() != Some(&own) {
            say!("{}", heading.insert(own));
        }
        say!("{count:>8} × {cause}  (first: {first_id})");
    }
    if heading.is_none() && !json {
        say!(
            "Nothing {}is in quarantine.",
            if selection.filter == Filter::default() { "" } else { "like that " }
        );
    }
    Ok(())
}

async fn show(selection: &Selection, count: usize, json: bool) -> anyhow::Result<()> {
    let (settings, reader) = selection.load()?;
    let mut shown = 0;
    let print = async |mut message: Received| {
        reader.fetch_body(&mut message).await?;
        if json {
            write_out(&encode_line(&message));
        } else {
            tail::show_attributes(&message);
            String::from_utf8_lossy(&message.body)
                .lines()
                .for_each(|line| say!("{}", printable(&line.replace('\t', "  "), usize::MAX)));
        }
        shown += 1;
        Ok(shown < count)
    };
    selection.each(&settings, &reader, print).await?;
    ensure!(
        shown > 0,
        "nothing like that is in quarantine; `hookbus quarantine list` shows what is"
    );
    Ok(())
}

async fn change(selection: Selection, action: Action, dry_run: bool) -> anyhow::Result<()> {
    let (settings, reader) = selection.load()?;
    require_ledger(&settings)?;
    let mut total = 0;
    let is_unknown = |name: &String| settings.sources.named(name).is_none();
    if std::io::stderr().is_terminal() || selection.filter.source.as_ref().is_some_and(is_unknown) {
        let count = async |_| {
            total += 1;
            Ok(true)
        };
        selection.each(&settings, &reader, count).await?;
    }
    let (order, latest) =
        (Order { action, filter: selection.filter, dry_run }, Mutex::new(Progress::default()));
    let report = |progress: &Progress| {
        draw_bar(progress, if std::io::stderr().is_terminal() { total } else { 0 });
        *latest.lock() = progress.clone();
        true
    };
    match Node::for_command(&settings, dry_run).await {
        Ok(engine) => {
            engine.releaser().carry_out(&order, report).await;
            engine.stop(Duration::from_secs(5)).await?;
        }
        Err(error) if error.is::<InUse>() => {
            follow_server(&settings, "quarantine", &order, report).await?
        }
        Err(error) => return Err(error),
    }
    summarise(&latest.into_inner(), &order)
}

fn draw_bar(progress: &Progress, total: usize) {
    const WIDTH: usize = 30;
    let handled = progress.released
        + progress.published_before
        + progress.discarded
        + progress.still_held.values().sum::<usize>();
    if let Some(filled) = (WIDTH * handled.min(total)).checked_div(total) {
        eprint!(
            "\r[{:WIDTH$}] {handled}/{total}{}",
            "=".repeat(filled),
            if progress.finished { "\n" } else { "" }
        );
    }
}

fn summarise(progress: &Progress, order: &Order) -> anyhow::Result<()> {
    let would = if order.dry_run { "would be " } else { "" };
    match order.action {
        Action::Discard => say!("{} {would}discarded.", progress.discarded),
        Action::Release { .. } => {
            let held: usize = progress.still_held.values().sum();
            say!(
                "{} {would}released, {} published before, {held} still held.",
                progress.released,
                progress.published_before
            );
        }
    }
    progress.still_held.iter().for_each(|(cause, count)| say!("{count:>8} × {cause}"));
    match &progress.error {
        None if progress.finished => Ok(()),
        cause => bail!(
            "it did not finish, and is safe to run again: {}",
            cause.as_deref().unwrap_or("the server went away")
        ),
    }
}
