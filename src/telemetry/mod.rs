//! Logs, metrics and the state of the services that hookbus depends on.

mod health;
pub mod log;
pub mod metrics;
pub mod traces;

pub use health::{Health, Outage};

/// Something about a broker or ledger that its operator should know.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    /// Nothing is published to the place in question until this is mended.
    pub blocks: bool,
    pub message: String,
}

impl Finding {
    pub fn blocking(message: impl Into<String>) -> Self {
        Self { blocks: true, message: message.into() }
    }

    pub fn weakness(message: impl Into<String>) -> Self {
        Self { blocks: false, message: message.into() }
    }

    pub fn log(&self) {
        if self.blocks {
            tracing::error!(cause = self.message, "a destination cannot be used");
        } else {
            tracing::warn!(cause = self.message, "weak durability");
        }
    }
}
