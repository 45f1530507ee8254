//! The shape of the chart's values, from which `values.schema.json` is generated.

#![allow(dead_code, reason = "the types are here for their schema")]

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use hookbus::internals::Config;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;

use super::chart::in_repository;

/// Goes to Kubernetes as it is, and is checked there.
type Object = serde_json::Map<String, serde_json::Value>;
type Labels = BTreeMap<String, String>;

const FOLDER: &str = "^[A-Za-z0-9_][A-Za-z0-9_-]*$";

/// The values of the hookbus chart. values.yaml explains each.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct Values {
    config: Config,
    secrets: Vec<String>,
    schemas: Schemas,
    image: Image,
    image_pull_secrets: Vec<Object>,
    replicas: u16,
    autoscaling: Autoscaling,
    persistence: Persistence,
    resources: Resources,
    log_level: LogLevel,
    service: Service,
    ingress: Ingress,
    http_route: HttpRoute,
    cloudflared: Cloudflared,
    valkey: Valkey,
    network_policy: NetworkPolicy,
    service_monitor: ServiceMonitor,
    prometheus_rule: PrometheusRule,
    dashboard: Dashboard,
    pod_disruption_budget: PodDisruptionBudget,
    service_account: ServiceAccount,
    pod_security_context: Object,
    security_context: Object,
    topology_spread_constraints: Vec<Object>,
    affinity: Object,
    node_selector: Labels,
    tolerations: Vec<Object>,
    priority_class_name: String,
    pod_annotations: Labels,
    pod_labels: Labels,
    env: Vec<Object>,
    extra_volumes: Vec<Object>,
    extra_volume_mounts: Vec<Object>,
    name_override: String,
    fullname_override: String,
    /// Helm adds this when the chart is another's dependency.
    global: Option<Object>,
    /// For the `condition` of a chart that depends on this one.
    enabled: Option<bool>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct Schemas {
    #[schemars(extend("propertyNames" = { "pattern": FOLDER }))]
    files: BTreeMap<String, BTreeMap<String, SchemaFile>>,
    #[schemars(extend("propertyNames" = { "pattern": FOLDER }))]
    config_maps: BTreeMap<String, Vec<String>>,
    volume: Object,
    directory: String,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct Image {
    repository: String,
    tag: String,
    #[schemars(pattern("^(sha256:[0-9a-f]{64})?$"))]
    digest: String,
    pull_policy: PullPolicy,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct Autoscaling {
    enabled: bool,
    max_replicas: NonZeroU16,
    #[schemars(rename = "targetCPUUtilizationPercentage")]
    target_cpu: NonZeroU16,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct Persistence {
    #[schemars(pattern("^[0-9.]+[MGT]i?$"))]
    size: String,
    storage_class: String,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct Resources {
    requests: Option<Object>,
    limits: Option<Object>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct Service {
    r#type: ServiceType,
    port: NonZeroU16,
    annotations: Labels,
    #[schemars(extend("enum" = ["", "Cluster", "Local"]))]
    external_traffic_policy: String,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct Ingress {
    enabled: bool,
    class_name: String,
    annotations: Labels,
    tls_secret: String,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct HttpRoute {
    enabled: bool,
    parent_refs: Vec<Object>,
    annotations: Labels,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct Cloudflared {
    enabled: bool,
    existing_secret: String,
    token_key: String,
    image: Image,
    resources: Resources,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct Valkey {
    enabled: bool,
    existing_secret: String,
    password_key: String,
    network_policy: bool,
    #[schemars(pattern("^[0-9]+[mg]b$"))]
    max_memory: String,
    image: Image,
    persistence: Persistence,
    resources: Resources,
    node_selector: Labels,
    tolerations: Vec<Object>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct NetworkPolicy {
    enabled: bool,
    webhook_from: Vec<Object>,
    metrics_from: Vec<Object>,
    egress: Vec<Object>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct ServiceMonitor {
    enabled: bool,
    labels: Labels,
    #[schemars(pattern("^[0-9]+[sm]$"))]
    interval: String,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct PrometheusRule {
    enabled: bool,
    labels: Labels,
    alert_labels: Labels,
    runbook_url: String,
    disabled: Vec<String>,
    quiet_after: Silence,
    quiet_after_by_source: BTreeMap<String, Silence>,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct Dashboard {
    enabled: bool,
    labels: Labels,
    annotations: Labels,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct PodDisruptionBudget {
    enabled: bool,
    max_unavailable: u16,
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename_all = "camelCase")]
struct ServiceAccount {
    create: bool,
    name: String,
    annotations: Labels,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
enum SchemaFile {
    Text(String),
    Inline(Object),
}

/// A duration such as "90m", "24h" or "7d", or "never".
#[derive(JsonSchema)]
struct Silence(#[schemars(pattern("^([1-9][0-9]*[mhd]|never)$"))] String);

#[derive(JsonSchema)]
enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

#[derive(JsonSchema)]
enum ServiceType {
    #[schemars(rename = "ClusterIP")]
    ClusterIp,
    NodePort,
    LoadBalancer,
}

#[derive(JsonSchema)]
#[schemars(rename_all = "lowercase")]
enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

#[test]
fn the_committed_schema_is_current() {
    let schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<Values>();
    let current = serde_json::to_string_pretty(&schema).unwrap() + "\n";
    let path = in_repository("helm/hookbus/values.schema.json");
    if std::env::var("HOOKBUS_UPDATE_GENERATED").is_ok_and(|update| update == "1") {
        std::fs::write(&path, &current).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).is_ok_and(|committed| committed == current),
        "values.schema.json is stale; run this test with HOOKBUS_UPDATE_GENERATED=1"
    );
}
