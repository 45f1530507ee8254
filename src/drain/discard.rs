//! Removes deliveries from the spool for good.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::event::Event;
use crate::event::text::printable;
use crate::pipeline::spooled;
use crate::route::matches_any;
use crate::spool::{LaneStatus, Spool, Ticket};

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

pub async fn carry_out(spools: &[Arc<dyn Spool>], order: &Order) -> Discarded {
    let mut discarded = Discarded { finished: true, ..Discarded::default() };
    for spool in spools {
        if let Err(error) = work(&**spool, order, &mut discarded).await {
            discarded.error = Some(format!("{error:#}"));
        }
    }
    discarded
}

async fn work(spool: &dyn Spool, order: &Order, discarded: &mut Discarded) -> anyhow::Result<()> {
    let is_meant =
        |lane: &&LaneStatus| order.filter.source.as_ref().is_none_or(|it| *it == lane.lane);
    for lane in spool.status().await?.lanes.iter().filter(is_meant) {
        let mut next = 0;
        loop {
            let mut tickets = spool.list(&lane.lane, next).await?;
            // What arrives from now on was not meant, and a busy lane would never end otherwise.
            tickets.retain(|ticket| ticket.number <= lane.last_number);
            let Some(last) = tickets.last() else { break };
            next = last.number + 1;
            for ticket in tickets {
                if let Some(event_type) = discard_if_meant(spool, order, &ticket).await? {
                    let by_type = discarded.counts.entry(lane.lane.clone()).or_default();
                    *by_type.entry(printable(&event_type, usize::MAX).into()).or_default() += 1;
                }
            }
        }
    }
    Ok(())
}

/// Gives the event's type if it was meant.
async fn discard_if_meant(
    spool: &dyn Spool,
    order: &Order,
    ticket: &Ticket,
) -> anyhow::Result<Option<String>> {
    let Some(record) = spool.read(ticket).await? else { return Ok(None) };
    let event = spooled::event_of(record).ok().map(|(event, _)| event);
    if !order.filter.matches(event.as_ref()) {
        return Ok(None);
    }
    let (id, event_type) = event.map(|it| (it.id, it.event_type)).unwrap_or_default();
    if !order.dry_run {
        spool.remove(ticket).await?;
        tracing::warn!(source = &*ticket.lane, id, r#type = event_type, "discarded from the spool");
    }
    Ok(Some(event_type))
}
