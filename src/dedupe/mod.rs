//! One message for each delivery ID: claims, repeats, bypassing the ledger, and settling.
//!
//! Before a delivery is published, its replica writes a *claim* to the ledger: who is publishing,
//! until when, and where in the broker's log to look. The confirm turns the claim into *done*.
//! Whoever meets an abandoned claim *settles* it by searching the bus. A message is *marked*
//! `indoubt` if an earlier copy may be on a bus.
//!
//! [`rules::decide`] is a pure function of the stored record, what happened, and the time:
//!
//! | Stored | What happened | New record | Then |
//! |---|---|---|---|
//! | nothing | a copy arrives | claimed | publish; marked if a record may have expired or been lost |
//! | open | a copy arrives | claimed | publish; marked if in doubt |
//! | held | a copy arrives that fails again | | answer `quarantined` |
//! | held | a copy arrives that passes | claimed, held | publish; marked if in doubt |
//! | a live claim | a copy arrives, or a discard | | wait |
//! | an abandoned claim | a copy arrives, or a discard | | settle the claim first |
//! | done | a copy arrives | | answer `duplicate` |
//! | open, held or done on another bus | a copy arrives | claimed, in doubt | publish, marked |
//! | anything but done | the message is confirmed or found | done | |
//! | this claim | its copy for quarantine is confirmed or found | held | |
//! | this claim, in doubt or after a discard | a copy is found in quarantine | open, in doubt | |
//! | this claim | it certainly did not land | open | |
//! | this claim | it may have landed | open, in doubt | |
//! | anything but done | a note says that it was confirmed | done | |
//! | nothing or open | a note says that it was tried | open, in doubt | |
//! | anything but done | another ledger or the bus says that it is done | done | |
//! | nothing or open | another ledger has it open or claimed | open; in doubt if either was, or it was claimed | |
//! | anything but a claim | a discard | no longer held | remove the copy |
//!
//! Every other combination leaves the record as it is. While the ledger is away, deliveries wait in
//! the spool. After `bypass_after` they are published marked, and recorded in [`notes`] instead.
//!
//! | File | Its job |
//! |---|---|
//! | `rules`, `record` | The table above, and the stored form of a record |
//! | `claims` | Applies the rules to the ledger around a publish |
//! | `repeats` | Old content under a new ID |
//! | `settle` | Finds abandoned claims and searches the bus for them |
//! | `notes` | What this replica did while the ledger was away |
//! | `identity`, `retention` | What the ledger may have lost, and what may have expired |
//! | `refill`, `copy` | Filling the ledger from the bus, and from another ledger |
//! | `in_flight`, `scopes` | One task at a time for an ID; finding a delivery by its ID alone |

mod claims;
mod copy;
mod identity;
mod in_flight;
mod notes;
mod record;
mod refill;
mod repeats;
mod retention;
mod rules;
mod scopes;
mod settle;

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use anyhow::Context as _;
use arc_swap::ArcSwap;
use tokio::time::{Instant, sleep};

use crate::clock::Clock;
use crate::event::Key;
use crate::ledger::{Entry, Ledger, Store, Stored, Swap};
use crate::outcome::Outcome;
use crate::sink::{Bus, BusId};
use crate::source::{Source, Sources};
use crate::telemetry::Outage;
use crate::telemetry::metrics::Metrics;
pub use claims::{ClaimResult, Permit};
pub use copy::Copied;
use identity::Identities;
pub use identity::Memory;
use in_flight::InFlight;
pub use in_flight::Turn;
use notes::Notes;
pub use record::{Lease, Record, State};
pub use refill::Refilled;
pub use repeats::Repeat;
use retention::Retentions;
use rules::{Action, Context, Input};
use scopes::Scopes;
use settle::Abandoned;

const UPKEEP_EVERY: Duration = Duration::from_secs(1);
const RETRY_UPKEEP_AFTER: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, Copy)]
pub struct DedupeSettings {
    /// Names this replica in its claims. Every earlier process with this name is dead.
    pub replica: u64,
    pub lease: Duration,
    pub bypass_after: Option<Duration>,
}

