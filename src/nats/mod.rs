//! The NATS connection code that the sink and the ledger share.

mod client;
mod permissions;
mod scan;

use std::error::Error;

use async_nats::jetstream::{self, context::PublishError};

pub use client::Client;
pub use permissions::{creation_command, missing_stream_permissions};
pub use scan::{Scan, messages};

/// JetStream's own refusal, where that is why a publish failed.
pub fn server_error(error: &PublishError) -> Option<&jetstream::Error> {
    error.source()?.downcast_ref()
}
