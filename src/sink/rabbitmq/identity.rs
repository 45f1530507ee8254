//! Tells one RabbitMQ cluster and virtual host from another.
//!
//! AMQP names no cluster. So the first replica to connect declares an unused exchange with a random
//! value in an argument, and every later one learns that value when its own declaration is refused.

use lapin::ExchangeKind;
use lapin::options::ExchangeDeclareOptions;
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable};

use super::client::Client;
use super::destinations::{Names, current_value};
use crate::clock::now_ms;
use crate::sink::{BusId, SinkSettings};

/// The only argument of an exchange that RabbitMQ compares, and so reveals.
const ARGUMENT: &str = "alternate-exchange";

/// The replicas of a first install all start within this time.
const FIRST_INSTALL_MS: u64 = 10 * 60_000;

pub struct Identity {
    pub bus: BusId,
    created_at_ms: Option<u64>,
}

impl Identity {
    pub async fn ask(
        client: &Client,
        settings: &SinkSettings,
        names: &Names,
    ) -> anyhow::Result<Self> {
        let own = format!("{}-{:08x}", now_ms(), rand::random::<u32>());
        let declare = async |passive| {
            let options = ExchangeDeclareOptions {
                passive,
                durable: true,
                internal: true,
                ..Default::default()
            };
            let mut arguments = FieldTable::default();
            arguments.insert(ARGUMENT.into(), AMQPValue::LongString(own.as_str().into()));
            let name = (*names.identity).into();
            client
                .ask(async |it| {
                    it.exchange_declare(name, ExchangeKind::Fanout, options, arguments).await
                })
                .await
        };
        let may_declare = settings.creates() || declare(true).await?.is_ok();
        let value = match if may_declare { Some(declare(false).await?) } else { None } {
            Some(Ok(())) => Some(own.clone()),
            Some(Err((AMQPSoftError::PRECONDITIONFAILED, refusal))) => current_value(&refusal),
            _ => None,
        };
        // Without the exchange, a change of address is taken for a change of cluster.
        let cluster = value.clone().unwrap_or_else(|| settings.access.addresses() + &client.vhost);
        Ok(Self {
            bus: settings.bus_id(cluster.as_bytes()),
            created_at_ms: value.and_then(|value| value.split('-').next()?.parse().ok()),
        })
    }

    pub fn was_used_before(&self) -> bool {
        self.created_at_ms.is_some_and(|created_at_ms| created_at_ms + FIRST_INSTALL_MS < now_ms())
    }
}
