use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::forward::{self, Forwarder};
use super::send::Request;
use super::{DEV_CONFIG, say, scaffold, url_of};
use crate::config::{Loader, Settings};
use crate::ingress::listener::reachable;
use crate::sender;
use crate::server::{Server, stop_signal};
use crate::settings::Secrets;
use crate::telemetry::log::{self, Format, Logger};

#[derive(clap::Args)]
pub struct Options {
    /// The config to run, which is written if it is not there
    #[arg(short, long, value_name = "FILE", default_value = DEV_CONFIG)]
    config: PathBuf,
    /// Post each published event to your own service, as a CloudEvent in binary mode
    #[arg(long, value_name = "URL", value_parser = forward::parse_url)]
    forward_to: Option<url::Url>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let stop = stop_signal()?;
    let first_run = !options.config.exists();
    if first_run {
        write_config(&options.config)?;
        say!(
            "Wrote {}, with a source and a new secret for each of six senders.",
            options.config.display()
        );
    }
    let mut loader = Loader::new(&options.config, Secrets::All);
    loader.is_dev = true;
    let settings = loader.load()?;
    ensure!(
        settings.listen.ip().is_loopback(),
        "`dev` serves on loopback only; use `hookbus serve` for {}",
        settings.listen
    );
    say!("");
    for source in settings.sources.iter().filter(|source| source.takes_webhooks()) {
        say!("  {:18} {}", source.name, url_of(&settings, source));
    }
    say!("");
    let logger = log::start(Format::Text, tracing::Level::INFO, std::io::stdout());
    let forwarder = options.forward_to.map(|url| Forwarder::new(&settings, url)).transpose()?;
    let server = Server::bind(loader, settings.clone()).await?;
    let admin_address = reachable(server.admin_address()?);
    let mut serving = tokio::spawn(server.run(stop));
    if let Some(forwarder) = forwarder {
        // Before the samples, so that they are forwarded too.
        tokio::select! {
            feed = forwarder.follow() => drop(tokio::spawn(forwarder.run(feed))),
            stopped = &mut serving => return stopped?,
        }
    }
    if first_run {
        send_samples(&settings, &logger).await?;
    }
    let config = if options.config == Path::new(DEV_CONFIG) {
        String::new()
    } else {
        format!(" --config {}", options.config.display())
    };
    logger.flush();
    match settings.inspector.off_because {
        None => say!("\nThe inspector is at http://{admin_address}/"),
        Some(reason) => say!("\nThe inspector is off: {reason}."),
    }
    say!(
        "Messages go to {}. In another terminal, try:",
        settings.data_dir.join(format!("{}.jsonl", settings.sink.prefix)).display()
    );
    say!(
        "  hookbus send stripe invoice.paid{config}\n  hookbus tail --from-start{config}\nCtrl-C stops it.\n"
    );
    serving.await?
}

fn write_config(path: &Path) -> anyhow::Result<()> {
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let listeners = [8080, 9090].map(|usual| bind(usual).or_else(|_| bind(0)));
    let [listen, admin] = listeners.map(|listener| listener?.local_addr());
    let (listen, admin) = (listen?, admin?);
    let top = format!(
        "listen = \"{listen}\"\nadmin_listen = \"{admin}\"\npublic_url = \"http://{listen}\" # behind a tunnel, put its URL here\n\n[shutdown]\ngrace = \"0s\"\n"
    );
    if path == Path::new(DEV_CONFIG) {
        scaffold::write_new(&path.with_file_name(".gitignore"), b"*\n", 0o644)?;
    }
    let senders: Vec<_> =
        sender::catalogue::STARTERS.into_iter().filter_map(sender::find).collect();
    scaffold::write(path, &top, &senders)
}

async fn send_samples(settings: &Settings, logger: &Logger) -> anyhow::Result<()> {
    for source in settings.sources.iter() {
        let request = Request::sign(settings, source, source.sender.usual_type(), None, None)?;
        request
            .post(&settings.local_url, true)
            .await
            .with_context(|| format!("the sample for {} did not go through", source.name))?;
        logger.flush();
    }
    Ok(())
}
