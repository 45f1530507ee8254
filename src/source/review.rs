//! Judges an event again that was verified earlier. Its source may have changed since.

use std::sync::Arc;

use http::HeaderMap;

use super::{Delivery, Origin, Source};
use crate::event::json::{self, Json};
use crate::event::{Event, Key};
use crate::sender::{Content, Head};

impl Source {
    /// By today's schemas and routes.
    pub fn review(self: &Arc<Self>, event: Event) -> Delivery {
        let body = event.body.clone();
        Delivery::of_scanned(self, event, &json::scan(&body))
    }

    /// The fingerprint that an event had when it came, if its message has kept all that went into it.
    pub fn fingerprint_of(&self, event: &Event) -> Option<Key> {
        let head = Head { headers: &headers_of(event), public_url: "", path_and_query: "" };
        let document = json::scan(&event.body);
        let json = Json(document.as_ref().ok().map(|document| document.root()));
        self.identify_or(&head, event.body.clone(), json, event.received_at, || event.key())
            .fingerprint
    }

    /// For what may be a whole batch that could not be split when it came. If it can be
    /// now, this gives a delivery for each of its events.
    pub fn review_whole(self: &Arc<Self>, event: Event, origin: Origin) -> Vec<Delivery> {
        let scheme = self.sender.scheme();
        let elements = match scheme.has_batches().then(|| scheme.split(event.body.clone())) {
            Some(Content::Unreadable(cause)) => {
                return vec![Delivery::judge(self, event, Err(cause.into())).coming_from(origin)];
            }
            Some(Content::Batch(elements)) if elements != [event.body.clone()] => elements,
            _ => return vec![self.review(event).coming_from(origin)],
        };
        let headers = headers_of(&event);
        let head = Head { headers: &headers, public_url: "", path_and_query: "" };
        // The ledger has never held a record for an element, so a missing one tells nothing.
        let origin = if origin == Origin::Quarantine { Origin::Sender } else { origin };
        let deliveries = elements.into_iter().enumerate().map(|(index, body)| {
            let document = json::scan(&body);
            let json = Json(document.as_ref().ok().map(|document| document.root()));
            // A random ID would make each review of this request publish its elements again.
            let made_up_id = || Key::of(&[&event.key().0, &(index as u64).to_be_bytes()]);
            let element =
                self.identify_or(&head, body.clone(), json, event.received_at, made_up_id);
            Delivery::of_scanned(self, element, &document).coming_from(origin)
        });
        deliveries.collect()
    }
}

fn headers_of(event: &Event) -> HeaderMap {
    let headers = event.headers.iter();
    headers.filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?))).collect()
}
