//! The `[ledger]` section.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::secret::{Secret, SecretRef, TextOrSecret};
use crate::settings::{Access, Checker, ClientTlsConfig, Period, PeriodOrNever};
use crate::sink::{SinkKind, SinkSettings};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LedgerKind {
    #[default]
    Embedded,
    Postgres,
    Redis,
    Nats,
}

impl LedgerKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Embedded => "embedded",
            Self::Postgres => "postgres",
            Self::Redis => "redis",
            Self::Nats => "nats",
        }
    }
}

/// The record of which deliveries are on the bus.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct LedgerConfig {
    /// "embedded" serves one replica; several share "postgres", "redis" or "nats". With "postgres"
    /// they share the spool too. Default: "embedded".
    pub kind: LedgerKind,
    /// "postgres://user@host:5432/database", "redis://host:6379", "rediss://…" or "nats://…",
    /// several servers with commas. A NATS ledger beside a NATS sink needs none, and then logs in
    /// as the sink does.
    pub url: Option<TextOrSecret>,
    /// The user to log in as.
    pub username: Option<TextOrSecret>,
    /// That user's password.
    pub password: Option<SecretRef>,
    pub tls: Option<ClientTlsConfig>,
    /// NATS: a credentials file with a JWT and a seed.
    pub credentials: Option<SecretRef>,
    /// Redis: `url` lists nodes of a Redis Cluster. Default: false.
    pub cluster: bool,
    /// Redis: `url` lists Sentinels, and this is the name of their primary.
    pub sentinel_master: Option<String>,
    /// Redis: the Sentinels' own password.
    pub sentinel_password: Option<SecretRef>,
    /// How long a claim is left to its owner. A publish is given up after half of it. Default: "30s".
    pub lease: Option<Period>,
    /// How long the ledger may be unreachable before deliveries are published without it, marked
    /// `indoubt`. Until then they are spooled. Default: "2s" for "postgres", and "1m" otherwise.
    pub bypass_after: Option<PeriodOrNever>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct LedgerSettings {
    pub kind: LedgerKind,
    pub access: Access,
    pub cluster: bool,
    pub sentinel_master: Option<String>,
    pub sentinel_password: Option<Secret>,
    pub lease: Duration,
    pub bypass_after: Option<Duration>,
    /// The sink's prefix, which keeps apart installations that share a server.
    pub namespace: String,
    pub create: bool,
    pub dry_run: bool,
    pub replicas: Option<u8>,
    pub data_dir: PathBuf,
}

impl LedgerConfig {
    pub fn lease(&self) -> Duration {
        self.lease.unwrap_or(Period::seconds(30)).0
    }

    pub fn check(&self, sink: &SinkSettings, checker: &mut Checker) -> LedgerSettings {
        checker.require(
            (4..=600).contains(&self.lease().as_secs()),
            "ledger.lease",
            "give between \"4s\" and \"10m\"",
        );
        let is_redis = self.kind == LedgerKind::Redis;
        let is_built_in = match self.kind {
            LedgerKind::Embedded => true,
            LedgerKind::Postgres => cfg!(feature = "postgres"),
            LedgerKind::Redis => cfg!(feature = "redis"),
            LedgerKind::Nats => cfg!(feature = "nats"),
        };
        let not_built_in =
            format!("this hookbus was built without the `{}` feature", self.kind.name());
        checker.require(is_built_in, "ledger.kind", &not_built_in);
        // While PostgreSQL is away its spool is too, and a pod's own disk may vanish with the pod.
        let bypass_after =
            Duration::from_secs(if self.kind == LedgerKind::Postgres { 2 } else { 60 });
        checker.require(
            is_redis || !self.cluster,
            "ledger.cluster",
            "this needs `kind` to be redis",
        );
        checker.require(
            is_redis || self.sentinel_master.is_none(),
            "ledger.sentinel_master",
            "this needs `kind` to be redis",
        );
        checker.require(
            !(self.cluster && self.sentinel_master.is_some()),
            "ledger.cluster",
            "give `cluster` or `sentinel_master`, not both",
        );
        checker.require(
            self.kind == LedgerKind::Nats || self.credentials.is_none(),
            "ledger.credentials",
            "this needs `kind` to be nats",
        );
        LedgerSettings {
            kind: self.kind,
            access: self.check_access(sink, checker),
            cluster: self.cluster,
            sentinel_master: self.sentinel_master.clone(),
            sentinel_password: checker
                .optional_secret("ledger.sentinel_password", &self.sentinel_password),
            lease: self.lease(),
            bypass_after: self.bypass_after.map_or(Some(bypass_after), |period| period.0),
            namespace: sink.prefix.clone(),
            create: sink.create,
            dry_run: false,
            replicas: sink.replicas.filter(|_| sink.kind == SinkKind::Nats),
            data_dir: sink.data_dir.clone(),
        }
    }

    fn check_access(&self, sink: &SinkSettings, checker: &mut Checker) -> Access {
        let Some(url) = &self.url else {
            let has_login = self.username.is_some()
                || self.password.is_some()
                || self.tls.is_some()
                || self.credentials.is_some();
            let needs_none = self.kind == LedgerKind::Embedded
                || (self.kind, sink.kind) == (LedgerKind::Nats, SinkKind::Nats);
            checker.require(needs_none && !has_login, "ledger", "give the ledger's `url`");
            return if self.kind == LedgerKind::Nats {
                sink.access.clone()
            } else {
                Access::default()
            };
        };
        let schemes: &[&str] = match self.kind {
            LedgerKind::Embedded => {
                checker.fault("ledger.url", "this needs `kind` to be postgres, redis or nats");
                return Access::default();
            }
            LedgerKind::Postgres => return self.check_postgres_access(url, checker),
            LedgerKind::Redis if self.tls.is_some() => &["rediss"],
            LedgerKind::Redis => &["redis", "rediss"],
            LedgerKind::Nats => &["nats", "tls"],
        };
        let urls = checker.urls("ledger", url, schemes);
        let takes_several =
            self.kind == LedgerKind::Nats || self.cluster || self.sentinel_master.is_some();
        checker.require(
            urls.len() < 2 || takes_several,
            "ledger.url",
            "several servers need `cluster = true` or `sentinel_master`",
        );
        Access {
            credentials: checker.optional_secret("ledger.credentials", &self.credentials),
            ..Access::check("ledger", urls, &self.username, &self.password, &self.tls, checker)
        }
    }

    /// Its URL may list several hosts, so it is not split at commas like the others.
    fn check_postgres_access(&self, url: &TextOrSecret, checker: &mut Checker) -> Access {
        let urls = Vec::from_iter(checker.text("ledger.url", url));
        let access =
            Access::check("ledger", urls, &self.username, &self.password, &self.tls, checker);
        // Without secrets the authority's file is not read, and `sslmode` would seem to lack it.
        #[cfg(feature = "postgres")]
        if self
            .tls
            .iter()
            .zip(&access.tls)
            .all(|(named, read)| named.ca.is_none() || read.ca_pem.is_some())
        {
            let is_literal = matches!(url, TextOrSecret::Text(_));
            crate::postgres::check_config(&access, is_literal, self.username.is_some(), checker);
        }
        access
    }
}
