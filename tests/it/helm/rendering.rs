//! What the templates make of values, and which values they refuse.

use hookbus::internals::Config;
use serde_json::json;

use super::chart::{
    EVERYTHING, EXAMPLES, Manifests, VALKEY, helm, in_repository, list, render, template, text,
    with_values,
};
use crate::harness::Output;

#[test]
fn lint_passes_strictly() {
    Output::of(&mut helm(&["lint", "--strict", "helm/hookbus"])).expect(true, &[]);
    for example in EXAMPLES {
        for more in ["", EVERYTHING] {
            with_values(helm(&["lint", "--strict"]), example, more).expect(true, &[]);
        }
    }
}

#[test]
fn the_chart_has_the_version_of_the_crate() {
    let version = env!("CARGO_PKG_VERSION");
    Output::of(&mut helm(&["show", "chart", "helm/hookbus"]))
        .expect(true, &[&format!("\nversion: {version}\n"), &format!("appVersion: {version}\n")]);
}

#[test]
fn rendering_is_repeatable_and_makes_no_secret() {
    let [first, second] = [(); 2].map(|()| render("kafka", EVERYTHING).0);
    assert_eq!(first, second);
    assert!(first.iter().all(|object| object["kind"] != "Secret"));
}

#[test]
fn the_config_arrives_with_its_types() {
    let values = r#"
config:
  public_url: null
  limits: {max_connections: 1000000}
  sink: {partitions: 6, replicas: 3, create: false, prefix: null, tls: {ca: null}, properties: {linger.ms: "5"}}
  sources:
    code:
      ignore: ["a\"b\\c\n"]
      secrets: [{env: OLD, file: null, until: 2027-03-01T00:00:00Z}]
ingress: {enabled: false}"#;
    let manifests = render("kafka", values);
    let config: Config = toml::from_str(manifests.config()).unwrap();
    assert_eq!((config.sink.partitions, config.sink.replicas), (Some(6), Some(3)));
    assert_eq!(config.limits.max_connections, 1_000_000);
    assert_eq!((config.public_url, config.sink.create), (None, Some(false)));
    assert_eq!(config.sink.tls, Some(Default::default()));
    assert!(config.sink.properties.contains_key("linger.ms"));
    let source = &config.sources["code"];
    assert_eq!(source.ignore, ["a\"b\\c\n"]);
    assert_eq!(source.secrets[0].until.unwrap().0.to_string(), "2027-03-01T00:00:00Z");
}

#[test]
fn mistakes_and_conflicts_are_refused_by_name() {
    for (values, phrase) in [
        ("replica: 3", "replica"),
        ("ingress: {enable: true}", "enable"),
        ("config: {sink: {ulr: x}}", "ulr"),
        ("config: {sink: {partitions: 1.5}}", "partitions"),
        ("config: {sources: {code: {sender: githb}}}", "sender"),
        ("config: {sources: {code: {secrets: [pasted]}}}", "secrets"),
        ("schemas: {files: {../up: {a: '{}'}}}", "../up"),
        ("prometheusRule: {quietAfter: soon}", "quietAfter"),
        ("image: {repository: ''}", "image.repository: build"),
        ("config: {sources: null}", "sources"),
        ("config: {admin_listen: '127.0.0.1:9090'}", "config.admin_listen: Kubernetes"),
        ("config: {data_dir: data}", "config.data_dir: give"),
        ("config: {ledger: {kind: embedded}}", "embedded ledger"),
        (
            "{config: {ledger: {kind: embedded}}, replicas: 1, autoscaling: {enabled: true}}",
            "embedded ledger",
        ),
        ("{replicas: 7, autoscaling: {enabled: true}}", "autoscaling.maxReplicas: give"),
        ("{replicas: 0, autoscaling: {enabled: true}}", "autoscaling needs"),
        ("config: {ledger: {kind: redis}, spool: {max_size: 2.5 GB}}", "persistence.size: give"),
        ("valkey: {enabled: true}", "valkey.existingSecret: name"),
        ("valkey: {enabled: true, existingSecret: a}", "another ledger"),
        ("config: {sink: {password: {file: /secrets/other/password}}}", "so list other here"),
        ("schemas: {volume: {emptyDir: {}}, configMaps: {code: [a]}}", "schemas.volume: it"),
        ("schemas: {directory: a}", "schemas.directory: this"),
        (
            "{schemas: {configMaps: {code: [a]}}, config: {schemas_dir: /a}}",
            "config.schemas_dir: the",
        ),
        ("config: {public_url: 'https://example.com/below'}", "config.public_url: the"),
        ("httpRoute: {enabled: true}", "httpRoute.parentRefs: name"),
        ("cloudflared: {enabled: true}", "cloudflared.existingSecret: name"),
        ("cloudflared: {enabled: true}", "cloudflared.image.tag: name"),
        ("{networkPolicy: {enabled: true}, serviceMonitor: {enabled: true}}", "metricsFrom: name"),
        ("prometheusRule: {quietAfterBySource: {cod: 1h}}", "no source cod"),
        ("prometheusRule: {enabled: true, disabled: [Nothing]}", "no alert Nothing"),
    ] {
        template("kafka", values, &[]).expect(false, &[phrase]);
    }
}

