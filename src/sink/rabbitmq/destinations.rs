//! Declares the exchanges and queues, and inspects those that exist.

use std::sync::Arc;

use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable};

use super::client::Client;
use crate::sink::{PublishError, SinkSettings};
use crate::telemetry::Finding;

pub struct Names {
    pub events: Arc<str>,
    /// These two each name a fanout exchange and the quorum queue behind it.
    pub unrouted: Arc<str>,
    pub quarantine: Arc<str>,
    pub tail: Arc<str>,
    pub identity: Arc<str>,
}

impl Names {
    pub fn new(settings: &SinkSettings) -> Self {
        let prefix = &settings.prefix;
        Self {
            events: prefix.as_str().into(),
            unrouted: format!("{prefix}.unrouted").into(),
            quarantine: settings.quarantine_prefix().into(),
            tail: format!("{prefix}.tail").into(),
            identity: format!("{prefix}.identity").into(),
        }
    }
}

pub struct Exchange {
    name: Arc<str>,
    blocked_by: Option<String>,
}

impl Exchange {
    fn new(name: &Arc<str>, findings: &[Finding]) -> Self {
        let blocked_by =
            findings.iter().find(|finding| finding.blocks).map(|finding| finding.message.clone());
        Self { name: name.clone(), blocked_by }
    }

    pub fn usable(&self) -> Result<&Arc<str>, PublishError> {
        match &self.blocked_by {
            Some(cause) => Err(PublishError::Refused(cause.clone())),
            None => Ok(&self.name),
        }
    }
}

/// Events, unrouted and quarantine.
pub async fn prepare(
    client: &Client,
    settings: &SinkSettings,
    names: &Names,
) -> anyhow::Result<([Exchange; 3], Vec<Finding>)> {
    let events =
        Vec::from_iter(exchange(client, settings, &names.events, ExchangeKind::Topic).await?);
    let unrouted = holding_queue(client, settings, &names.unrouted).await?;
    let quarantine = holding_queue(client, settings, &names.quarantine).await?;
    let exchanges = [
        Exchange::new(&names.events, &events),
        Exchange::new(&names.unrouted, &unrouted),
        Exchange::new(&names.quarantine, &quarantine),
    ];
    Ok((exchanges, [events, unrouted, quarantine].concat()))
}

pub async fn exchange(
    client: &Client,
    settings: &SinkSettings,
    name: &str,
    kind: ExchangeKind,
) -> anyhow::Result<Option<Finding>> {
    let declare = async |passive| {
        let options =
            ExchangeDeclareOptions { passive, durable: true, ..ExchangeDeclareOptions::default() };
        client
            .ask(async |channel| {
                channel
                    .exchange_declare(name.into(), kind.clone(), options, FieldTable::default())
                    .await
            })
            .await
    };
    let outcome = match declare(true).await? {
        Err((AMQPSoftError::NOTFOUND, _)) if settings.creates() => {
            declare(false).await?.inspect(|()| tracing::info!(exchange = name, "created"))
        }
        Err((AMQPSoftError::NOTFOUND, _)) => {
            return Ok(settings.missing(&format!("exchange {name}")));
        }
        outcome => outcome,
    };
    Ok(outcome
        .err()
        .map(|(_, cause)| Finding::blocking(format!("cannot declare exchange {name}: {cause}"))))
}

/// No expiry and no delivery limit, and it refuses more rather than drop the oldest.
fn queue_arguments(settings: &SinkSettings) -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    arguments.insert("x-delivery-limit".into(), AMQPValue::LongInt(-1));
    arguments.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
    if let Some(replicas) = settings.replicas {
        arguments.insert("x-quorum-initial-group-size".into(), AMQPValue::LongInt(replicas.into()));
    }
    arguments
}

pub async fn declare_queue(
    client: &Client,
    name: &str,
    passive: bool,
    arguments: FieldTable,
) -> anyhow::Result<Result<(), (AMQPSoftError, String)>> {
    let options = QueueDeclareOptions { passive, durable: true, ..QueueDeclareOptions::default() };
    client
        .ask(async |channel| channel.queue_declare(name.into(), options, arguments).await.map(drop))
        .await
}

async fn holding_queue(
    client: &Client,
    settings: &SinkSettings,
    name: &str,
) -> anyhow::Result<Vec<Finding>> {
    let mut findings =
        Vec::from_iter(exchange(client, settings, name, ExchangeKind::Fanout).await?);
    match declare_queue(client, name, true, FieldTable::default()).await? {
        Err((AMQPSoftError::NOTFOUND, _)) if !settings.creates() => {
            findings.extend(settings.missing(&format!("queue {name}")))
        }
        Err((AMQPSoftError::NOTFOUND, _)) => {
            match declare_queue(client, name, false, queue_arguments(settings)).await? {
                Ok(()) => tracing::info!(queue = name, "created"),
                Err((_, cause)) => findings
                    .push(Finding::blocking(format!("cannot declare queue {name}: {cause}"))),
            }
        }
        _ => findings.extend(inspect(name, &differences(client, settings, name).await?)),
    }
    if settings.creates() {
        // If this is refused and no binding exists, publishes come back and are reported then.
        let (options, arguments) = (QueueBindOptions::default(), FieldTable::default());
        let _ = client
            .ask(async |channel| {
                channel.queue_bind(name.into(), name.into(), "".into(), options, arguments).await
            })
            .await?;
    }
    Ok(findings)
}

/// The arguments in which an existing queue differs from ours. Declaring it alters nothing and is
/// AMQP's only way to learn them, one refusal at a time.
async fn differences(
    client: &Client,
    settings: &SinkSettings,
    name: &str,
) -> anyhow::Result<Vec<String>> {
    let (mut arguments, mut differing) = (queue_arguments(settings).inner().clone(), Vec::new());
    while let Err((AMQPSoftError::PRECONDITIONFAILED, cause)) =
        declare_queue(client, name, false, arguments.clone().into()).await?
    {
        let Some(argument) = quoted(&cause).filter(|argument| !differing.contains(argument)) else {
            break;
        };
        match current_value(&cause) {
            Some(value) => arguments.insert(
                argument.as_str().into(),
                value
                    .parse()
                    .map_or_else(|_| AMQPValue::LongString(value.into()), AMQPValue::LongLongInt),
            ),
            None => arguments.remove(argument.as_str()),
        };
        differing.push(argument);
    }
    Ok(differing)
}

fn quoted(text: &str) -> Option<String> {
    text.split('\'').nth(1).map(String::from)
}

/// From "inequivalent arg 'x-message-ttl' for queue … but current is the value '1000' of type …".
pub fn current_value(refusal: &str) -> Option<String> {
    quoted(refusal.rsplit_once("current is")?.1)
}

fn inspect(name: &str, differing: &[String]) -> Option<Finding> {
    let differs = |arguments: &[&str]| {
        differing.iter().any(|argument| arguments.contains(&argument.as_str()))
    };
    let drops_its_oldest =
        differs(&["x-overflow"]) && differs(&["x-max-length", "x-max-length-bytes"]);
    let message = format!(
        "queue {name} should be a quorum queue that never drops a message, and differs in {}; declare it as `hookbus destinations` shows",
        differing.join(", ")
    );
    if drops_its_oldest || differs(&["x-message-ttl", "x-expires", "auto_delete"]) {
        return Some(Finding::blocking(message));
    }
    differs(&["x-queue-type", "x-overflow", "x-delivery-limit", "durable"])
        .then(|| Finding::weakness(message))
}