/// What a replica keeps on its own disk for the dedupe rules.
pub struct LocalState {
    pub notes: Arc<dyn Store>,
    /// Whether `notes` has ever been written to. If not, it is opened only when it is needed.
    pub has_notes: bool,
    pub memory: Arc<dyn Memory>,
}

pub struct Dedupe {
    settings: DedupeSettings,
    ledger: Arc<Ledger>,
    bus: Arc<Bus>,
    clock: Clock,
    metrics: Arc<Metrics>,
    nonces: AtomicU32,
    /// By then this replica's previous process would have given up on its last publish.
    predecessor_silent_at: Instant,
    in_flight: InFlight,
    abandoned: Abandoned,
    notes: Notes,
    identities: Identities,
    retentions: Retentions,
    scopes: Scopes,
}

/// Why the rules have no answer yet.
#[derive(Debug, thiserror::Error)]
pub enum Blocked {
    #[error("the ledger is away: {0}")]
    Ledger(#[from] Outage),
    #[error("an earlier copy is not settled yet")]
    Unsettled,
    #[error("the ledger's identity has not been checked yet")]
    Unchecked,
    #[error("{0}")]
    Unreadable(anyhow::Error),
}

/// A record as it stands in the ledger.
#[derive(Debug, Clone)]
struct Versioned {
    record: Record,
    stored: Stored,
}

impl Dedupe {
    pub async fn new(
        settings: DedupeSettings,
        ledger: Arc<Ledger>,
        bus: Arc<Bus>,
        local: LocalState,
        clock: Clock,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            // Counting up from the time keeps the claims of two runs of one replica apart.
            nonces: AtomicU32::new(clock.now_ms() as u32),
            predecessor_silent_at: Instant::now() + settings.lease / 2,
            in_flight: InFlight::default(),
            abandoned: Abandoned::default(),
            notes: Notes::open(local.notes, local.has_notes, metrics.ledger_notes.clone()).await,
            identities: Identities::new(local.memory),
            retentions: Retentions::default(),
            scopes: Scopes::default(),
            settings,
            ledger,
            bus,
            clock,
            metrics,
        }
    }

    /// Waits until no other task of this process works on this key. `None` at the deadline.
    pub async fn enter(&self, key: Key, deadline: Instant) -> Option<Turn> {
        self.in_flight.enter(key, deadline).await
    }

    /// Whether no delivery is being worked on.
    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// Only time in which the broker was there counts: where both share a server, the ledger is
    /// about to return with it.
    fn may_bypass(&self, outage: &Outage) -> bool {
        let lasted = outage.lasted.min(self.bus.health().up_for());
        self.settings.bypass_after.is_some_and(|after| lasted >= after)
    }

    /// Whether a delivery could get past the ledger now, with a claim or without one.
    pub fn is_passable(&self) -> bool {
        self.ledger.health().check().err().is_none_or(|outage| self.may_bypass(&outage))
    }

    fn context(&self, bus: BusId) -> Context {
        Context {
            now_ms: self.clock.now_ms(),
            replica: self.settings.replica,
            bus,
            lease_ms: self.settings.lease.as_millis() as u64,
            broker_just_returned: self.bus.health().up_for() <= self.settings.lease / 3,
        }
    }

    fn decode(&self, entry: &Entry, bus: BusId) -> Result<Record, Blocked> {
        let first_bus = self.identities.first_bus().unwrap_or(bus);
        Record::decode(entry, first_bus).map_err(Blocked::Unreadable)
    }

    fn versioned(&self, stored: Option<Stored>, bus: BusId) -> Result<Option<Versioned>, Blocked> {
        let Some(stored) = stored else { return Ok(None) };
        Ok(Some(Versioned { record: self.decode(&stored.entry, bus)?, stored }))
    }

    async fn read(&self, key: Key, bus: BusId) -> Result<Option<Versioned>, Blocked> {
        self.versioned(self.ledger.get(key).await?, bus)
    }

