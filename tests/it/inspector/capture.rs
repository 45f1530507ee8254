//! What a record keeps alive.

use std::sync::Arc;

use bytes::Bytes;
use hookbus::internals::{Capture, CaptureSettings, Fetched, Loader, Outcome, Secrets};

use crate::harness::Bridge;

#[test]
fn a_pulled_event_is_listed_and_lets_go_of_the_buffer_that_it_came_in() {
    let bridge = Bridge::new("");
    let settings = Loader::new(&bridge.path("hookbus.toml"), Secrets::None).load().unwrap();
    let list = Bytes::from(br#"[{"id":"evt_1","type":"invoice.paid"}]"#.to_vec());
    for bodies in [false, true] {
        let capture = Arc::new(Capture::default());
        capture.configure(CaptureSettings { memory_bytes: 4 << 20, bodies });
        let fetched = Fetched { body: list.slice(1..list.len() - 1), ..Fetched::default() };
        let source = settings.sources.named("billing").unwrap();
        let delivery = Arc::new(source.adopt(fetched));
        capture.keep_pulled(
            source,
            &delivery,
            &Outcome::Published.into(),
            tokio::time::Instant::now(),
        );
        drop(delivery);
        assert!(list.is_unique());

        let page = capture.page("", 10, Some(Outcome::Published), |_| true);
        let event = &page.records[0].record.deliveries[0].event;
        assert_eq!((&*event.id, event.body.len()), ("evt_1", if bodies { 36 } else { 0 }));
    }
}
