//! The `[inspector]` section.

use std::net::SocketAddr;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::capture::CaptureSettings;
use crate::ledger::LedgerKind;
use crate::secret::{Secret, SecretRef};
use crate::settings::{Checker, Size};
use crate::sink::SinkKind;

/// Nothing slows a guesser down, so the token has to be beyond guessing.
const LEAST_TOKEN_BYTES: usize = 16;

/// The page on the admin port that shows deliveries, and its API.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct InspectorConfig {
    /// Default: true, but unless `admin_listen` is on loopback it is off without a `token`.
    pub enabled: bool,
    /// What the page and the admin API ask for: 16 characters or more.
    pub token: Option<SecretRef>,
    /// Keep the bodies of the latest requests too. Default: true in `dev`, false in `serve`.
    pub bodies: Option<bool>,
    /// The most that the latest requests may take. One request may take a quarter. Default: "128MiB".
    pub memory: Size,
}

impl Default for InspectorConfig {
    fn default() -> Self {
        Self { enabled: true, token: None, bodies: None, memory: Size::mebibytes(128) }
    }
}

#[derive(Debug, Clone)]
pub struct InspectorSettings {
    pub off_because: Option<&'static str>,
    pub token: Option<Secret>,
    /// For a command, which reads it only if it has to ask the server.
    pub token_place: Option<SecretRef>,
    pub capture: CaptureSettings,
    pub context: Context,
}

/// What the inspector takes from the rest of the config.
#[derive(Debug, Clone)]
pub struct Context {
    pub admin_listen: SocketAddr,
    pub local_url: String,
    pub is_dev: bool,
    /// A command such as `tail` must run without the token at hand.
    pub reads_token: bool,
    pub sink: SinkKind,
    pub ledger: LedgerKind,
}

impl InspectorConfig {
    pub fn check(&self, context: Context, checker: &mut Checker) -> InspectorSettings {
        let reference = self.token.as_ref().filter(|_| context.reads_token);
        let token = reference.and_then(|token| checker.secret("inspector.token", token));
        checker.require(
            token.as_ref().map(Secret::expose).is_none_or(|token| {
                token.len() >= LEAST_TOKEN_BYTES && token.bytes().all(|it| it.is_ascii_graphic())
            }),
            "inspector.token",
            "give 16 or more ASCII characters without spaces, as from `openssl rand -hex 24`",
        );
        checker.require(
            self.memory.0 >= Size::mebibytes(4).0,
            "inspector.memory",
            "give at least \"4MiB\", or set `enabled = false`",
        );
        let is_exposed = !context.admin_listen.ip().to_canonical().is_loopback();
        let off_because = if !self.enabled {
            Some("`inspector.enabled` is false")
        } else {
            (is_exposed && token.is_none())
                .then_some("`admin_listen` is not on loopback, so it needs `inspector.token`")
        };
        let capture = match off_because {
            Some(_) => CaptureSettings::default(),
            None => CaptureSettings {
                memory_bytes: self.memory.bytes(),
                bodies: self.bodies.unwrap_or(context.is_dev),
            },
        };
        let token_place = self.token.as_ref().map(|it| checker.located(it));
        InspectorSettings { off_because, token, token_place, capture, context }
    }
}
