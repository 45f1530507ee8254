//! For those who may not declare anything: what to ask for, and whether it was granted.

use lapin::options::ExchangeBindOptions;
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable};

use super::client::Client;
use super::destinations::{Names, declare_queue};
use crate::sink::SinkSettings;
use crate::telemetry::Finding;

pub fn creation_script(names: &Names) -> String {
    let Names { events, unrouted, quarantine, tail, .. } = names;
    let mut script = format!(
        "# hookbus needs write access to these exchanges, and read access to queue {quarantine}.\n"
    );
    script += &format!(
        "# For `hookbus tail`, it also needs all three permissions on {tail} and {tail}.*\n"
    );
    for (name, kind) in
        [(events, "topic"), (unrouted, "fanout"), (quarantine, "fanout"), (tail, "direct")]
    {
        script +=
            &format!("rabbitmqadmin declare exchange --name {name} --type {kind} --durable true\n");
    }
    for name in [unrouted, quarantine] {
        script += &format!(
            "rabbitmqadmin declare queue --name {name} --type quorum --durable true \\\n  --arguments '{{\"x-delivery-limit\":-1,\"x-overflow\":\"reject-publish\"}}'\n"
        );
        script += &format!(
            "rabbitmqadmin declare binding --source {name} --destination-type queue --destination {name} --routing-key ''\n"
        );
    }
    script
}

/// RabbitMQ checks a permission before it finds that the request is nonsense.
pub async fn may_write(client: &Client, exchange: &str) -> anyhow::Result<bool> {
    let nowhere = format!("{exchange}.no-such-exchange");
    let (options, arguments) = (ExchangeBindOptions::default(), FieldTable::default());
    let bound = client
        .ask(async |channel| {
            channel
                .exchange_bind(exchange.into(), nowhere.into(), "".into(), options, arguments)
                .await
        })
        .await?;
    Ok(
        !matches!(&bound, Err((AMQPSoftError::ACCESSREFUSED, cause)) if cause.contains("write access")),
    )
}

pub async fn missing(
    client: &Client,
    settings: &SinkSettings,
    names: &Names,
) -> anyhow::Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for name in [&names.events, &names.unrouted, &names.quarantine] {
        if !may_write(client, name).await? {
            findings.push(Finding::blocking(format!(
                "the write permission on exchange {name} is missing"
            )));
        }
        let mut invalid = FieldTable::default();
        invalid.insert("x-max-length".into(), AMQPValue::LongString("none".into()));
        if settings.create
            && matches!(
                declare_queue(client, name, false, invalid).await?,
                Err((AMQPSoftError::ACCESSREFUSED, _))
            )
        {
            findings.push(Finding::blocking(format!("the configure permission on {name} is missing; grant it, or set `sink.create = false`")));
        }
    }
    Ok(findings)
}
