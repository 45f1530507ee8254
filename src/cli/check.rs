use anyhow::ensure;
use bytesize::ByteSize;

use super::{ConfigOption, say, url_of};
use crate::config::Settings;
use crate::ledger::{LedgerKind, LedgerSettings};
use crate::settings::Secrets;
use crate::sink::{Sink, SinkSettings};
use crate::telemetry::Finding;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    config: ConfigOption,
    /// Do not read secrets or certificates, as in CI where there are none
    #[arg(long, conflicts_with = "connect")]
    no_secrets: bool,
    /// Also reach the broker and the ledger, and inspect the destinations. Creates nothing
    #[arg(long)]
    connect: bool,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut loader =
        options.config.loader(if options.no_secrets { Secrets::None } else { Secrets::All });
    let settings = loader.load()?;
    for warning in &settings.warnings {
        say!("warning: {warning}");
    }
    for source in settings.sources.iter() {
        let schemas: usize = source.schemas.folders.iter().map(|folder| folder.len()).sum();
        let ways = [
            source.takes_webhooks().then(|| format!("at {}", url_of(&settings, source))),
            source.reconcile.as_ref().map(|reconcile| format!("polled at {}", reconcile.api.url)),
            source.socket.as_ref().map(|_| "over Socket Mode".into()),
        ];
        say!(
            "{}: {} {}, schemas: {schemas}",
            source.name,
            source.sender.profile().name,
            ways.into_iter().flatten().collect::<Vec<_>>().join(" and ")
        );
    }
    let sink = SinkSettings { dry_run: true, ..settings.sink.clone() }.open();
    if options.connect {
        let findings = inspect(&settings, &*sink).await;
        for finding in &findings {
            say!("{}: {}", if finding.blocks { "error" } else { "warning" }, finding.message);
        }
        ensure!(
            !findings.iter().any(|finding| finding.blocks),
            "deliveries would wait in the spool until the errors above are mended"
        );
    }
    let (largest, fits) = (settings.sink.max_body_bytes, sink.inline_limit_bytes());
    if largest > fits && settings.bodies.is_none() && sink.body_store().is_none() {
        say!(
            "warning: bodies of up to {} are accepted, but the broker takes {}, so a larger one would stay in the spool; set `bodies.url`",
            ByteSize(largest as u64),
            ByteSize(fits as u64)
        );
    }
    say!("{} is ok", loader.path.display());
    Ok(())
}

async fn inspect(settings: &Settings, sink: &dyn Sink) -> Vec<Finding> {
    let or_error = |findings: anyhow::Result<_>| {
        findings.unwrap_or_else(|error| vec![Finding::blocking(format!("{error:#}"))])
    };
    let destinations = settings.sources.destinations();
    let mut findings = or_error(
        async {
            Ok([sink.prepare(&destinations).await?, sink.missing_permissions(&destinations).await?]
                .concat())
        }
        .await,
    );
    // The embedded one may be open in a running server.
    if settings.ledger.kind != LedgerKind::Embedded {
        let ledger = LedgerSettings { dry_run: true, ..settings.ledger.clone() }.open(0);
        findings.extend(or_error(
            async { Ok([ledger.prepare().await?, ledger.missing_permissions().await?].concat()) }
                .await,
        ));
    }
    findings.extend(
        settings
            .bodies
            .as_ref()
            .and_then(|bodies| bodies.open().err())
            .map(|error| Finding::blocking(format!("{error:#}"))),
    );
    findings
}
