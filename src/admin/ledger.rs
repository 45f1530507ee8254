//! The API behind `hookbus ledger`, for an embedded ledger, which only its server can open.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use http::StatusCode;
use serde::{Deserialize, Serialize};

use super::{Admin, progress_lines};
use crate::dedupe::Refilled;
use crate::ledger::Usage;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Rebuilding {
    /// So many messages have been read.
    Reading(u64),
    Finished(Refilled),
    Failed(String),
}

pub async fn status(State(admin): State<Admin>) -> Result<Json<Usage>, (StatusCode, String)> {
    let usage = admin.ledger.store().usage().await;
    usage.map(Json).map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")))
}

pub async fn rebuild(State(admin): State<Admin>) -> Body {
    let (answer, report) = progress_lines(&admin);
    admin.tasks.clone().spawn(async move {
        let (sources, messages) = (admin.sources.load_full(), AtomicU64::new(0));
        let show_progress = async {
            while report(&Rebuilding::Reading(messages.load(Relaxed))) {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        };
        tokio::select! {
            rebuilt = admin.dedupe.rebuild(&sources, &admin.bodies, &messages) => {
                report(&rebuilt.map_or_else(|it| Rebuilding::Failed(format!("{it:#}")), Rebuilding::Finished));
            }
            () = show_progress => {}
        }
    });
    answer
}
