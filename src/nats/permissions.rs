//! For those who may not create a stream: what to ask for, and whether it was granted.

use std::time::Duration;

use async_nats::header::NATS_EXPECTED_STREAM;
use async_nats::jetstream::stream::Config;
use async_nats::{HeaderMap, Request, RequestErrorKind};
use futures_util::future::join_all;

use super::Client;
use crate::telemetry::Finding;

/// Through JetStream's own API, so that every setting is exactly what hookbus would use.
pub fn creation_command(config: Config, replicas: Option<u8>) -> String {
    let config = Config { num_replicas: replicas.unwrap_or(3).into(), ..config };
    format!(
        "nats request '$JS.API.STREAM.CREATE.{}' \\\n  '{}'\n",
        config.name,
        serde_json::json!(config)
    )
}

/// Sends each subject a request that JetStream refuses. Only a forbidden one gets no answer at all.
pub async fn missing_stream_permissions(
    client: &Client,
    stream: &str,
    may_create: bool,
    mut subjects: Vec<String>,
) -> anyhow::Result<Vec<Finding>> {
    subjects.push(format!("$JS.API.CONSUMER.CREATE.{stream}.probe"));
    if may_create && client.stream(stream).await?.is_none() {
        subjects.push(format!("$JS.API.STREAM.CREATE.{stream}"));
    }
    let connection = client.api().await?.client();
    let probe = async |subject: String| {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_EXPECTED_STREAM, "no such stream");
        let request = Request::new()
            .headers(headers)
            .payload("probe".into())
            .timeout(Some(Duration::from_secs(2)));
        let answer = connection.send_request(subject.clone(), request).await;
        let pattern = subject.replace(".hookbus.test", ".>").replace(".probe", ".>");
        answer.is_err_and(|error| error.kind() == RequestErrorKind::TimedOut).then(|| {
            Finding::blocking(format!("the permission to publish to {pattern} is missing"))
        })
    };
    Ok(join_all(subjects.into_iter().map(probe).collect::<Vec<_>>())
        .await
        .into_iter()
        .flatten()
        .collect())
}
