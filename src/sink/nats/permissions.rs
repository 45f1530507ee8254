//! For those who may not create streams: what to ask for, and whether it was granted.

use async_nats::jetstream::stream::Config;

use super::bodies::{bucket_max_age, bucket_name};
use super::destinations::Stream;
use crate::nats::{Client, creation_command, missing_stream_permissions};
use crate::sink::{Destinations, SinkSettings};
use crate::telemetry::Finding;

pub fn creation_script(settings: &SinkSettings, streams: &[Stream; 2]) -> String {
    let mut script = String::new();
    for (stream, quarantine) in streams.iter().zip([false, true]) {
        let (messages, bucket) = (stream.wanted(settings), bucket_name(settings, quarantine));
        let bodies = Config {
            name: format!("OBJ_{bucket}"),
            subjects: vec![format!("$O.{bucket}.C.>"), format!("$O.{bucket}.M.>")],
            max_age: bucket_max_age(messages.max_age),
            allow_rollup: true,
            allow_direct: true,
            ..messages.clone()
        };
        script += &(creation_command(messages, settings.replicas)
            + &creation_command(bodies, settings.replicas));
    }
    script
}

pub async fn missing(
    client: &Client,
    settings: &SinkSettings,
    streams: &[Stream; 2],
    destinations: &Destinations,
) -> anyhow::Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (stream, quarantine) in streams.iter().zip([false, true]) {
        let own = destinations.iter().filter(|destination| destination.quarantine == quarantine);
        let subjects = own.map(|destination| {
            format!(
                "{}.{}{}",
                stream.prefix,
                destination.name,
                if quarantine { "" } else { ".hookbus.test" }
            )
        });
        findings.extend(
            missing_stream_permissions(client, &stream.name, settings.create, subjects.collect())
                .await?,
        );
    }
    Ok(findings)
}
