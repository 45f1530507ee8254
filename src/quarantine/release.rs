//! Releases or discards what is in quarantine.
//!
//! A release goes through the pipeline like any resend, and the held copy is removed only after
//! that. So it can be interrupted, run twice or raced, and the ledger still allows one message.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use arc_swap::ArcSwap;
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::census::general;
use super::{Filter, next_group};
use crate::blob::Bodies;
use crate::dedupe::{Blocked, Dedupe};
use crate::event::{Attribute, Received};
use crate::outcome::Outcome;
use crate::pipeline::{Pipeline, Scanner};
use crate::sink::{Bus, Quarantine, READ_AT_ONCE, Reader};
use crate::source::{Delivery, Origin, Repeats, Sources, Verdict};

const PATIENCE: Duration = Duration::from_secs(10);

/// Each report of progress repeats them all, and each message may have a cause of its own.
const MOST_CAUSES: usize = 50;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    pub action: Action,
    pub filter: Filter,
    pub dry_run: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// `repeats` also lets out what is held for looking like a replay.
    Release {
        repeats: bool,
    },
    Discard,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Progress {
    pub released: usize,
    /// The sender's resend, or an earlier release, was first.
    pub published_before: usize,
    pub discarded: usize,
    /// By cause.
    pub still_held: BTreeMap<String, usize>,
    pub finished: bool,
    pub error: Option<String>,
}

impl Progress {
    /// Causes are grouped as a census groups them.
    fn count_held(&mut self, cause: &str) {
        let mut cause = general(cause);
        if self.still_held.len() >= MOST_CAUSES && !self.still_held.contains_key(&cause) {
            cause = "other causes, which `hookbus quarantine list` shows".into();
        }
        *self.still_held.entry(cause).or_default() += 1;
    }
}

enum Fate {
    Released,
    PublishedBefore,
    Discarded,
    Stays(String),
}

#[derive(Clone)]
pub struct Releaser {
    pub pipeline: Arc<Pipeline>,
    pub dedupe: Arc<Dedupe>,
    pub bus: Arc<Bus>,
    pub bodies: Arc<Bodies>,
    pub sources: Arc<ArcSwap<Sources>>,
    pub scanner: Arc<Scanner>,
}

impl Releaser {
    /// `report` is told after each group, and stops the work by returning false.
    pub async fn carry_out(&self, order: &Order, report: impl Fn(&Progress) -> bool) {
        let bodies = self.bodies.load_full().map(|store| (*store).clone());
        let reader = Reader::of((*self.bus.sink()).clone(), bodies);
        let pass = Pass { with: self, sources: self.sources.load_full(), order, reader };
        let mut progress = Progress::default();
        let done = async {
            let mut quarantine = pass
                .reader
                .quarantine(&self.bus.destinations(), order.filter.source.as_deref())
                .await?;
            let worked = pass.work(&mut *quarantine, &mut progress, &report).await;
            worked.and(quarantine.close().await)
        };
        progress.error = done.await.err().map(|error| format!("{error:#}"));
        progress.finished = true;
        let Progress { released, discarded, error, .. } = &progress;
        tracing::info!(
            released,
            discarded,
            dry_run = order.dry_run,
            cause = error,
            "went through the quarantine"
        );
        report(&progress);
    }
}

struct Pass<'a> {
    with: &'a Releaser,
    sources: Arc<Sources>,
    order: &'a Order,
    reader: Reader,
}