    /// Applies the rules by compare-and-set, and gives the record that stands afterwards.
    ///
    /// `current` may be a guess, which saves a read, as long as the guess leads to a write.
    async fn apply(
        &self,
        key: Key,
        mut current: Option<Versioned>,
        input: Input<'_>,
        bus: BusId,
    ) -> Result<(Action, Option<Versioned>), Blocked> {
        loop {
            let stored = current.as_ref().map(|current| &current.record);
            let (new, action) = rules::decide(stored, input, &self.context(bus));
            let Some(record) = new else {
                if let Some(claim) = current.as_ref().filter(|_| action == Action::Settle) {
                    self.abandoned.add(key, claim.clone(), self.predecessor_silent_at);
                }
                return Ok((action, current));
            };
            let expected = current.as_ref().map(|current| &current.stored);
            current = match self.ledger.swap(key, expected, record.encode()).await? {
                Swap::Written(stored) => return Ok((action, Some(Versioned { record, stored }))),
                Swap::Conflict(stored) => self.versioned(stored, bus)?,
            };
        }
    }

    /// The outcome of an earlier copy, if the bus in use is known to have confirmed one.
    pub async fn earlier_outcome(
        &self,
        key: Key,
        to_quarantine: bool,
    ) -> Result<Option<Outcome>, Blocked> {
        let Some(bus) = self.bus.id() else { return Ok(None) };
        let outcome = |record: &Record| {
            rules::earlier_outcome(record, to_quarantine, bus).map(claims::outcome_of)
        };
        if let Some(outcome) = self.noted(key, bus).await.as_ref().and_then(outcome) {
            return Ok(Some(outcome));
        }
        self.ledger.health().check()?;
        // Until then it is not known which bus the entries of 0.1.0 are about.
        self.identities.current(&self.ledger).ok_or(Blocked::Unchecked)?;
        Ok(self.read(key, bus).await?.and_then(|current| outcome(&current.record)))
    }

    /// The records for an ID, each with its CloudEvents `source`. `also` is one more to try.
    pub async fn find(
        &self,
        source: &Source,
        id: &str,
        also: Option<&str>,
    ) -> Result<Vec<(String, Record)>, Blocked> {
        let now_ms = self.clock.now_ms();
        let mut scopes = self.scopes.of(&self.ledger, source, now_ms).await?;
        scopes.extend(also.map(String::from));
        let (mut found, bus) = (Vec::new(), self.bus.id().unwrap_or(BusId::UNKNOWN));
        for scope in scopes {
            let record = self.read(Key::of_delivery(&scope, id), bus).await?.map(|it| it.record);
            found.extend(record.filter(|it| it.expires_at_ms > now_ms).map(|it| (scope, it)));
        }
        Ok(found)
    }

    /// Checks the ledger's identity now. With `may_write` off, a ledger without one stays so.
    pub async fn check_ledger(&self, sources: &Sources, may_write: bool) -> anyhow::Result<()> {
        self.ledger.health().check()?;
        self.refresh_identity(sources, may_write)
            .await
            .context("cannot check the ledger's identity")
    }

    /// Keeps the ledger's identity, the retentions and the scopes up to date. It never ends.
    pub async fn keep_up(&self, sources: &ArcSwap<Sources>) {
        let mut last_failure = None;
        loop {
            let sources = sources.load_full();
            let is_connected = self.ledger.health().check().is_ok() && self.bus.id().is_some();
            let mut pause = UPKEEP_EVERY;
            if is_connected {
                let failure = self.check_ledger(&sources, true).await.err();
                let cause = failure.map(|error| format!("{error:#}"));
                if cause.is_some() && cause != last_failure {
                    tracing::warn!(cause, "deliveries wait for the ledger");
                }
                if cause.is_none() {
                    self.save(&sources).await;
                } else {
                    pause = RETRY_UPKEEP_AFTER;
                }
                last_failure = cause;
            }
            tokio::select! {
                biased;
                () = self.ledger.reconnected() => {}
                () = self.bus.reconnected() => {}
                () = sleep(pause) => {}
            }
        }
    }

    /// Whether deliveries are marked because the ledger may lack their records.
    pub fn is_incomplete(&self) -> bool {
        self.metrics.ledger_incomplete.get() > 0
    }

    /// Writes what is gathered in memory. Whatever fails is tried again the next time.
    pub async fn save(&self, sources: &Sources) {
        let now_ms = self.clock.now_ms();
        let _ = self.retentions.save(&self.ledger, sources, now_ms).await;
        let _ = self.scopes.save(&self.ledger, sources, now_ms).await;
    }
}
