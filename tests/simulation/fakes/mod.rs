//! A broker, a ledger, a spool and a disk in memory. The contract tests hold the broker and the
//! ledger to the same rules as the real ones.

mod broker;
mod disk;
mod ledger;
mod process;
mod shared_spool;

pub use broker::{Broker, BrokerKind, Stored as StoredMessage};
pub use disk::Disk;
pub use ledger::Ledger;
pub use process::{Process, Reach, Stroke};
pub use shared_spool::SharedSpool;
