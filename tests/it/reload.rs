//! Changes without a restart, and TLS on the webhook port.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use crate::harness::*;
use crate::servers::Certificates;

/// Updates a folder as the kubelet does: new files beside the old, then one link is swapped.
fn mount(bridge: &Bridge, folder: &str, files: &[(&str, &str)]) {
    let version = format!("..{}", rand::random::<u32>());
    for (name, content) in files {
        bridge.write(&format!("{folder}/{version}/{name}"), content);
        let top = name.split('/').next().unwrap();
        let _ = std::os::unix::fs::symlink(
            format!("..data/{top}"),
            bridge.path(&format!("{folder}/{top}")),
        );
    }
    std::os::unix::fs::symlink(version, bridge.path(&format!("{folder}/..data_tmp"))).unwrap();
    std::fs::rename(
        bridge.path(&format!("{folder}/..data_tmp")),
        bridge.path(&format!("{folder}/..data")),
    )
    .unwrap();
}

fn signed_with(secret: &str, id: &str) -> Request {
    let request = github(id);
    let signature = format!("sha256={}", hex::encode(mac(secret, &[&request.body])));
    request.with("x-hub-signature-256", signature)
}

#[test]
fn under_load_a_secret_is_rotated_and_a_schema_replaced_with_no_failed_delivery() {
    let bridge = Bridge::new(
        "sources.code.secrets = [{ file = 'secrets/current' }, { file = 'secrets/previous' }]",
    );
    mount(&bridge, "secrets", &[("current", "old"), ("previous", "old")]);
    mount(&bridge, "schemas", &[("github/_default.json", "{}")]);
    let bridge = bridge.started();
    let (secret, done, sent) = (Mutex::new("old"), AtomicBool::new(false), AtomicUsize::new(0));
    let sender = async |_| {
        let mut connection = Connection::open(bridge.port).await.unwrap();
        while !done.load(SeqCst) && sent.load(SeqCst) < 200_000 {
            let request = signed_with(*secret.lock(), &sent.fetch_add(1, SeqCst).to_string());
            assert_eq!(connection.send(&request).await.unwrap().outcome(), (200, "published"));
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| block_on(futures_util::future::join_all((0..8).map(sender))));
        let _stop_the_load = OnDrop(|| done.store(true, SeqCst));
        mount(&bridge, "secrets", &[("current", "new"), ("previous", "old")]);
        bridge.await_metric("reloads_total", 1.0);
        *secret.lock() = "new";
        mount(
            &bridge,
            "schemas",
            &[("github/push.json", r#"{"required": ["after"]}"#), ("github/_default.json", "{}")],
        );
        bridge.await_metric("reloads_total", 2.0);
        mount(&bridge, "secrets", &[("current", "new"), ("previous", "new")]);
        bridge.await_metric("reloads_total", 3.0);
    });

    bridge.expect(&signed_with("old", "too late"), 401, "rejected");
    assert!(bridge.metric(r#"secret_matches_total{source="code",secret="0"}"#) > 100.0);
    let events = bridge.events();
    assert_eq!(events.len(), sent.load(SeqCst));
    assert_eq!(
        [&events[0], &events[events.len() - 1]].map(|seen| seen.get("dataschema").unwrap()),
        ["hookbus://schemas/github/_default.json", "hookbus://schemas/github/push.json"]
    );
}

#[test]
fn a_bad_reload_keeps_the_old_state_and_raises_a_metric() {
    let mut bridge = Bridge::start("");
    bridge.write("schemas/github/push.json", "{ broken");
    bridge.configure("sources.added = { sender = 'github', secrets = [{ env = 'SECRET' }] }");
    bridge.signal("HUP");
    bridge.await_metric("reload_failed", 1.0);
    assert!(
        bridge.await_log("the old config stays")["cause"]
            .as_str()
            .unwrap()
            .contains("schemas/github/push.json:1")
    );
    bridge.expect(&github("old"), 200, "published");
    bridge.expect(&github("new").at("/hooks/added"), 404, "");

    bridge.write("schemas/github/push.json", "{}");
    bridge.await_metric("reload_failed", 0.0);
    bridge.expect(&github("new").at("/hooks/added"), 200, "published");
    bridge.configure("data_dir = 'elsewhere'");
    bridge.await_log("a change to data_dir needs a restart");
}

#[test]
fn the_webhook_port_speaks_tls_1_2_and_1_3_and_takes_up_a_new_certificate() {
    let [first, second] = [(); 2].map(|()| Certificates::generate());
    let bridge = Bridge::new("tls = { cert = 'tls/tls.crt', key = 'tls/tls.key' }");
    let install = |bridge: &Bridge, certificates: &Certificates| {
        let [cert, key] = [&certificates.server_cert, &certificates.server_key]
            .map(|path| std::fs::read_to_string(path).unwrap());
        mount(bridge, "tls", &[("tls.crt", &cert), ("tls.key", &key)]);
    };
    install(&bridge, &first);
    let bridge = bridge.started();
    let curl = |certificates: &Certificates, versions: &str| {
        let command =
            bridge.run(&["send", "code", "--curl"]).expect(true, &["https://127.0.0.1"]).stdout;
        let command = format!(
            "{} --noproxy '*' --cacert {} {versions}",
            command.trim(),
            certificates.ca.display()
        );
        Output::of(std::process::Command::new("sh").args(["-c", &command]))
    };
    for versions in ["--tlsv1.2 --tls-max 1.2", "--tlsv1.3"] {
        curl(&first, versions).expect(true, &["hookbus-outcome: published"]);
    }
    curl(&second, "").expect(false, &[]);
    install(&bridge, &second);
    bridge.await_metric("reloads_total", 1.0);
    curl(&second, "").expect(true, &["hookbus-outcome: published"]);
    bridge.run(&["send", "code"]).expect(true, &["200 published"]);

    let mismatched = format!(
        "tls = {{ cert = '{}', key = '{}' }}",
        first.server_cert.display(),
        second.server_key.display()
    );
    Bridge::new(&mismatched)
        .run(&["check"])
        .expect(false, &["the key does not fit the certificate"]);
}

#[test]
fn schemas_that_vanish_are_a_faulty_reload() {
    let bridge = Bridge::new("");
    bridge.write("schemas/github/push.json", r#"{"required": ["size"]}"#);
    let bridge = bridge.started();
    for (number, gone) in
        ["schemas", "schemas/github", "schemas/github/push.json"].into_iter().enumerate()
    {
        std::fs::rename(bridge.path(gone), bridge.path("away")).unwrap();
        bridge.signal("HUP");
        eventually("the reload is refused", 10, || {
            (bridge.metric("reload_failed") == 1.0).then_some(())
        });
        bridge.expect(&github(&number.to_string()), 200, "quarantined");
        std::fs::rename(bridge.path("away"), bridge.path(gone)).unwrap();
        bridge.reload();
    }
    assert!(bridge.log().contains("a folder of schemas for source code is gone or empty"));
}
