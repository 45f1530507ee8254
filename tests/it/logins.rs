//! Brokers as companies run them: with TLS, a login, and few rights.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::json;

use crate::harness::*;
use crate::servers::*;

on_each!([nats, kafka, rabbitmq] [tls_with_a_password_works_and_failures_name_their_cause, check_names_each_missing_permission]);

fn secured(kind: BusKind) -> (Certificates, Bus, String) {
    let certificates = Certificates::generate();
    let bus = Bus::start_with(kind, |kind| Broker::secured(kind, &certificates));
    let config = format!("{}sink.tls.ca = '{}'\n", bus.config(), certificates.ca.display());
    (certificates, bus, config)
}

fn login(kind: BusKind, user: &str) -> String {
    let sasl = if kind == BusKind::Kafka { "sink.sasl = 'scram-sha-512'\n" } else { "" };
    format!("{sasl}sink.username = '{user}'\nsink.password.file = 'password'\n")
}

fn with_password(config: &str, password: &str) -> Bridge {
    let bridge = Bridge::new(config).only(&["code"]);
    bridge.write("password", password);
    bridge
}

fn publishes(bus: &mut Bus, bridge: Bridge, id: &str) -> Bridge {
    let bridge = bridge.started();
    bridge.deliver(&github(id));
    assert!(bus.ids(&bridge).contains(&id.to_owned()));
    bridge
}

fn tls_with_a_password_works_and_failures_name_their_cause(kind: BusKind) {
    let (_certificates, mut bus, config) = secured(kind);
    let config = config + &login(kind, USER);
    let cause = match kind {
        BusKind::Nats => "authorization violation",
        BusKind::Kafka => "Authentication failed",
        _ => "Login was refused",
    };
    let bridge = with_password(&config, "not-the-password").started();
    let checked = bridge.run(&["check", "--connect"]).expect(false, &[cause]);
    bridge.expect(&github("waiting"), 503, "spooled");
    bridge.await_log(cause);

    bridge.write("password", PASSWORD);
    bridge.await_quiet();
    assert_eq!(bus.ids(&bridge), ["waiting"]);
    bridge.run(&["check", "--connect"]).expect(true, &[]);
    bridge.write("password", "nor-this-one");
    bridge.await_metric("reload_failed", 1.0);
    bridge.expect(&github("still"), 200, "published");
    assert_eq!(bus.ids(&bridge), ["still", "waiting"], "the permission probes store nothing");
    for secret in ["not-the-password", PASSWORD, "nor-this-one"] {
        assert!(!(bridge.log() + &checked.text).contains(secret));
    }

    let (strangers, mut mistrustful) = (Certificates::generate(), with_password(&config, PASSWORD));
    mistrustful.configure(&format!("sink.tls.ca = '{}'", strangers.ca.display()));
    mistrustful.run(&["check", "--connect"]).expect(false, &["certificate"]);
}

fn check_names_each_missing_permission(kind: BusKind) {
    let (_certificates, mut bus, config) = secured(kind);
    let limited = with_password(&format!("{config}{}", login(kind, LIMITED_USER)), PASSWORD);
    let (before, after): (&[_], &[_]) = match kind {
        BusKind::Nats => (
            &["publish to $JS.API.STREAM.CREATE.WEBHOOKS is missing"],
            &[
                "publish to webhooks.code.> is",
                "publish to webhooks-quarantine.code is",
                "CONSUMER.CREATE.WEBHOOKS.> is",
            ],
        ),
        BusKind::Kafka => (
            &["the Create permission on topic webhooks.code is missing"],
            &[
                "the Write permission on topic webhooks.code is",
                "the Read permission on topic webhooks-quarantine.code is",
            ],
        ),
        _ => (
            &["the configure permission on webhooks.unrouted is missing"],
            &[
                "the write permission on exchange webhooks is",
                "the write permission on exchange webhooks-quarantine is",
            ],
        ),
    };
    limited.run(&["check", "--connect"]).expect(false, before);
    let owner = publishes(
        &mut bus,
        with_password(&format!("{config}{}", login(kind, USER)), PASSWORD),
        "allowed",
    );
    limited.run(&["check", "--connect"]).expect(false, after);
    limited.started().expect(&github("forbidden"), 503, "spooled");
    assert_eq!(bus.ids(&owner), ["allowed"]);
}

