//! The quarantine by cause, and its release.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Relaxed;

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{ConnectInfo, State};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use super::{Answer, Refusal};
use crate::admin::Admin;
use crate::pipeline::RunToEnd;
use crate::quarantine::{Action, Census, Filter, Group, Listing, Order, Progress};

/// Each message is read from the broker, body and all.
const MESSAGES_COUNTED: usize = 20_000;
const GROUPS_LISTED: usize = 200;

/// Of the messages that `filter` means, and how many were counted.
async fn census(admin: &Admin, filter: Filter) -> Result<(Census, usize), Refusal> {
    let (bus, turn) = (admin.bus.clone(), admin.quarantine_turn.clone());
    bus.health()
        .check()
        .map_err(|it| Refusal::unavailable(format_args!("the broker is away: {it}")))?;
    // Dropped half way, a pass would leave RabbitMQ's messages unacknowledged.
    let count = async move {
        let _turn = turn.lock().await;
        let mut held = Listing::new(
            bus.sink().quarantine(&bus.destinations(), filter.source.as_deref()).await?,
            &filter,
        );
        let (mut census, mut counted) = (Census::default(), 0);
        while counted <= MESSAGES_COUNTED
            && let Some(message) = held.next().await?
        {
            census.add(&message);
            counted += 1;
        }
        held.close().await.map(|()| (census, counted))
    };
    RunToEnd::new(&admin.tasks, count).await.map_err(Refusal::unavailable)
}

pub async fn list(State(admin): State<Admin>) -> Answer {
    let as_of = Timestamp::now();
    let (census, counted) = census(&admin, Filter::default()).await?;
    let mut groups: Vec<_> = census.into_tallies().collect();
    groups.sort_by_key(|tally| std::cmp::Reverse(tally.count));
    let is_complete = counted <= MESSAGES_COUNTED && groups.len() <= GROUPS_LISTED;
    groups.truncate(GROUPS_LISTED);
    Ok(Json(json!({ "groups": groups, "complete": is_complete, "as_of": as_of })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    group: Group,
    /// From the list that the operator saw. What has come since stays.
    as_of: Option<Timestamp>,
    /// From that list too. One that was in a spool then is older than `as_of`, and yet unseen.
    count: Option<usize>,
    #[serde(default)]
    repeats: bool,
    #[serde(default)]
    dry_run: bool,
}

pub async fn release(
    State(admin): State<Admin>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    release: Result<Json<Release>, JsonRejection>,
) -> Answer {
    let Json(Release { group, as_of, count, repeats, dry_run }) = release?;
    if repeats && as_of.and(count).is_none() {
        return Err(Refusal::conflict(
            "repeats may be forged; give the `as_of` and `count` of the list that you checked",
        ));
    }
    tracing::info!(
        source = group.source,
        r#type = group.event_type,
        cause = group.cause,
        repeats,
        dry_run,
        %peer,
        "release from the inspector"
    );
    let filter = Filter { group: Some(group), received_by: as_of, ..Filter::default() };
    if repeats {
        let (_, counted) = census(&admin, filter.clone()).await?;
        if Some(counted) != count || counted > MESSAGES_COUNTED {
            return Err(Refusal::conflict(
                "the list does not show all of these repeats; read it again, or use `hookbus quarantine`",
            ));
        }
    }
    let order = Order { action: Action::Release { repeats }, filter, dry_run };
    let own = admin.clone();
    let release = async move {
        let last = Mutex::new(Progress::default());
        let report = |progress: &Progress| {
            last.lock().clone_from(progress);
            !own.front.leaving.load(Relaxed)
        };
        own.carry_out(&order, report).await;
        last.into_inner()
    };
    let last = RunToEnd::new(&admin.tasks, release).await;
    Ok(Json(json!(last)))
}
