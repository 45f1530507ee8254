//! Renders the chart with the real Helm.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::harness::Output;
use crate::servers::tool;

pub const EXAMPLES: [&str; 3] = ["kafka", "nats", "rabbitmq"];

/// Every option that the examples leave off.
pub const EVERYTHING: &str = include_str!("everything.yaml");

/// Puts the chart's Valkey in the place of an example's PostgreSQL.
pub const VALKEY: [&str; 3] = [
    "--set=config.ledger.kind=redis,config.ledger.url=null",
    "--set=valkey.enabled=true",
    "--set=valkey.existingSecret=hookbus",
];

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// It knows no cluster until it is given one.
pub fn helm(arguments: &[&str]) -> Command {
    let mut command = Command::new(tool("helm"));
    command.env_clear().env("KUBECONFIG", "/dev/null");
    command.env("HOME", env!("CARGO_TARGET_TMPDIR"));
    command.args(arguments).current_dir(in_repository(""));
    command
}

/// Runs Helm on the chart with an example's values, and `more` over them.
pub fn with_values(mut helm: Command, example: &str, more: &str) -> Output {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(more.as_bytes()).unwrap();
    helm.args(["helm/hookbus", "--values", &format!("helm/hookbus/examples/{example}.yaml")]);
    Output::of(helm.arg("--values").arg(file.path()))
}

pub fn template(example: &str, more: &str, flags: &[&str]) -> Output {
    let arguments = [&["template", "hookbus", "--namespace=hooks"], flags].concat();
    with_values(helm(&arguments), example, more)
}

#[track_caller]
pub fn render(example: &str, more: &str) -> Manifests {
    Manifests::of(template(example, more, &[]))
}

pub struct Manifests(pub Vec<Value>);

impl Manifests {
    #[track_caller]
    pub fn of(output: Output) -> Self {
        let text = output.expect(true, &[]).stdout;
        let documents = serde_yaml_ng::Deserializer::from_str(&text);
        let documents = documents.map(|document| Value::deserialize(document).unwrap());
        Self(documents.filter(Value::is_object).collect())
    }

    pub fn find(&self, kind: &str, name: &str) -> Option<&Value> {
        self.0.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> &Value {
        self.find(kind, name).unwrap_or_else(|| panic!("no {kind} named {name}"))
    }

    /// The pod template of a Deployment or a StatefulSet.
    pub fn pod(&self, name: &str) -> &Value {
        &self.find("Deployment", name).unwrap_or_else(|| self.get("StatefulSet", name))["spec"]["template"]
    }

    pub fn config(&self) -> &str {
        text(&self.get("ConfigMap", "hookbus")["data"]["hookbus.toml"])
    }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// Empty for what is absent.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
