//! Real servers and other people's clients, for tests to own.
//!
//! Every server listens on loopback only, keeps its data in a temporary folder, serves by the time
//! its constructor returns, and is killed on drop. Everything here blocks, and panics on failure.

mod broker;
mod certificates;
mod disk;
mod kafka;
mod layout;
mod nats;
mod nkey;
mod ports;
mod postgres;
mod process;
mod proxy;
mod rabbitmq;
mod s3;
mod sdk;
mod server;
mod stored;
mod tools;
mod valkey;

pub use broker::{Broker, BrokerKind};
pub use certificates::Certificates;
pub use disk::SmallDisk;
pub use ports::free_port;
pub use postgres::{PgBouncer, Postgres};
pub use process::Process;
pub use proxy::Proxy;
pub use s3::S3;
pub use sdk::{github_examples, message_signatures, sdk};
pub use stored::StoredMessage;
pub use tools::tool;
pub use valkey::{SENTINEL_MASTER, Valkey};

/// The user with all rights on a secured server.
pub const USER: &str = "hookbus";
/// May connect to a secured broker and read metadata, but may neither create nor publish.
pub const LIMITED_USER: &str = "limited";
/// The password of both users.
pub const PASSWORD: &str = "test-password";
