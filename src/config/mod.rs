//! The config file as a whole: its shape, and the checked settings that come of it.

mod document;

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::admin::inspector::{self, InspectorConfig, InspectorSettings};
use crate::blob::{BodiesConfig, BodiesSettings};
use crate::ingress::{FrontSettings, LimitsConfig, TlsConfig, listener};
use crate::ledger::{LedgerConfig, LedgerSettings};
use crate::schema::Library;
use crate::sender::Description;
use crate::settings::{Checker, Period, Secrets};
use crate::sink::{SinkConfig, SinkKind, SinkSettings};
use crate::source::{GITHUB_ACTIVITY, Network, SourceConfig, Sources, Surroundings};
use crate::spool::{SharedSpool, SpoolConfig};
use crate::telemetry::metrics::Metrics;
use crate::telemetry::traces::{Collector, TracingConfig};
use document::Document;

/// The configuration of hookbus.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
// Without senders of its own, a mistyped sender can be refused by the schema alone.
#[schemars(extend("if" = { "required": ["senders"] }, "else" = built_in_senders_only()))]
pub struct Config {
    /// Where senders connect. Default: "0.0.0.0:8080".
    pub listen: Option<Address>,
    /// Health, metrics, the admin API and the inspector. Default: "127.0.0.1:9090".
    pub admin_listen: Option<Address>,
    /// The URL under which senders reach `listen`. Required for senders that sign it.
    pub public_url: Option<String>,
    /// Holds the spool, the embedded ledger and the file sink. Default: "data".
    pub data_dir: Option<PathBuf>,
    /// Holds a folder of JSON Schemas for each source or sender. Default: "schemas", if it exists.
    pub schemas_dir: Option<PathBuf>,
    /// The proxies whose `X-Forwarded-For` is believed. Default: none.
    pub trusted_proxies: Vec<Network>,
    pub tls: Option<TlsConfig>,
    pub sink: SinkConfig,
    pub ledger: LedgerConfig,
    pub spool: SpoolConfig,
    pub bodies: Option<BodiesConfig>,
    pub limits: LimitsConfig,
    pub shutdown: ShutdownConfig,
    pub tracing: Option<TracingConfig>,
    pub inspector: InspectorConfig,
    /// Senders that are not built in, by name.
    pub senders: BTreeMap<String, Description>,
    /// The endpoints, by name. A name is part of its dedupe key and its destination.
    pub sources: BTreeMap<String, SourceConfig>,
}

fn built_in_senders_only() -> serde_json::Value {
    let names: Vec<_> = crate::sender::catalogue::names().chain([GITHUB_ACTIVITY]).collect();
    let source = serde_json::json!({ "properties": { "sender": { "enum": names } } });
    serde_json::json!({ "properties": { "sources": { "additionalProperties": source } } })
}

/// An IP address and a port.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct Address(SocketAddr);

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse().map(Self).map_err(
            |_| "write an IP address and a port, such as \"0.0.0.0:8080\" or \"127.0.0.1:8080\"",
        )
    }
}

/// What happens on SIGTERM.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct ShutdownConfig {
    /// How long to go on serving while unready, so that load balancers notice. Default: "5s".
    pub grace: Period,
    /// How long after that to finish requests and drain the spool. Default: "20s".
    pub timeout: Period,
}

impl Default for ShutdownConfig {
    fn default() -> Self {
        Self { grace: Period::seconds(5), timeout: Period::seconds(20) }
    }
}

/// A config without faults.
#[derive(Clone)]
pub struct Settings {
    pub config: Config,
    pub listen: SocketAddr,
    pub admin_listen: SocketAddr,
    /// Where a program on this host reaches `listen`.
    pub local_url: String,
    pub data_dir: PathBuf,
    pub schemas_dir: PathBuf,
    pub sink: SinkSettings,
    pub ledger: LedgerSettings,
    pub bodies: Option<BodiesSettings>,
    pub front: FrontSettings,
    pub tracing: Option<Collector>,
    pub inspector: InspectorSettings,
    pub sources: Sources,
    pub warnings: Vec<String>,
}

impl Settings {
    /// For a command. It does not connect.
    pub fn shared_spool(&self) -> Option<SharedSpool> {
        let limit_bytes = self.config.spool.max_size.0;
        Some(SharedSpool::new(self.ledger.open_spool()?, limit_bytes, self.ledger.lease))
    }
}

/// Every fault of a config, each with its place.
#[derive(Debug, thiserror::Error)]
#[error("{} in the config:\n  {}", if .0.len() == 1 { "1 fault".into() } else { format!("{} faults", .0.len()) }, .0.join("\n  "))]
pub struct Faults(pub Vec<String>);

pub struct Loader {
    pub path: PathBuf,
    pub secrets: Secrets,
    pub environment: HashMap<String, String>,
    /// Instead of the config's own.
    pub data_dir: Option<PathBuf>,
    /// `dev` has other defaults than `serve`.
    pub is_dev: bool,
    pub metrics: Arc<Metrics>,
    /// What the last load read, or tried to.
    pub paths_read: Vec<PathBuf>,
}

impl Loader {
    pub fn new(path: &Path, secrets: Secrets) -> Self {
        let environment = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self {
            path: path.into(),
            secrets,
            environment: environment.collect(),
            data_dir: None,
            is_dev: false,
            metrics: Arc::default(),
            paths_read: Vec::new(),
        }
    }

