//! Whether a partition shows all that has been written to it.
//!
//! A record is invisible until every in-sync replica has it. While a partition has fewer in-sync
//! replicas than `min.insync.replicas`, no further record becomes visible at all.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use rdkafka::admin::{AdminOptions, ResourceSpecifier};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::client::{API_TIMEOUT, Admin};
use super::destinations::Topic;
use crate::event::Position;
use crate::sink::Miss;

/// A request that waited in a broker's socket is appended within this once the broker answers.
const SETTLE_TIME: Duration = Duration::from_secs(1);

/// A follower that lags drops out of the in-sync replicas after `replica.lag.time.max.ms`, 30 s.
const REPLICATED_SETTLE_TIME: Duration = Duration::from_secs(35);

pub async fn meaning_of_a_miss(
    admin: &Arc<Admin>,
    topic: &Topic,
    place: &Position,
) -> anyhow::Result<Miss> {
    let metadata = admin.metadata(Some(topic.name.clone())).await?;
    let (replicas, in_sync) = {
        let partitions = metadata.topics().first().context("no metadata")?.partitions();
        match partitions.iter().find(|partition| partition.id() == place.partition as i32) {
            Some(partition) => (partition.replicas().len(), partition.isr().to_vec()),
            None => return Ok(Miss::Inconclusive),
        }
    };
    drop(metadata);
    if replicas == 1 {
        return Ok(Miss::ConclusiveAfter(SETTLE_TIME));
    }
    match topic.min_in_sync {
        Some(least) if in_sync.len() < least.min(replicas) => return Ok(Miss::NotYet),
        None if in_sync.len() < replicas => return Ok(Miss::Inconclusive),
        _ => {}
    }
    // Only the controllers can shrink the list, so it is outdated while most of them are away too.
    let answers = join_all(in_sync.into_iter().map(|broker| answers(admin, broker))).await;
    let all_answer = answers.into_iter().all(|answers| answers);
    Ok(if all_answer { Miss::ConclusiveAfter(REPLICATED_SETTLE_TIME) } else { Miss::NotYet })
}

/// This request goes to the broker that it names. A refusal is an answer too.
async fn answers(admin: &Admin, broker: i32) -> bool {
    let options = AdminOptions::new().request_timeout(Some(API_TIMEOUT));
    match admin.client.describe_configs([&ResourceSpecifier::Broker(broker)], &options).await {
        Ok(_) | Err(KafkaError::AdminOp(RDKafkaErrorCode::ClusterAuthorizationFailed)) => true,
        Err(_) => false,
    }
}
