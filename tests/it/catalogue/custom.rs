//! Senders that a config describes.

use crate::harness::*;

#[test]
fn the_example_in_the_docs_has_at_most_ten_lines_and_works() {
    let mut blocks = include_str!("../../../docs/senders.md").split("```");
    let example =
        blocks.find(|block| block.contains("[senders.acme]")).unwrap().trim_start_matches("toml\n");
    assert!(example.lines().count() <= 10);
    let bridge = Bridge::start(&example.replace("ACME_SECRET", "SECRET"));
    let signed_at = |time: i64| {
        let body = r#"{"id":"evt_1","type":"order.paid"}"#;
        let signature = hex::encode(mac(SECRET, &[format!("{time}.{body}").as_bytes()]));
        Request::post("/hooks/orders", body)
            .with("acme-timestamp", time.to_string())
            .with("acme-signature", format!("sha256={signature}"))
    };
    bridge.expect(&signed_at(now() - 3600), 401, "rejected");
    bridge.expect(&signed_at(now() - 1), 200, "published");
    bridge.expect(&signed_at(now()), 200, "duplicate");
    bridge.run(&["send", "orders", "order.sent"]).expect(true, &["200 published"]);
    bridge.run(&["send", "orders", "hookbus.test"]).expect(true, &["200 handshake"]);
    let events = bridge.events();
    assert!(
        events
            .iter()
            .map(|seen| seen.get("type").unwrap())
            .eq(["acme.order.paid", "acme.order.sent"])
    );
}

#[test]
fn an_unsound_description_is_refused_with_its_line() {
    let bridge = Bridge::new("");
    let source = "[sources.a]\nsender = 'mine'\nsecrets = [{ env = 'SECRET' }]";
    for (line, fault) in [
        ("signed = '{header:date}'", "signed: this signs nothing of the body"),
        ("signed = '{timestamp}{body}'", "signed: {timestamp} needs `timestamp`"),
        ("signed = '{bdy}'", "signed: a placeholder is"),
        ("signed = '{payload}'", "signed: {payload} needs form"),
        ("timestamp.header = 'date'", "timestamp: a time that is not signed"),
        ("encoding = 'plain'", "encoding: a signature is written in"),
        ("headers = ['x-sig']", "headers: a signature or a credential"),
        ("headers = ['authorization']", "headers: a signature or a credential"),
        ("headers = ['ce-id']", "headers: this name is one of the message's own"),
        ("subject = '{header:X-Sig}'", "subject: use {/json/pointer}"),
        ("id = 'fixed'", "id: every event would have this one ID"),
        ("id = '{header:x-id}'\nbatch = ''", "id: all elements of a batch"),
        ("tolerance = '0s'", "tolerance: this is too short"),
        ("reply.status = 302", "reply: a success has a status"),
        ("reply.body = '{/id}'", "reply: this reply has no placeholders"),
        ("reply.headers.X = 'a'", "reply: a header has a name"),
        ("handshakes = [{ when = 'always' }]", "handshakes: every request would be"),
        (
            "handshakes = [{ when = '{/a}', reply.content_type = 'text/html' }]",
            "handshakes: a handshake is answered in",
        ),
    ] {
        bridge.write("hookbus.toml", format!("[senders.mine]\nalgorithm = 'hmac-sha512'\nsignature.header = 'x-sig'\n{line}\n{source}"));
        bridge
            .run(&["check"])
            .expect(false, &["1 fault", &format!("hookbus.toml:4: senders.mine.{fault}")]);
    }
    bridge.write(
        "hookbus.toml",
        format!("[senders.stripe]\nalgorithm = 'token'\nsignature.pointer = '/token'\n{source}"),
    );
    bridge
        .run(&["check"])
        .expect(false, &["a built-in sender has this name", "would be published with it"]);
}

#[test]
fn a_test_event_is_not_sent_where_it_would_be_published() {
    let bridge = Bridge::start("sources.code.sender = 'dropbox'");
    bridge.run(&["send", "code", "hookbus.test"]).expect(false, &["would be published"]);
    bridge
        .run(&["send", "code", "hookbus.test", "--or-unsigned"])
        .expect(true, &["401 rejected", "went unsigned"]);
    assert!(bridge.events().is_empty());
}

#[test]
fn a_source_that_only_its_sender_can_sign_for_is_probed_unsigned() {
    let public_key = "d75a980182b10ab7d54bfed3c964073a0ee172f3daa62325af021a68f707511a";
    let senders = [
        ("amazon-sns", "arn:aws:sns:us-east-1:123456789012:orders"),
        ("paypal", "1JE4291016473214C"),
        ("google-pubsub", "pusher@shop.iam.gserviceaccount.com"),
        ("discord", public_key),
    ];
    for (sender, secret) in senders {
        let mut bridge = Bridge::new(&format!(
            "sources.code = {{ sender = '{sender}', secrets = [{{ env = 'PINNED' }}] }}"
        ));
        bridge.environment.push(("PINNED", secret.into()));
        bridge
            .started()
            .run(&["send", "code", "hookbus.test", "--or-unsigned"])
            .expect(true, &["401 rejected", "went unsigned"]);
    }
}
