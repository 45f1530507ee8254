//! The PostgreSQL connection code that the ledger and the spool share.
//!
//! Each statement is a transaction of its own, is sent with its parameters in one round trip, and
//! leaves nothing behind in its session. So it also works through a pooler in transaction mode.

mod batch;
mod pool;
mod schema;
mod target;

pub use batch::{Batcher, Statement};
pub use pool::{Parameters, Pool, TIMEOUT};
pub use schema::Tables;
pub use target::{Target, check_config};

use bytes::BytesMut;
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, accepts, to_sql_checked};

use crate::event::Key;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A key is stored as a `uuid`, which is the only type of 16 bytes that needs no length.
impl ToSql for Key {
    fn to_sql(&self, _: &Type, bytes: &mut BytesMut) -> Result<IsNull, Failure> {
        bytes.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    accepts!(UUID);
    to_sql_checked!();
}

impl FromSql<'_> for Key {
    fn from_sql(_: &Type, bytes: &[u8]) -> Result<Self, Failure> {
        Ok(Self(bytes.try_into()?))
    }

    accepts!(UUID);
}
