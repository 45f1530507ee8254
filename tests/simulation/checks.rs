//! The promises, checked at each answer and at the end of a run.

use std::collections::BTreeSet;

use hookbus::internals::{Outcome, SpoolRecord};
use tokio::time::Instant;

use crate::fakes::StoredMessage;
use crate::faults::Fault;
use crate::replica::Setup;
use crate::senders::{Delivery, Validity};
use crate::world::World;

fn has(stored: &StoredMessage, attribute: &str) -> bool {
    stored.message.attributes.contains_key(attribute)
}

impl World {
    fn had(&self, faults: &[Fault]) -> bool {
        self.history.lock().faults.iter().any(|fault| faults.contains(fault))
    }

    fn had_lost_records(&self) -> bool {
        self.had(&[Fault::LedgerWiped, Fault::LedgerSetBack, Fault::OtherLedger])
    }

    /// Beside a shared spool, a disk is used only while that spool's server seems to be away.
    pub fn may_have_used_a_disk(&self) -> bool {
        self.had(&[Fault::LedgerDown, Fault::LedgerFlaky, Fault::LedgerFull, Fault::Freeze])
            || self.had_lost_records()
    }

    pub fn excuse_the_loss_of(&self, record: &SpoolRecord) {
        let event: serde_json::Value = serde_json::from_slice(&record.description).unwrap();
        let delivery = self.deliveries.iter().find(|it| event["id"] == it.id).unwrap();
        assert!(self.may_have_used_a_disk(), "{} waited on a disk without need", delivery.id);
        *delivery.promised_at.lock() = None;
    }

    /// On either bus.
    fn copies(&self, delivery: &Delivery, quarantine: bool) -> Vec<StoredMessage> {
        self.brokers
            .iter()
            .flat_map(|it| it.messages(quarantine, |it| it.key == delivery.key))
            .collect()
    }

    /// Whether this copy in quarantine answers for a request that began at `began`.
    fn stands_for(&self, held: &StoredMessage, delivery: &Delivery, began: Instant) -> bool {
        // A ledger does not hear of a discard that goes through another ledger, or that it has lost.
        let had_two_ledgers = self.had(&[Fault::OtherLedger, Fault::LedgerSetBack]);
        held.removed_at.is_none_or(|at| delivery.is_unwanted && (at >= began || had_two_ledgers))
    }

    /// A 2xx means that a bus which the replica was using has the delivery, and has it by now.
    pub fn check_answer(
        &self,
        delivery: &Delivery,
        outcome: Outcome,
        began: Instant,
        setups: &[Setup],
    ) {
        let is_on = |setup: &Setup, quarantine: bool| {
            let counts = |it: &StoredMessage| {
                it.key == delivery.key && (!quarantine || self.stands_for(it, delivery, began))
            };
            !self.brokers[setup.bus].messages(quarantine, counts).is_empty()
        };
        let is_true = match outcome {
            Outcome::Published | Outcome::Duplicate => setups.iter().any(|it| is_on(it, false)),
            Outcome::Quarantined => setups.iter().any(|it| is_on(it, true) || is_on(it, false)),
            Outcome::Spooled => true,
            _ => self.history.lock().faults.contains(&Fault::DiskFull),
        };
        assert!(is_true, "{} was answered {}, which is not so", delivery.id, outcome.name());
    }

    pub fn check(&self) {
        for delivery in &self.deliveries {
            let (published, held) = (self.copies(delivery, false), self.copies(delivery, true));
            for (quarantine, copy) in
                published.iter().map(|it| (false, it)).chain(held.iter().map(|it| (true, it)))
            {
                let (at, marked) = (copy.stored_at - self.started, has(copy, "indoubt"));
                self.tell(format!(
                    "{} at {at:?}: in quarantine {quarantine}, marked {marked}",
                    delivery.id
                ));
            }
            self.check_nothing_is_lost(delivery, &published, &held);
            self.check_marks(delivery, &published, &held);
            self.check_what_is_held(delivery, &published);
        }
    }

    fn check_nothing_is_lost(
        &self,
        delivery: &Delivery,
        published: &[StoredMessage],
        held: &[StoredMessage],
    ) {
        let Some(began) = *delivery.promised_at.lock() else { return };
        let is_held = held.iter().any(|held| self.stands_for(held, delivery, began));
        assert!(!published.is_empty() || is_held, "{} is lost", delivery.id);
    }

    fn check_marks(
        &self,
        delivery: &Delivery,
        published: &[StoredMessage],
        held: &[StoredMessage],
    ) {
        let is_unmarked = |copy: &StoredMessage| copy.key == delivery.key && !has(copy, "indoubt");
        let on_each = self.brokers.iter().map(|broker| broker.messages(false, is_unmarked).len());
        // A ledger is refilled from the bus in use, which knows nothing of the other.
        let unmarked = match self.had_lost_records() {
            true if self.history.lock().has_returned_to_a_bus => 0,
            true => on_each.max().unwrap(),
            false => on_each.sum(),
        };
        assert!(unmarked <= 1, "{} has {unmarked} unmarked copies", delivery.id);
        let allowed_from = self.history.lock().marks_allowed_from;
        for copy in published.iter().chain(held).filter(|copy| has(copy, "indoubt")) {
            let has_cause = allowed_from.is_some_and(|from| from <= copy.stored_at);
            assert!(has_cause, "{} is marked without a fault", delivery.id);
        }
    }

    fn check_what_is_held(&self, delivery: &Delivery, published: &[StoredMessage]) {
        let had_lost_records = self.had_lost_records();
        let history = self.history.lock();
        for copy in published {
            let passes = match delivery.validity {
                Validity::Valid => true,
                Validity::Drifted => history.mended_at.is_some_and(|at| at <= copy.stored_at),
                Validity::Invalid => false,
            };
            assert!(passes, "{} was published against its schema", delivery.id);
        }
        // A ledger that has forgotten some content cannot know its repeat, which is then marked.
        let may_forget = history.had_short_retention || had_lost_records;
        if had_lost_records && history.faults.contains(&Fault::OtherBus) {
            return;
        }
        let must_hold = delivery.source == "holds" && !may_forget;
        let looks_first =
            |copy: &StoredMessage| must_hold || !(has(copy, "repeatof") || has(copy, "indoubt"));
        let twins = self.deliveries.iter().filter(|other| other.content == delivery.content);
        let firsts: BTreeSet<_> = twins
            .filter(|twin| self.copies(twin, false).iter().any(looks_first))
            .map(|it| &it.id)
            .collect();
        assert!(
            firsts.len() <= 1,
            "{firsts:?} have the same content, and each passed as the first"
        );
    }
}