#[cfg(feature = "nats")]
#[test]
fn nats_works_on_just_what_destinations_prints() {
    let mut bus = Bus::start(BusKind::Nats);
    let bridge = Bridge::new(&format!(
        "{}sink.create = false\nsink.replicas = 1\nledger.kind = 'nats'",
        bus.config()
    ))
    .only(&["code"]);
    let script = bridge.run(&["destinations"]).expect(true, &[]).stdout;
    let quoted: Vec<_> = script.split('\'').skip(1).step_by(2).collect();
    assert_eq!(quoted.len(), 10);
    for [subject, config] in quoted.as_chunks().0 {
        bus.create(subject.strip_prefix("$JS.API.STREAM.CREATE.").unwrap(), config);
    }
    bridge.run(&["check", "--connect"]).expect(true, &[]);
    let bridge = publishes(&mut bus, bridge, "small");
    bridge.expect(
        &github_body("push", "big", format!("{{{}}}", " ".repeat(2 << 20))),
        200,
        "published",
    );
}

#[cfg(all(feature = "kafka", feature = "rabbitmq"))]
#[test]
fn destinations_names_every_topic_exchange_and_queue() {
    let kafka = Bridge::new(
        "sink.kind = 'kafka'\nsources.code.routes = [{ types = ['push'], to = 'pushes' }]",
    )
    .only(&["code"]);
    kafka.run(&["destinations"]).expect(
        true,
        &[
            "--topic webhooks.code ",
            "--topic webhooks.pushes ",
            "--topic webhooks-quarantine.code ",
            "min.insync.replicas=2",
        ],
    );
    let rabbitmq = Bridge::new("sink.kind = 'rabbitmq'");
    rabbitmq.run(&["destinations"]).expect(
        true,
        &["exchange --name webhooks --type topic", "queue --name webhooks.unrouted --type quorum"],
    );
}

