//! Creates the streams, and inspects those that exist.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use anyhow::Context;
use arc_swap::ArcSwap;
use async_nats::jetstream::stream::{
    self, Config, DiscardPolicy, PersistenceMode, RetentionPolicy, StorageType,
};
use futures_util::TryStreamExt;

use crate::event::{Destination, Position};
use crate::nats::Client;
use crate::sink::{Destinations, PublishError, SinkSettings};
use crate::telemetry::Finding;

pub struct Stream {
    pub name: Arc<str>,
    pub prefix: String,
    quarantine: bool,
    /// Any sequence seen before a publish is a lower bound for it.
    pub last_sequence: AtomicU64,
    /// When the stream was created, in nanoseconds, or zero until that is known.
    pub created: AtomicU64,
    /// For each destination that has been inspected: why it cannot be used, if it cannot.
    blocked_by: ArcSwap<HashMap<Arc<str>, Option<String>>>,
}

pub fn stream_name(prefix: &str) -> String {
    prefix.to_ascii_uppercase().replace('.', "_")
}

pub fn nanoseconds(moment: &(impl Copy + Into<SystemTime>)) -> u64 {
    (*moment).into().duration_since(SystemTime::UNIX_EPOCH).map_or(0, |time| time.as_nanos() as u64)
}

impl Stream {
    pub fn new(settings: &SinkSettings, quarantine: bool) -> Self {
        let prefix = settings.prefix_of(quarantine);
        Self {
            name: stream_name(&prefix).into(),
            blocked_by: ArcSwap::default(),
            prefix,
            quarantine,
            last_sequence: AtomicU64::new(0),
            created: AtomicU64::new(0),
        }
    }

    pub fn place(&self, destination: &Destination) -> Result<Position, PublishError> {
        match self.blocked_by.load().get(&destination.name) {
            None => {
                return Err(PublishError::Unavailable(
                    "the stream has not been inspected yet".into(),
                ));
            }
            Some(Some(cause)) => return Err(PublishError::Refused(cause.clone())),
            Some(None) => {}
        }
        Ok(Position {
            log: self.name.clone(),
            partition: 0,
            offset: self.last_sequence.load(Ordering::Relaxed) + 1,
        })
    }

    pub async fn refresh(&self, client: &Client) -> anyhow::Result<()> {
        let stream = client.stream(&self.name).await?.context("the stream is gone")?;
        self.remember(stream.cached_info());
        Ok(())
    }

    fn remember(&self, info: &stream::Info) {
        self.last_sequence.store(info.state.last_sequence, Ordering::Relaxed);
        self.created.store(nanoseconds(&info.created), Ordering::Relaxed);
    }

    pub async fn has_messages_since(&self, client: &Client, since_ms: u64) -> anyhow::Result<bool> {
        let Some(stream) = client.stream(&self.name).await? else { return Ok(false) };
        let state = &stream.cached_info().state;
        Ok(state.last_sequence > 0 && nanoseconds(&state.last_timestamp) / 1_000_000 >= since_ms)
    }

    pub fn wanted(&self, settings: &SinkSettings) -> Config {
        Config {
            name: self.name.to_string(),
            subjects: vec![format!("{}.>", self.prefix)],
            storage: StorageType::File,
            retention: RetentionPolicy::Limits,
            // When full, refuse the new message rather than drop a confirmed one.
            discard: DiscardPolicy::New,
            max_age: settings.retention.filter(|_| !self.quarantine).unwrap_or_default(),
            ..Config::default()
        }
    }

    pub async fn prepare(
        &self,
        client: &Client,
        settings: &SinkSettings,
        destinations: &Destinations,
    ) -> anyhow::Result<Vec<Finding>> {
        let stream = match client.stream(&self.name).await? {
            Some(stream) => Ok(stream),
            None if settings.creates() => client
                .create_stream(self.wanted(settings), settings.replicas)
                .await
                .map_err(|error| Some(Finding::blocking(error.to_string()))),
            None => Err(settings.missing(&format!("stream {}", self.name))),
        };
        let (mut findings, coverage) = match &stream {
            Ok(stream) => (
                self.inspect(stream.cached_info()),
                Some((&stream.cached_info().config.subjects, interest_in(stream).await?)),
            ),
            Err(finding) => (Vec::from_iter(finding.clone()), None),
        };
        let of_the_whole =
            findings.iter().find(|finding| finding.blocks).map(|finding| finding.message.clone());
        let mut blocked_by = HashMap::new();
        for destination in
            destinations.iter().filter(|destination| destination.quarantine == self.quarantine)
        {
            let own = coverage.as_ref().and_then(|(listened_to, interest)| {
                self.gap(destination, listened_to, interest.as_deref())
            });
            findings.extend(own.clone().map(Finding::blocking));
            blocked_by.insert(destination.name.clone(), of_the_whole.clone().or(own));
        }
        self.blocked_by.store(Arc::new(blocked_by));
        Ok(findings)
    }

