//! The API behind `hookbus spool`.

use std::path::PathBuf;
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::{Admin, progress_lines};
use crate::dedupe::Dedupe;
use crate::drain::discard;
use crate::ledger::Ledger;
use crate::sink::Bus;
use crate::spool::{SharedSpool, Spool, SpoolStatus, Spools};

/// Moves what waits in another data folder into this replica's spool.
pub type TakeOver = Arc<dyn Fn(PathBuf) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync>;

/// What waits in the spool, and what it waits for.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SpoolReport {
    #[serde(flatten)]
    pub status: SpoolStatus,
    /// Entries that wait for the ledger.
    #[serde(default)]
    pub notes: u64,
    pub outage: Option<String>,
    /// Why the shared spool is not included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uncounted: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct DrainOrder {
    /// The volume of a replica that is gone.
    pub data_dir: Option<PathBuf>,
}

impl SpoolReport {
    pub async fn of(spools: &Spools, dedupe: &Dedupe, bus: &Bus, ledger: &Ledger) -> Self {
        let outage = bus.health().check().and(ledger.health().check()).err();
        let report = Self {
            status: spools.local.status().await.unwrap_or_default(),
            notes: dedupe.note_count(),
            outage: outage.map(|outage| outage.to_string()),
            uncounted: None,
        };
        report.with_shared(spools.shared.as_deref()).await
    }

    pub async fn with_shared(self, shared: Option<&SharedSpool>) -> Self {
        let Some(shared) = shared else { return self };
        match shared.status().await {
            Ok(status) => Self { status: status.merged_with(self.status), ..self },
            Err(error) => Self { uncounted: Some(format!("{error:#}")), ..self },
        }
    }
}

pub async fn status(State(admin): State<Admin>) -> Json<SpoolReport> {
    Json(SpoolReport::of(&admin.spools, &admin.dedupe, &admin.bus, &admin.ledger).await)
}

/// Its one line says why the other folder could not be taken over, or is `null`.
pub async fn drain(State(admin): State<Admin>, Json(order): Json<DrainOrder>) -> Body {
    let (answer, report) = progress_lines(&admin);
    admin.tasks.clone().spawn(async move {
        admin.spools.hurry().await;
        let taken = match order.data_dir {
            Some(data_dir) => (admin.take_over)(data_dir).await,
            None => Ok(()),
        };
        report(&taken.err().map(|error| format!("{error:#}")));
    });
    answer
}

pub async fn discard(State(admin): State<Admin>, Json(order): Json<discard::Order>) -> Body {
    let (answer, report) = progress_lines(&admin);
    admin.tasks.clone().spawn(async move {
        report(&discard::carry_out(&Vec::from_iter(admin.spools.all()), &order).await)
    });
    answer
}
