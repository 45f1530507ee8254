//! Runs each example's pods, as rendered, against its broker.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use super::chart::{Manifests, VALKEY, template};
use super::pod::{Files, Namespace, Pod};
use crate::harness::{
    Bus, BusKind, Output, Request, SECRET, eventually, github, github_body, on_each,
};
use crate::servers::{Broker, Certificates, PASSWORD, Postgres, tool};

on_each!([nats, kafka, rabbitmq][two_replicas_publish_a_signed_delivery_once]);

/// What a shell or Valkey's config would trip over, and the line end that an editor adds.
const VALKEY_PASSWORD: &str = "a \"$pass\" #word\\n\r\n";

fn files(files: &[(&str, &str)]) -> Files {
    files.iter().map(|&(name, content)| (name.into(), content.into())).collect()
}

fn ask_valkey(pod: &Pod, commands: &str) -> Option<String> {
    let mut stream = TcpStream::connect(("127.0.0.1", pod.port("valkey"))).ok()?;
    stream.write_all(commands.as_bytes()).ok()?;
    stream.shutdown(Shutdown::Write).ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok().map(|_| reply)
}

fn start_valkey(namespace: &mut Namespace) -> Pod {
    let mut pod = Pod::lay_out(namespace.manifests.pod("hookbus-valkey"), namespace);
    let (mut command, port) = (pod.command("valkey"), pod.port("valkey"));
    command.env(
        "PATH",
        format!("{}:/usr/bin:/bin", tool("valkey-server").parent().unwrap().display()),
    );
    command.args(["--bind", "127.0.0.1", "--port", &port.to_string()]);
    pod.spawn(command);
    namespace.addresses.push(("hookbus-valkey:6379".into(), format!("127.0.0.1:{port}")));

    let refusal = eventually("Valkey answers", 30, || ask_valkey(&pod, "PING\r\n"));
    assert!(refusal.starts_with("-NOAUTH"), "{refusal}");
    let questions =
        format!("AUTH '{}'\r\nCONFIG GET append* maxmemory-policy\r\n", VALKEY_PASSWORD.trim());
    let settings = ask_valkey(&pod, &questions).unwrap();
    for setting in ["appendonly\r\n$3\r\nyes", "appendfsync\r\n$6\r\nalways", "noeviction"] {
        assert!(settings.contains(setting), "{settings}");
    }
    pod
}

fn two_replicas_publish_a_signed_delivery_once(kind: BusKind) {
    run_example(kind, false);
}

#[cfg(all(feature = "kafka", feature = "redis"))]
#[test]
fn two_replicas_share_the_charts_valkey() {
    run_example(BusKind::Kafka, true);
}

fn run_example(kind: BusKind, with_valkey: bool) {
    let certificates = Certificates::generate();
    let mut bus = Bus::start_with(kind, |broker| match kind {
        BusKind::Nats => Broker::start(broker),
        _ => Broker::secured(broker, &certificates),
    });
    let values = format!(
        "config: {{sink: {{url: '{}'}}}}\n\
         schemas: {{configMaps: {{github: [more]}}, files: {{code: {{star: {{required: [starred_at]}}}}}}}}",
        bus.broker().url()
    );
    let mut flags = vec![
        "--set-file=schemas.files.github.issues=schemas/github/issues.json",
        "--set-file=schemas.files.github._shared=schemas/github/_shared.json",
    ];
    flags.extend(VALKEY.into_iter().filter(|_| with_valkey));
    let postgres = (kind != BusKind::Nats && !with_valkey).then(Postgres::start);
    let uri = postgres.as_ref().map(|it| it.url().replace('@', &format!(":{PASSWORD}@")));
    let database = files(&[("uri", &uri.unwrap_or_default())]);
    let secret = files(&[
        ("github", SECRET),
        ("broker-password", PASSWORD),
        ("valkey-password", VALKEY_PASSWORD),
        ("ca.crt", &std::fs::read_to_string(&certificates.ca).unwrap()),
    ]);
    let more = files(&[("fork.json", r#"{"required": ["forkee"]}"#)]);
    let mut namespace = Namespace {
        manifests: Manifests::of(template(bus.broker().kind().name(), &values, &flags)),
        existing: [("hookbus", secret), ("hookbus-db", database), ("more", more)].into(),
        addresses: Vec::new(),
    };
    let _valkey = with_valkey.then(|| start_valkey(&mut namespace));
    let replicas =
        [(); 2].map(|()| Pod::lay_out(namespace.manifests.pod("hookbus"), &namespace).serve());
    for replica in &replicas {
        assert_ne!(replica.data_owner(), 0);
        eventually("the broker and the ledger are up", 90, || {
            let metrics = replica.send("admin", &Request::get("/metrics")).body;
            (metrics.contains("hookbus_broker_up 1") && metrics.contains("hookbus_ledger_up 1"))
                .then_some(())
        });
    }

    // A broker that has just started may be too slow for the first try.
    let deliver = |replica: &Pod, request: &Request| {
        eventually("a delivery is answered 200", 90, || {
            Some(replica.send("webhooks", request)).filter(|response| response.status == 200)
        })
    };
    deliver(&replicas[0], &github("1"));
    assert_eq!(deliver(&replicas[1], &github("1")).outcome(), (200, "duplicate"));
    // One schema came from --set-file, one from the values and one from an existing ConfigMap.
    for event in ["issues", "star", "fork"] {
        let unfit = github_body(event, event, format!(r#"{{"{event}": 1}}"#));
        assert_eq!(deliver(&replicas[0], &unfit).outcome(), (200, "quarantined"), "{event}");
    }

    let service = format!("127.0.0.1:{}", replicas[0].port("webhooks"));
    namespace.addresses.push(("hookbus.hooks.svc:80".into(), service));
    let test = Pod::lay_out(namespace.manifests.get("Pod", "hookbus-test"), &namespace);
    Output::of(&mut test.command("check")).expect(true, &["is ok"]);
    Output::of(&mut test.command("send")).expect(true, &["200 handshake"]);

    let events = bus.read(&bus.name_for("code"));
    assert_eq!(events.iter().map(|event| event.id()).collect::<Vec<_>>(), ["1"]);
    assert_eq!(events[0].body, github("1").body);
}