#[test]
fn the_ledger_follows_the_broker_unless_it_is_named() {
    for (example, values, kind) in [
        ("nats", "", "nats"),
        ("kafka", "", "postgres"),
        ("nats", "valkey: {enabled: true, existingSecret: hookbus}", "redis"),
        ("nats", "{config: {sink: {kind: kafka}}, replicas: 1}", "embedded"),
        ("nats", "config: {ledger: {kind: redis, url: 'redis://mine'}}", "redis"),
    ] {
        let config: toml::Table = render(example, values).config().parse().unwrap();
        assert_eq!(config["ledger"]["kind"].as_str(), Some(kind), "{example} with {values}");
    }
}

#[test]
fn pods_are_replaced_only_for_what_cannot_be_reloaded() {
    let pod = |config: &str| render("nats", &format!("config: {config}")).pod("hookbus").clone();
    let before = pod("{}");
    for config in [
        "{listen: '[::]:8080'}",
        "{admin_listen: '[::]:9090'}",
        "{sink: {prefix: events}}",
        "{ledger: {lease: 40s}}",
        "{ledger: {bypass_after: never}}",
        "{limits: {max_connections: 9}}",
        "{spool: {max_size: 1GB}}",
        "{shutdown: {grace: 10s, timeout: 15s}}",
    ] {
        assert_ne!(pod(config), before, "{config}");
    }
    for config in ["{sink: {url: 'nats://other:4222'}}", "{sources: {code: {ignore: [a]}}}"] {
        assert_eq!(pod(config), before, "{config}");
    }
}

#[test]
fn the_pod_has_room_for_what_the_config_asks() {
    let values = "config: {shutdown: {grace: 1500ms, timeout: 1m 30s}, limits: {uploads: 8GiB}}";
    let manifests = render("nats", values);
    let pod = &manifests.pod("hookbus")["spec"];
    assert_eq!(pod["terminationGracePeriodSeconds"], 2 + 90 + 10);
    assert_eq!(
        pod["volumes"][1],
        json!({ "name": "uploads", "emptyDir": { "sizeLimit": "8257Mi" } })
    );
}

#[test]
fn every_pod_is_locked_down() {
    let manifests = Manifests::of(template("kafka", EVERYTHING, &VALKEY));
    let test = manifests.get("Pod", "hookbus-test");
    for pod in [manifests.pod("hookbus"), manifests.pod("hookbus-valkey"), test] {
        assert_eq!(pod["spec"]["automountServiceAccountToken"], false);
        for container in list(&pod["spec"]["containers"]) {
            assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
            assert!(container["resources"]["limits"]["memory"].is_string());
        }
    }
}

#[test]
fn only_the_webhook_port_is_exposed_and_it_takes_big_bodies() {
    let manifests = render("kafka", EVERYTHING);
    let ports = json!([{ "name": "webhooks", "port": 80, "targetPort": "webhooks", "appProtocol": "https" }]);
    assert_eq!(manifests.get("Service", "hookbus")["spec"]["ports"], ports);
    assert_eq!(manifests.get("Service", "hookbus-pods")["spec"]["clusterIP"], "None");

    let ingress = manifests.get("Ingress", "hookbus");
    let annotations = &ingress["metadata"]["annotations"];
    assert_eq!(annotations["nginx.ingress.kubernetes.io/proxy-body-size"], (32 << 20).to_string());
    let rule = &ingress["spec"]["rules"][0];
    assert_eq!(rule["host"], "hooks.example.com");
    let paths: Vec<_> =
        list(&rule["http"]["paths"]).iter().map(|path| text(&path["path"])).collect();
    assert_eq!(paths, ["/hooks", "/shop"]);

    let manifests = render("nats", "networkPolicy: {enabled: true}");
    let admitted = json!([{ "ports": [{ "port": "webhooks", "protocol": "TCP" }] }]);
    assert_eq!(manifests.get("NetworkPolicy", "hookbus")["spec"]["ingress"], admitted);
}

