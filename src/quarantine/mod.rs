//! What is held in quarantine: reading it, counting it, and releasing or discarding it.

mod census;
mod filter;
mod release;

use crate::event::{Attribute, Position, Received};
use crate::sink::{Quarantine, READ_AT_ONCE};
pub use census::{Census, Group, Tally};
pub use filter::Filter;
pub use release::{Action, Order, Progress, Releaser};

const BYTES_AT_ONCE: usize = 16 << 20;

/// Reads the messages that a filter means, and leaves them all in place.
pub struct Listing<'a> {
    held: Box<dyn Quarantine>,
    filter: &'a Filter,
    unread: std::vec::IntoIter<(Position, Received)>,
}

impl<'a> Listing<'a> {
    pub fn new(held: Box<dyn Quarantine>, filter: &'a Filter) -> Self {
        Self { held, filter, unread: Vec::new().into_iter() }
    }

    pub async fn next(&mut self) -> anyhow::Result<Option<Received>> {
        loop {
            if let Some((_, message)) = self.unread.next() {
                return Ok(Some(message));
            }
            let group = next_group(&mut *self.held, self.filter).await;
            // The caller may print for long, or exit, so nothing is left fetched meanwhile.
            self.held.keep_the_rest().await?;
            let Some(group) = group? else { return Ok(None) };
            self.unread = group.into_iter();
        }
    }

    pub async fn close(self) -> anyhow::Result<()> {
        self.held.close().await
    }
}

/// The messages that `filter` means among the next few. `None` at the end.
async fn next_group(
    held: &mut dyn Quarantine,
    filter: &Filter,
) -> anyhow::Result<Option<Vec<(Position, Received)>>> {
    let (mut group, mut read, mut bytes) = (Vec::new(), 0, 0);
    while read < READ_AT_ONCE
        && bytes < BYTES_AT_ONCE
        && let Some((position, message)) = held.next().await?
    {
        (read, bytes) = (read + 1, bytes + message.body.len());
        if filter.matches(&message) {
            // The size of a body that went by reference is not known until it is fetched.
            if message.attribute(Attribute::DataRef).is_some() {
                bytes = BYTES_AT_ONCE;
            }
            group.push((position, message));
        }
    }
    Ok((read > 0).then_some(group))
}
