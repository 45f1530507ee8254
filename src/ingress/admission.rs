//! Does the waiting that a source cannot: for a blocking thread, a sender's key, or room to inflate.

use std::io::{self, Read};
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
use flate2::bufread::MultiGzDecoder;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use super::{Front, Visit};
use crate::outcome::Rejection;
use crate::sender::{GZIP, Reply};
use crate::source::{Admitted, Arrival, Delivery};

const UNVERIFIED_INFLATED_BYTES: usize = 1 << 20;

/// How a request ends without deliveries.
pub enum Ended {
    Handshake(Reply),
    Rejected(Rejection),
    Unavailable(anyhow::Error),
}

impl From<Rejection> for Ended {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}

impl From<anyhow::Error> for Ended {
    fn from(error: anyhow::Error) -> Self {
        Self::Unavailable(error)
    }
}

pub struct Admission<'a> {
    pub front: &'a Front,
    pub visit: &'a Arc<Visit>,
    pub deadline: Instant,
}

impl Admission<'_> {
    /// Also gives the moment at which they were verified.
    pub async fn run(&self, body: Bytes) -> Result<(Vec<Delivery>, Instant), Ended> {
        let mut arrival = Arrival { signed: body, inflated: None, fetched_key: None };
        if arrival.signed.starts_with(GZIP) || self.visit.source.sender.publisher().is_some() {
            // Boxed, so that other requests do not carry its state.
            arrival = Box::pin(self.prepare(arrival)).await?;
        }
        let length = arrival.inflated.as_ref().map_or(0, Bytes::len).max(arrival.signed.len());
        let admit =
            move |visit: &Visit| visit.source.admit(&visit.head(), arrival, visit.received_at);
        match self.work(length, admit).await? {
            Admitted::Deliveries { deliveries, verified_at } => Ok((deliveries, verified_at)),
            Admitted::Handshake(reply) => Err(Ended::Handshake(reply)),
            Admitted::Confirm(url) => {
                Box::pin(self.visit.source.fetcher.confirm(&url)).await?;
                Err(Ended::Handshake(Reply::EMPTY))
            }
        }
    }

    async fn prepare(&self, mut arrival: Arrival) -> Result<Arrival, Ended> {
        // A body that is read only because it may be a probe earns no work.
        if self.visit.source.screen(&self.visit.head(), self.visit.received_at).is_err() {
            return Ok(arrival);
        }
        let (is_gzip, signs_content) =
            (arrival.signed.starts_with(GZIP), self.visit.source.sender.signs_content());
        if is_gzip && signs_content {
            // Nothing is verified yet, so forgers get little work, and one at a time.
            let _alone = self.front.unverified_inflation.lock().await;
            let inflated = self.inflate(&arrival.signed, UNVERIFIED_INFLATED_BYTES).await?;
            arrival.signed = inflated.unwrap_or(arrival.signed);
        }
        let body = arrival.signed.clone();
        let locate = move |visit: &Visit| {
            let (publisher, keys) =
                (visit.source.sender.publisher(), visit.source.keys(visit.received_at));
            publisher.map(|publisher| publisher.locate(&visit.head(), &body, keys)).transpose()
        };
        if let Some(location) = self.work(arrival.signed.len(), locate).await? {
            arrival.fetched_key = self.visit.source.fetcher.key(&location).await?;
        }
        if is_gzip && !signs_content {
            // First, so that a forger cannot make us inflate anything.
            let own = arrival.clone();
            let verify =
                move |visit: &Visit| visit.source.verify(&visit.head(), &own, visit.received_at);
            self.work(arrival.signed.len(), verify).await?;
            arrival.inflated = self.inflate(&arrival.signed, usize::MAX).await?;
        }
        Ok(arrival)
    }

    /// `None` if it is broken. It is measured first, so that no memory is taken without its share.
    async fn inflate(&self, gzip: &Bytes, most_bytes: usize) -> Result<Option<Bytes>, Ended> {
        let (limit, own) = (self.visit.source.max_body_bytes.min(most_bytes) as u64, gzip.clone());
        let measure =
            move || io::copy(&mut MultiGzDecoder::new(&*own).take(limit + 1), &mut io::sink());
        let Ok(length) = spawn_blocking(measure).await.map_err(anyhow::Error::from)? else {
            return Ok(None);
        };
        if length > limit {
            return Err(Rejection::BodyTooLarge.into());
        }
        let (length, own) = (length as usize, gzip.clone());
        let budgeted =
            timeout_at(self.deadline, self.front.bodies.reserve(length, gzip.len())).await;
        let budgeted = budgeted.context("`limits.memory` has no room to inflate the body")?;
        let inflate = move |_: &Visit| {
            let mut bytes = vec![0; length];
            Ok(MultiGzDecoder::new(&*own)
                .read_exact(&mut bytes)
                .ok()
                .map(|()| budgeted(bytes.into())))
        };
        self.work(length.max(gzip.len()), inflate).await
    }

    /// Off the async workers, if it goes through many bytes.
    async fn work<T: Send + 'static>(
        &self,
        bytes: usize,
        work: impl FnOnce(&Visit) -> Result<T, Rejection> + Send + 'static,
    ) -> Result<T, Ended> {
        let own = self.visit.clone();
        let done =
            self.front.services.scanner.run(&self.visit.source, bytes, move || work(&own)).await;
        Ok(done.map_err(anyhow::Error::from)??)
    }
}