    /// Why the stream would not keep one destination's messages.
    fn gap(
        &self,
        destination: &Destination,
        listened_to: &[String],
        interest: Option<&[String]>,
    ) -> Option<String> {
        let (name, subjects) = (
            &self.name,
            format!(
                "{}.{}{}",
                self.prefix,
                destination.name,
                if self.quarantine { "" } else { ".>" }
            ),
        );
        let covers = |filters: &[String]| filters.iter().any(|filter| includes(filter, &subjects));
        if !covers(listened_to) {
            return Some(format!(
                "stream {name} does not listen to all of {subjects}; add that subject"
            ));
        }
        interest.filter(|filters| !covers(filters)).map(|_| {
            format!("stream {name} has interest retention and no durable consumer for {subjects}, so it discards what it confirms; use limits retention")
        })
    }

    fn inspect(&self, info: &stream::Info) -> Vec<Finding> {
        self.remember(info);
        let config = &info.config;
        let evicts = config.discard == DiscardPolicy::Old
            && (config.max_messages > 0 || config.max_bytes > 0);
        let blocking = [
            (
                config.max_messages_per_subject > 0 && !config.discard_new_per_subject,
                "replaces earlier events of the same type; remove max_msgs_per_subject",
            ),
            (
                config.persist_mode == Some(PersistenceMode::Async),
                "confirms before it writes; create it without persist_mode async",
            ),
            (config.no_ack, "never confirms; turn no_ack off"),
            (config.sealed, "is sealed; use another `sink.prefix`"),
        ];
        let weak = [
            (
                config.num_replicas < 2,
                "has one replica, so losing its disk loses confirmed messages; use 3",
            ),
            (
                config.storage == StorageType::Memory,
                "is kept in memory, so a restart loses confirmed messages; use file storage",
            ),
            (evicts, "drops its oldest messages when full; set its discard policy to new"),
            (
                config.retention != RetentionPolicy::Limits,
                "forgets consumed messages, so a crash may end in a message marked indoubt; use limits retention",
            ),
            (
                self.quarantine && !config.max_age.is_zero(),
                "expires quarantined messages; remove its max_age",
            ),
        ];
        let say = |problem: &str| format!("stream {} {problem}", self.name);
        let blocking = blocking
            .iter()
            .filter(|(found, _)| *found)
            .map(|(_, problem)| Finding::blocking(say(problem)));
        let weak = weak
            .iter()
            .filter(|(found, _)| *found)
            .map(|(_, problem)| Finding::weakness(say(problem)));
        blocking.chain(weak).collect()
    }
}

/// The subjects that a stream with interest retention keeps. `None` for any other stream.
async fn interest_in(stream: &stream::Stream) -> anyhow::Result<Option<Vec<String>>> {
    if stream.cached_info().config.retention != RetentionPolicy::Interest {
        return Ok(None);
    }
    let consumers: Vec<_> = stream.consumers().try_collect().await?;
    let mut filters = Vec::new();
    for config in consumers
        .into_iter()
        .map(|consumer| consumer.config)
        .filter(|config| config.durable_name.is_some())
    {
        let unfiltered = config.filter_subject.is_empty() && config.filter_subjects.is_empty();
        filters.push(if unfiltered { ">".into() } else { config.filter_subject });
        filters.extend(config.filter_subjects);
    }
    Ok(Some(filters))
}

/// Whether every subject that `narrow` matches is matched by `wide`.
fn includes(wide: &str, narrow: &str) -> bool {
    let mut narrow = narrow.split('.');
    for token in wide.split('.') {
        match (token, narrow.next()) {
            (">", Some(_)) => return true,
            ("*", Some(other)) if other != ">" => {}
            (token, Some(other)) if token == other => {}
            _ => return false,
        }
    }
    narrow.next().is_none()
}
