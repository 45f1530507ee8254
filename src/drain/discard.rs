//! Removes deliveries from the spool for good.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::event::text::printable;
use crate::pipeline::spooled;
use crate::route::matches_any;
use crate::spool::Spool;

/// Which deliveries in the spool are meant. Every part that is given has to match.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    pub source: Option<String>,
    pub types: Vec<String>,
    pub ids: Vec<String>,
    pub larger_than: Option<usize>,
    pub received_before: Option<Timestamp>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Order {
    pub filter: Filter,
    pub dry_run: bool,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Discarded {
    /// By source, and then by event type.
    pub counts: BTreeMap<String, BTreeMap<String, usize>>,
    pub finished: bool,
    pub error: Option<String>,
}

impl Filter {
    /// A record that cannot be read matches only a filter that asks nothing of its content.
    fn matches(&self, event: Option<&Event>) -> bool {
        let Some(event) = event else {
            return *self == Self { source: self.source.clone(), ..Self::default() };
        };
        (self.types.is_empty() || matches_any(&self.types, &event.event_type))
            && (self.ids.is_empty() || self.ids.contains(&event.id))
            && self.larger_than.is_none_or(|bytes| event.body.len() > bytes)
            && self.received_before.is_none_or(|moment| event.received_at < moment)
    }
}

pub async fn carry_out(spool: &dyn Spool, order: &Order) -> Discarded {
    let mut discarded = Discarded { finished: true, ..Discarded::default() };
    discarded.error = work(spool, order, &mut discarded).await.err().map(|it| format!("{it:#}"));
    discarded
}

async fn work(spool: &dyn Spool, order: &Order, discarded: &mut Discarded) -> anyhow::Result<()> {
    let Order { filter, dry_run } = order;
    let is_meant = |lane: &str| filter.source.as_deref().is_none_or(|source| source == lane);
    for lane in spool.queue().lanes().into_iter().filter(|lane| is_meant(lane)) {
        // What arrives from now on was not meant, and a busy lane would never end otherwise.
        let Some(last) = spool.queue().last_number(&lane) else { continue };
        let mut next = 0;
        while let Some(ticket) =
            spool.queue().first_from(&lane, next).filter(|it| it.number <= last)
        {
            next = ticket.number + 1;
            let Some(record) = spool.read(&ticket).await? else { continue };
            let event = spooled::event_of(record).ok().map(|(event, _)| event);
            if !filter.matches(event.as_ref()) {
                continue;
            }
            let (id, event_type) = event.map(|it| (it.id, it.event_type)).unwrap_or_default();
            if !dry_run {
                spool.remove(&ticket).await;
                tracing::warn!(
                    source = &*lane,
                    id,
                    r#type = event_type,
                    "discarded from the spool"
                );
            }
            let by_type = discarded.counts.entry(lane.to_string()).or_default();
            *by_type.entry(printable(&event_type, usize::MAX).into()).or_default() += 1;
        }
    }
    Ok(())
}