#[test]
fn nothing_removes_a_spool_or_its_replica() {
    let manifests = render("nats", "autoscaling: {enabled: true}");
    let set = &manifests.get("StatefulSet", "hookbus")["spec"];
    let kept = json!({ "whenDeleted": "Retain", "whenScaled": "Retain" });
    assert_eq!(set["persistentVolumeClaimRetentionPolicy"], kept);
    assert!(set["replicas"].is_null(), "an upgrade would undo the autoscaler's work");
    let scaler = &manifests.get("HorizontalPodAutoscaler", "hookbus")["spec"];
    assert_eq!(scaler["behavior"]["scaleDown"]["selectPolicy"], "Disabled");
}

#[test]
fn with_postgresql_no_pod_has_a_volume_claim_and_the_autoscaler_may_remove_one() {
    let manifests =
        render("kafka", "{autoscaling: {enabled: true}, config: {spool: {max_size: 50GiB}}}");
    assert!(!json!(manifests.0).to_string().contains("Claim"));
    assert!(manifests.find("Deployment", "hookbus").is_some());
    let scaler = &manifests.get("HorizontalPodAutoscaler", "hookbus")["spec"];
    assert_eq!(scaler["scaleTargetRef"]["kind"], "Deployment");
    assert!(scaler["behavior"].is_null());

    let to_a_file = render("nats", "config: {sink: {kind: file}, ledger: {kind: postgres}}");
    assert!(to_a_file.find("StatefulSet", "hookbus").is_some());
}

#[test]
fn schemas_may_come_from_any_volume() {
    let manifests = render(
        "nats",
        "schemas: {volume: {persistentVolumeClaim: {claimName: all}}, directory: v2}",
    );
    assert!(manifests.config().contains(r#"schemas_dir = "/schemas/v2""#));
    let pod = &manifests.pod("hookbus")["spec"];
    let volume = json!({ "name": "schemas", "persistentVolumeClaim": { "claimName": "all" } });
    let mount = json!({ "name": "schemas", "mountPath": "/schemas", "readOnly": true });
    assert!(list(&pod["volumes"]).contains(&volume));
    assert!(list(&pod["containers"][0]["volumeMounts"]).contains(&mount));
}

#[test]
fn the_test_pod_avoids_sources_that_would_refuse_it() {
    let containers = |more: &str| {
        let values = format!("config: {{sources: {{code: {{allow: [192.0.2.0/24]}}, {more}}}}}");
        list(&render("nats", &values).get("Pod", "hookbus-test")["spec"]["containers"]).to_vec()
    };
    assert_eq!(containers("").len(), 1);
    assert_eq!(containers("open: {sender: slack, secrets: [{env: A}]}")[1]["args"][1], "open");
}

#[test]
fn a_long_release_name_leaves_room_for_the_revision_label() {
    let valkey = "valkey: {enabled: true, existingSecret: hookbus}";
    let manifests =
        Manifests::of(with_values(helm(&["template", &"a".repeat(53)]), "nats", valkey));
    let sets = manifests.0.iter().filter(|object| object["kind"] == "StatefulSet");
    assert_eq!(sets.map(|set| text(&set["metadata"]["name"]).len()).max(), Some(52));
}

#[test]
fn the_values_in_the_docs_render() {
    let page = std::fs::read_to_string(in_repository("docs/kubernetes.md")).unwrap();
    let blocks: Vec<_> = page.split("```yaml\n").skip(1).collect();
    assert!(!blocks.is_empty());
    for block in blocks {
        let manifests = render("nats", block.split("```").next().unwrap());
        toml::from_str::<Config>(manifests.config()).unwrap();
    }
}
