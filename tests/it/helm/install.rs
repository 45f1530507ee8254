//! Installs and upgrades against a real API server, in namespaces that enforce `restricted`.

use serde_json::{Value, json};

use super::chart::{EVERYTHING, EXAMPLES, Manifests, VALKEY, list, text, with_values};
use super::cluster::Cluster;
use crate::harness::Output;

/// The pod that a Deployment's or a StatefulSet's controller would ask for.
fn pod_of(set: &Value, suffix: &str) -> Value {
    let mut pod = set["spec"]["template"].clone();
    let name = format!("{}-{suffix}", text(&set["metadata"]["name"]));
    let claim =
        json!({ "name": "data", "persistentVolumeClaim": { "claimName": format!("data-{name}") } });
    if set["spec"]["volumeClaimTemplates"].is_array() {
        pod["spec"]["volumes"].as_array_mut().unwrap().push(claim);
    }
    pod["metadata"]["name"] = name.into();
    pod
}

fn installs_and_upgrades(cluster: &Cluster, example: &str) {
    let labels = json!({
        "pod-security.kubernetes.io/enforce": "restricted",
        "pod-security.kubernetes.io/warn": "restricted",
    });
    let namespace = json!({ "metadata": { "name": example, "labels": labels } });
    cluster.create("/api/v1/namespaces", &namespace).unwrap();
    let core = |kind: &str| format!("/api/v1/namespaces/{example}/{kind}");
    let apps = |kind: &str| format!("/apis/apps/v1/namespaces/{example}/{kind}");
    let sets = apps(if example == "nats" { "statefulsets" } else { "deployments" });
    // A controller would make this one.
    cluster
        .create(&core("serviceaccounts"), &json!({ "metadata": { "name": "default" } }))
        .unwrap();
    let helm = |arguments: &[&str]| {
        cluster.helm(&[arguments, &["hookbus", "--namespace", example]].concat())
    };
    let apply = |verb: &str, more: &str| {
        let output = with_values(helm(&[verb]), example, more);
        assert!(!output.text.contains("Warning:"), "{}", output.text);
        output.expect(true, &["code (github): https://hooks.example.com/hooks/code"])
    };
    let admit_pods = |suffix: &str| {
        for kind in ["statefulsets", "deployments"] {
            for set in list(&cluster.get(&apps(kind))["items"]) {
                cluster.create(&core("pods"), &pod_of(set, suffix)).unwrap();
            }
        }
        let hooks = Manifests::of(Output::of(&mut helm(&["get", "hooks"])));
        let mut test = hooks.get("Pod", "hookbus-test").clone();
        test["metadata"]["name"] = format!("test-{suffix}").into();
        cluster.create(&core("pods"), &test).unwrap();
    };
    let server = || cluster.get(&format!("{sets}/hookbus"));

    apply("install", "");
    admit_pods("installed");
    let installed = server();
    assert_eq!(installed["spec"]["replicas"], 2);

    let mut careless = pod_of(&installed, "careless");
    careless["spec"]["containers"][0]["securityContext"] = json!({});
    let refusal = cluster.create(&core("pods"), &careless).unwrap_err();
    assert!(refusal.contains("violates PodSecurity"), "{refusal}");

    apply("upgrade", "config: {sources: {code: {ignore: [star.*]}}}");
    assert_eq!(server()["spec"], installed["spec"], "a reloadable change replaced the pods");
    assert!(cluster.get(&core("configmaps/hookbus")).to_string().contains("star.*"));

    apply("upgrade", "{image: {tag: next}, replicas: 3, config: {limits: {max_body: 8MiB}}}");
    assert_ne!(server()["spec"]["template"], installed["spec"]["template"]);
    admit_pods("upgraded");

    apply("upgrade", EVERYTHING)
        .expect(true, &["Shop_EU (shopify): https://hooks.example.com/shop/"]);
    admit_pods("everything");

    let with_valkey = [&["upgrade"], &VALKEY[..]].concat();
    with_values(helm(&with_valkey), example, "").expect(true, &["statefulset/hookbus"]);
    admit_pods("valkey");

    Output::of(&mut helm(&["uninstall"])).expect(true, &[]);
    assert_eq!(cluster.get(&sets)["items"], json!([]));
}

#[test]
fn each_example_installs_and_upgrades_where_restricted_is_enforced() {
    let cluster = Cluster::start();
    cluster.define("monitoring.coreos.com", "ServiceMonitor");
    cluster.define("monitoring.coreos.com", "PrometheusRule");
    cluster.define("gateway.networking.k8s.io", "HTTPRoute");
    for example in EXAMPLES {
        installs_and_upgrades(&cluster, example);
    }
}