#[cfg(feature = "nats")]
#[test]
fn nats_takes_an_nkey_a_token_and_a_credentials_file() {
    use nkeys::KeyPair;

    let (_certificates, mut bus, config) = secured(BusKind::Nats);
    publishes(
        &mut bus,
        with_password(&format!("{config}sink.nkey.file = 'password'"), &Broker::nkey_seed()),
        "nkey",
    );

    let [operator, system, account, user] = [
        KeyPair::new_operator(),
        KeyPair::new_account(),
        KeyPair::new_account(),
        KeyPair::new_user(),
    ];
    let jwt = |issuer: &KeyPair, subject: &KeyPair, nats: serde_json::Value| {
        let claims = json!({ "iss": issuer.public_key(), "sub": subject.public_key(), "iat": now(), "nats": nats });
        let signed = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        format!(
            "{signed}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap())
        )
    };
    let limits = json!({ "subs": -1, "data": -1, "payload": -1, "conn": -1, "disk_storage": -1, "streams": -1, "consumer": -1 });
    let by_operator = json!({
        "operator": jwt(&operator, &operator, json!({ "type": "operator", "version": 2 })),
        "system_account": system.public_key(),
        "resolver": "MEMORY",
        "resolver_preload": {
            system.public_key(): jwt(&operator, &system, json!({ "type": "account", "version": 2 })),
            account.public_key(): jwt(&operator, &account, json!({ "type": "account", "version": 2, "limits": limits })),
        },
    });
    let user_jwt = jwt(
        &account,
        &user,
        json!({ "type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1 }),
    );
    let block = |name, text: &str| {
        format!("-----BEGIN {name}-----\r\n{text}\r\n------END {name}------\r\n")
    };
    let credentials =
        block("NATS USER JWT", &user_jwt) + &block("USER NKEY SEED", &user.seed().unwrap());

    for (setting, secret, mut server) in [
        ("token", "a-token".into(), json!({ "authorization": { "token": "a-token" } })),
        ("credentials", credentials, by_operator),
    ] {
        let address = format!("127.0.0.1:{}", free_port());
        let bridge = with_password(
            &format!(
                "sink = {{ kind = 'nats', url = 'nats://{address}', {setting}.file = 'password' }}"
            ),
            &secret,
        );
        (server["listen"], server["jetstream"]) =
            (address.into(), json!({ "store_dir": bridge.path("nats") }));
        bridge.write("nats.conf", format!("{server:#}"));
        let mut command = std::process::Command::new(tool("nats-server"));
        command.arg("-c").arg(bridge.path("nats.conf"));
        let _server = Process::spawn(command, &bridge.path("nats.log"));
        bridge.started().deliver(&github(setting));
    }
}

#[cfg(feature = "kafka")]
#[test]
fn kafka_takes_plain_a_client_certificate_and_further_properties() {
    let (certificates, mut bus, config) = secured(BusKind::Kafka);
    let plain = format!(
        "{config}{}sink.properties.'compression.type' = 'zstd'",
        login(BusKind::Kafka, USER).replace("scram-sha-512", "plain")
    );
    publishes(&mut bus, with_password(&plain, PASSWORD), "plain");
    let mut mutual = with_password(&config, "");
    let (cert, key) = (certificates.client_cert.display(), certificates.client_key.display());
    mutual.configure(&format!(
        "sink.url = '{}'\nsink.tls.cert = '{cert}'\nsink.tls.key = '{key}'",
        bus.broker().mtls_url()
    ));
    publishes(&mut bus, mutual, "mutual");
}

#[cfg(feature = "kafka")]
#[test]
fn kafka_takes_oidc_tokens_and_gets_new_ones_in_time() {
    const LIFE: i64 = 6;
    let (_certificates, mut bus, config) = secured(BusKind::Kafka);
    let provider = StandIn::start(|headers| {
        if headers["authorization"]
            != format!("Basic {}", BASE64_STANDARD.encode(format!("bridge:{PASSWORD}")))
        {
            return (
                http::StatusCode::UNAUTHORIZED,
                json!({ "error": "invalid_client" }).to_string(),
            );
        }
        let parts = [
            json!({ "alg": "none" }),
            json!({ "sub": USER, "iat": now(), "exp": now() + LIFE + 1 }),
        ];
        let token =
            parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".") + ".";
        (http::StatusCode::OK, json!({ "access_token": token, "expires_in": LIFE }).to_string())
    });
    let config = format!(
        "{config}sink.sasl = 'oidc'\nsink.oidc = {{ token_url = '{}/token', client_id = 'bridge', client_secret.file = 'password', scope = 'kafka' }}\n",
        provider.url
    );
    with_password(&config, "wrong")
        .run(&["check", "--connect"])
        .expect(false, &["401 Unauthorized invalid_client"]);

    // A proxy would read the client's secret, which goes to this host without TLS.
    let proxy = StandIn::start(|_| (http::StatusCode::BAD_GATEWAY, String::new()));
    let mut bridge = with_password(&config, PASSWORD);
    bridge
        .environment
        .extend([("HTTP_PROXY", proxy.url.clone()), ("NO_PROXY", "example.com".into())]);
    let mut bridge = publishes(&mut bus, bridge, "first");
    for second in 0..LIFE * 2 + 2 {
        bridge.expect(&github(&second.to_string()), 200, "published");
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    // A new topic takes the admin client, whose first token has long expired.
    bridge.configure("sources.shop = { sender = 'shopify', secrets = [{ env = 'SECRET' }] }");
    bridge.await_metric("reloads_total", 1.0);
    bridge.expect(&signed("shop", "order", None, now()), 200, "published");
    let requests = provider.requests.lock();
    assert!(requests.len() > 3);
    assert_eq!(requests.last().unwrap().2, "grant_type=client_credentials&scope=kafka");
    assert!(proxy.requests.lock().is_empty());
}

#[cfg(feature = "kafka")]
#[test]
fn the_msk_token_is_the_one_that_amazons_signer_makes() {
    let fields = |token: &str| {
        let url = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap();
        let (base, query) = url.split_once('?').unwrap();
        let fields = form_urlencoded::parse(query.as_bytes())
            .into_owned()
            .filter(|(name, _)| name != "User-Agent");
        fields.chain([("base".into(), base.into())]).collect::<std::collections::BTreeMap<_, _>>()
    };
    for session_token in [None, Some("session/token+=")] {
        let mut python = std::process::Command::new(tool("python"));
        python.args(["-c", "from aws_msk_iam_sasl_signer import MSKAuthTokenProvider as p; print(p.generate_auth_token('eu-west-1')[0])"]);
        python.env_clear().envs([
            ("AWS_ACCESS_KEY_ID", "key-id"),
            ("AWS_SECRET_ACCESS_KEY", "secret/key"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]);
        let theirs = fields(
            Output::of(python.envs(session_token.map(|token| ("AWS_SESSION_TOKEN", token))))
                .expect(true, &[])
                .stdout
                .trim(),
        );
        let signed_at = theirs["X-Amz-Date"].parse().unwrap();
        assert_eq!(
            fields(&hookbus::internals::msk_token(
                "eu-west-1",
                "key-id",
                "secret/key",
                session_token,
                signed_at
            )),
            theirs
        );
    }
}