impl Pass<'_> {
    async fn work(
        &self,
        quarantine: &mut dyn Quarantine,
        progress: &mut Progress,
        report: &impl Fn(&Progress) -> bool,
    ) -> anyhow::Result<()> {
        while let Some(group) = next_group(quarantine, &self.order.filter).await? {
            let (positions, messages): (Vec<_>, Vec<_>) = group.into_iter().unzip();
            let fates = messages.into_iter().map(|message| self.decide(message));
            let fates = join_all(fates.collect::<Vec<_>>()).await;
            let mut trouble = None;
            for (position, fate) in positions.iter().zip(fates) {
                let count = match fate {
                    Ok(Fate::Released) => &mut progress.released,
                    Ok(Fate::PublishedBefore) => &mut progress.published_before,
                    Ok(Fate::Discarded) => &mut progress.discarded,
                    Ok(Fate::Stays(cause)) => {
                        progress.count_held(&cause);
                        continue;
                    }
                    Err(error) => {
                        trouble = Some(error);
                        continue;
                    }
                };
                *count += 1;
                if !self.order.dry_run {
                    crate::crash_point::pass("released");
                    quarantine.remove(position).await?;
                }
            }
            trouble.map_or(Ok(()), Err)?;
            quarantine.keep_the_rest().await?;
            anyhow::ensure!(report(progress), "it was interrupted");
        }
        Ok(())
    }

    async fn decide(&self, message: Received) -> anyhow::Result<Fate> {
        match self.order.action {
            Action::Release { repeats } => self.release(message, repeats).await,
            Action::Discard => self.discard(&message).await,
        }
    }

    async fn discard(&self, message: &Received) -> anyhow::Result<Fate> {
        let Some(key) = message.key().filter(|_| !self.order.dry_run) else {
            return Ok(Fate::Discarded);
        };
        let (retention, deadline) = (self.sources.longest_retention(), Instant::now() + PATIENCE);
        match self.with.dedupe.prepare_discard(key, retention, deadline).await {
            Ok(()) => Ok(Fate::Discarded),
            Err(Blocked::Unsettled) => Ok(Fate::Stays("a copy of it is being published".into())),
            Err(blocked) => Err(blocked.into()),
        }
    }

    async fn release(&self, mut message: Received, repeats: bool) -> anyhow::Result<Fate> {
        if let Err(error) = self.reader.fetch_body(&mut message).await {
            return Ok(Fate::Stays(format!("{error:#}")));
        }
        let Some(mut event) = message.to_event() else {
            return Ok(Fate::Stays("it is no message of hookbus's".into()));
        };
        let source = self.sources.named_with_sender(&event.source_name, &event.sender);
        let Some(source) = source.cloned() else {
            return Ok(Fate::Stays("its source is not in the config".into()));
        };
        let repeat_of = message.attribute(Attribute::RepeatOf).map(String::from);
        if repeat_of.is_some() && source.repeats == Repeats::Quarantine && !repeats {
            return Ok(Fate::Stays(
                "a repeat of an earlier delivery; add --repeats to release it".into(),
            ));
        }
        // Brokers add headers of their own.
        event.headers.retain(|(name, _)| {
            name == "traceparent" || source.sender.profile().headers.contains(&&**name)
        });
        let (held_key, body_bytes) = (event.key(), event.body.len());
        let origin =
            message.attribute(Attribute::InDoubt).map_or(Origin::Quarantine, |_| Origin::InDoubt);
        let own = source.clone();
        let review = move || own.review_whole(event, origin);
        let deliveries = self.with.scanner.run(&source, body_bytes, review).await?;
        let deliveries: Vec<_> =
            deliveries.into_iter().map(|it| it.released_as_repeat_of(repeat_of.clone())).collect();
        match &deliveries[..] {
            [only] if only.key() == held_key => self.release_one(only).await,
            elements => self.release_elements(elements).await,
        }
    }

    async fn release_one(&self, delivery: &Delivery) -> anyhow::Result<Fate> {
        if let Ok(Some(_)) = self.with.dedupe.earlier_outcome(delivery.key(), false).await {
            return Ok(Fate::PublishedBefore);
        }
        Ok(match delivery.verdict() {
            Verdict::Quarantine { reason } => Fate::Stays(reason.clone()),
            Verdict::Ignore => Fate::Stays("its type is ignored".into()),
            Verdict::Publish { .. } if self.order.dry_run => Fate::Released,
            Verdict::Publish { .. } => match self.publish(delivery).await? {
                Outcome::Published => Fate::Released,
                Outcome::Duplicate => Fate::PublishedBefore,
                _ => Fate::Stays("a repeat of an earlier delivery".into()),
            },
        })
    }

    /// A batch that can be split by now. An element that fails its schema is held by itself.
    async fn release_elements(&self, elements: &[Delivery]) -> anyhow::Result<Fate> {
        if !self.order.dry_run {
            let publishing: Vec<_> = elements.iter().map(|element| self.publish(element)).collect();
            let outcomes = futures_util::stream::iter(publishing).buffer_unordered(READ_AT_ONCE);
            outcomes.try_collect::<Vec<_>>().await?;
        }
        Ok(Fate::Released)
    }

    async fn publish(&self, delivery: &Delivery) -> anyhow::Result<Outcome> {
        let delivered = self.with.pipeline.deliver(delivery, Instant::now() + PATIENCE).await;
        let (outcome, event) = (delivered.context("cannot publish")?.outcome, delivery.event());
        tracing::info!(
            source = &*event.source_name,
            id = event.id,
            r#type = event.event_type,
            outcome = outcome.name(),
            "left the quarantine"
        );
        Ok(outcome)
    }
}