    pub fn load(&mut self) -> Result<Settings, Faults> {
        self.paths_read = vec![self.path.clone()];
        let text = std::fs::read_to_string(&self.path)
            .map_err(|error| Faults(vec![format!("cannot read {}: {error}; name a config with --config, or write one with `hookbus init`", self.path.display())]))?;
        let mut document = Document::parse(&self.path, &text)?;
        let config: Config = document.deserialize();
        let folder = self.path.parent().unwrap_or(Path::new(""));
        let mut checker =
            Checker::new(folder.into(), self.environment.clone(), self.secrets.clone());
        let settings = self.check(config, &mut checker);
        self.paths_read.append(&mut checker.paths_read);
        let warnings =
            checker.warnings.iter().map(|warning| document.describe(warning).1).collect();
        document.finish(&checker.faults).map(|()| Settings { warnings, ..settings })
    }

    fn check(&self, config: Config, checker: &mut Checker) -> Settings {
        let listen = config.listen.map_or(([0, 0, 0, 0], 8080).into(), |address| address.0);
        let admin_listen =
            config.admin_listen.map_or(([127, 0, 0, 1], 9090).into(), |address| address.0);
        checker.require(
            listen != admin_listen || listen.port() == 0,
            "admin_listen",
            "give it another port than `listen`",
        );
        let is_base = |url: url::Url| {
            matches!(url.scheme(), "http" | "https")
                && url.query().is_none()
                && url.fragment().is_none()
                && url.username().is_empty()
        };
        let public_url_is_sound =
            config.public_url.as_ref().is_none_or(|url| url.parse().is_ok_and(is_base));
        checker.require(
            public_url_is_sound,
            "public_url",
            "write it as \"https://hooks.example.com\", without a login, a query or a fragment",
        );

        let data_dir = self
            .data_dir
            .clone()
            .unwrap_or_else(|| checker.path(config.data_dir.as_deref().unwrap_or("data".as_ref())));
        let schemas_dir = checker.path(config.schemas_dir.as_deref().unwrap_or("schemas".as_ref()));
        let sources = self.check_sources(&config, &schemas_dir, checker);
        let largest_body =
            sources.iter().map(|source| source.max_body_bytes).max().unwrap_or_default();
        config.limits.check(largest_body, checker);
        let sink =
            config.sink.check(data_dir.clone(), largest_body, config.ledger.lease() / 2, checker);
        if sink.kind == SinkKind::Kafka {
            check_topic_names(&sources, checker);
        }
        let ledger = config.ledger.check(&sink, checker);
        let scheme = if config.tls.is_some() { "https" } else { "http" };
        let local_url = format!("{scheme}://{}", listener::reachable(listen));
        let context = inspector::Context {
            admin_listen,
            local_url: local_url.clone(),
            is_dev: self.is_dev,
            reads_token: self.secrets == Secrets::All,
            sink: sink.kind,
            ledger: ledger.kind,
        };
        Settings {
            listen,
            admin_listen,
            local_url,
            inspector: config.inspector.check(context, checker),
            data_dir,
            schemas_dir,
            ledger,
            sink,
            bodies: config.bodies.as_ref().and_then(|bodies| bodies.check(checker)),
            front: FrontSettings {
                trusted_proxies: config.trusted_proxies.clone(),
                tls: config.tls.as_ref().and_then(|tls| tls.check(checker)),
            },
            tracing: config.tracing.as_ref().map(|tracing| tracing.check(checker)),
            sources,
            warnings: Vec::new(),
            config,
        }
    }

    fn check_sources(&self, config: &Config, schemas_dir: &Path, checker: &mut Checker) -> Sources {
        checker.require(
            !config.sources.is_empty(),
            "sources",
            "add a source, such as [sources.code] with `sender` and `secrets`",
        );
        checker.paths_read.push(schemas_dir.into());
        let folders: Vec<_> = config
            .sources
            .iter()
            .flat_map(|(name, source)| [name.as_str(), &source.sender])
            .collect();
        let has_schemas = config.schemas_dir.is_some() || schemas_dir.exists();
        let schemas = if has_schemas {
            Library::load(schemas_dir, &folders, checker)
        } else {
            Library::default()
        };
        for folder in
            schemas.unused_folders().filter(|folder| crate::sender::find(folder).is_none())
        {
            checker.warn("schemas_dir", format!("`{folder}` is no source's or sender's folder, so it validates nothing; start its name with _ if it is there for $ref"));
        }
        let senders =
            config.senders.iter().map(|(name, sender)| (&**name, sender.check(name, checker)));
        let around = Surroundings {
            senders: &senders.collect(),
            public_url: config.public_url.as_deref(),
            max_body: config.limits.max_body,
            schemas: &schemas,
            metrics: &self.metrics,
            trace_ratio: config.tracing.as_ref().map(|tracing| tracing.sample_ratio.unwrap_or(1.0)),
        };
        let mut sources = Sources::default();
        for (name, source) in &config.sources {
            if let Some(other) =
                source.check(name, &around, checker).and_then(|source| sources.insert(source))
            {
                checker.fault(
                    &format!("sources.{name}.path"),
                    format!("source {} has this path too", other.name),
                );
            }
        }
        sources
    }
}

/// Kafka refuses a topic whose name equals another's when `.` is read as `_`.
fn check_topic_names(sources: &Sources, checker: &mut Checker) {
    let mut seen = HashMap::new();
    for source in sources.iter() {
        for destination in
            source.routes.destinations().filter(|destination| !destination.quarantine)
        {
            let name = destination.name;
            if let Some(other) =
                seen.insert(name.replace('.', "_"), name.clone()).filter(|other| *other != name)
            {
                checker.fault(
                    &format!("sources.{}.routes", source.name),
                    format!("Kafka cannot have topics for both `{other}` and `{name}`; rename one"),
                );
            }
        }
    }
}
