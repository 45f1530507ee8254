//! Old content under a new ID, or under none.

use serde_json::json;

use crate::harness::*;

#[test]
fn deliveries_without_an_id_do_not_collapse() {
    let bridge = Bridge::start("");
    for request in
        [github("same").without("x-github-delivery"), github("same").with("x-github-delivery", "")]
    {
        bridge.expect(&request, 200, "published");
        bridge.expect(&request, 200, "published");
    }
    assert_eq!(bridge.events().len(), 4);
}

#[test]
fn old_content_under_a_new_id_is_marked_or_held_and_never_dropped() {
    let bridge = Bridge::start("sources.shop.repeats = 'quarantine'");
    bridge.expect(&github("first"), 200, "published");
    bridge.expect(
        &github("first")
            .with("x-github-delivery", "replay")
            .with("x-github-event", "delete")
            .with("x-github-hook-id", "9"),
        200,
        "published",
    );

    let update = |id, status, before| {
        let data = json!({ "object": { "id": "sub_1", "status": status }, "previous_attributes": { "status": before } });
        stripe(
            &json!({ "id": id, "type": "customer.subscription.updated", "pending_webhooks": rand::random::<u8>(), "data": data }),
        )
    };
    for request in [
        update("evt_1", "active", "trialing"),
        update("evt_twin", "active", "trialing"),
        update("evt_2", "past_due", "active"),
    ] {
        bridge.expect(&request, 200, "published");
    }
    let order = signed("shop", "order", None, now());
    bridge.expect(&order, 200, "published");
    for _ in 0..2 {
        bridge.expect(&order.clone().with("x-shopify-webhook-id", "replayed"), 200, "quarantined");
    }
    bridge.expect(&order, 200, "duplicate");

    let events = bridge.events();
    let marks: Vec<_> = events.iter().map(|seen| (seen.id(), seen.get("repeatof"))).collect();
    assert_eq!(
        marks,
        [
            ("first", None),
            ("replay", Some("first")),
            ("evt_1", None),
            ("evt_twin", Some("evt_1")),
            ("evt_2", None),
            ("order", None)
        ]
    );
    let held = bridge.quarantined();
    assert_eq!(
        held.iter().map(|seen| (seen.id(), seen.get("repeatof"))).collect::<Vec<_>>(),
        [("replayed", Some("order"))]
    );
}

#[test]
fn a_replay_cannot_hide_behind_another_hook_id() {
    let bridge = Bridge::start("");
    for hook in ["1", "2"] {
        bridge.expect(&github("guid").with("x-github-hook-id", hook), 200, "published");
    }
    assert_eq!(
        bridge.events().iter().map(|seen| seen.get("repeatof")).collect::<Vec<_>>(),
        [None, Some("guid")]
    );
}

#[test]
fn the_resend_of_an_event_that_has_no_id_is_marked() {
    for (name, body) in [
        ("sendgrid", json!([{ "event": "delivered", "email": "a@example.com" }])),
        ("meta", json!({ "object": "page" })),
    ] {
        let signer = super::signer::Signer::new(name);
        let bridge = signer.bridge(&signer.host(), &[], "");
        (0..2).for_each(|_| drop(bridge.deliver(&signer.post(&body))));
        let seen = [bridge.events(), bridge.quarantined()].concat();
        assert!(
            seen.len() == 1 || seen[1].get("repeatof") == Some(seen[0].id()),
            "{name}: {seen:?}"
        );
    }
}
