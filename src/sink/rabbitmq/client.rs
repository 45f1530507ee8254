//! One connection, and its pool of channels. After any failure it is replaced whole.

use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::protocol::{AMQPError, AMQPErrorKind, AMQPSoftError};
use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::uri::AMQPUri;
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, ErrorKind};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::secret::Secret;
use crate::settings::Access;
use crate::sink::{PublishError, SinkSettings};

const API_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Client {
    connection: Connection,
    pub vhost: String,
    /// A channel carries one unconfirmed message at a time. With more, the library can attach a
    /// return to the wrong publish, and an unroutable message would look confirmed.
    idle_channels: Mutex<Vec<Channel>>,
    publish_timeout: Duration,
}

/// The broker's reason for closing a channel, as opposed to a broken connection.
pub fn refusal(error: &lapin::Error) -> Option<(&AMQPSoftError, &AMQPError)> {
    let ErrorKind::ProtocolError(refusal) = error.kind() else { return None };
    let AMQPErrorKind::Soft(code) = refusal.kind() else { return None };
    Some((code, refusal))
}

impl Client {
    /// Tries each server once, starting with the `first_server`-th.
    pub async fn connect(settings: &SinkSettings, first_server: usize) -> anyhow::Result<Self> {
        let urls = &settings.access.urls;
        let mut cause = anyhow!("no URL");
        for url in urls.iter().cycle().skip(first_server % urls.len().max(1)).take(urls.len()) {
            match timeout(API_TIMEOUT, open(url, &settings.access)).await {
                Ok(Ok(connection)) => {
                    return Ok(Self {
                        vhost: connection.status().vhost().to_string(),
                        connection,
                        idle_channels: Mutex::default(),
                        publish_timeout: settings.publish_timeout,
                    });
                }
                Ok(Err(error)) => cause = error,
                Err(_) => cause = anyhow!("no answer"),
            }
        }
        bail!("cannot connect to RabbitMQ at {}: {cause}", settings.access.addresses())
    }

    pub fn is_connected(&self) -> bool {
        self.connection.status().connected()
    }

    pub fn check_unblocked(&self) -> anyhow::Result<()> {
        ensure!(
            !self.connection.status().blocked(),
            "RabbitMQ blocks publishers; it has a memory or disk alarm"
        );
        Ok(())
    }

    pub async fn channel(&self) -> anyhow::Result<Channel> {
        Ok(self.within_time(self.connection.create_channel()).await??)
    }

    pub async fn within_time<T>(&self, request: impl Future<Output = T>) -> anyhow::Result<T> {
        timeout(API_TIMEOUT, request).await.map_err(|_| anyhow!("RabbitMQ does not answer"))
    }

    pub async fn round_trip(&self) -> anyhow::Result<()> {
        self.channel().await.map(drop)
    }

    /// Runs one request on a channel of its own, since a refusal closes the channel.
    pub async fn ask<T>(
        &self,
        request: impl AsyncFnOnce(&Channel) -> lapin::Result<T>,
    ) -> anyhow::Result<Result<T, (AMQPSoftError, String)>> {
        let channel = self.channel().await?;
        match self.within_time(request(&channel)).await? {
            Ok(answer) => Ok(Ok(answer)),
            Err(error) => match refusal(&error) {
                Some((code, refusal)) => Ok(Err((code.clone(), refusal.get_message().to_string()))),
                None => Err(anyhow!("{error}")),
            },
        }
    }

    async fn confirming_channel(&self) -> anyhow::Result<Channel> {
        self.check_unblocked()?;
        ensure!(self.is_connected(), "the connection to RabbitMQ is closed");
        let idle = self.idle_channels.lock().pop();
        if let Some(channel) = idle.filter(|channel| channel.status().connected()) {
            return Ok(channel);
        }
        let channel = self.channel().await?;
        self.within_time(channel.confirm_select(ConfirmSelectOptions::default())).await??;
        Ok(channel)
    }

    pub async fn publish(
        &self,
        exchange: &str,
        routing_key: &str,
        payload: &[u8],
        properties: BasicProperties,
    ) -> Result<Confirmation, PublishError> {
        let channel = self
            .confirming_channel()
            .await
            .map_err(|error| PublishError::Unavailable(error.to_string()))?;
        // Without `mandatory`, a message that reaches no queue is confirmed like any other.
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let confirm = async {
            channel
                .basic_publish(exchange.into(), routing_key.into(), options, payload, properties)
                .await?
                .await
        };
        let mut confirm = std::pin::pin!(confirm);
        let result = loop {
            match timeout(self.publish_timeout, &mut confirm).await {
                Ok(result) => break result,
                // The broker still has it in its socket, and reads it when the alarm clears.
                Err(_) if self.is_connected() && self.check_unblocked().is_err() => {}
                Err(_) => {
                    return Err(PublishError::InDoubt("RabbitMQ did not confirm in time".into()));
                }
            }
        };
        let confirmation = result.map_err(|error| match refusal(&error) {
            Some((_, refusal)) if refusal.get_message().as_str().contains("message size") => {
                PublishError::TooLarge
            }
            Some((AMQPSoftError::NOTFOUND, refusal)) => {
                PublishError::Unavailable(refusal.get_message().to_string())
            }
            Some((_, refusal)) => PublishError::Refused(refusal.get_message().to_string()),
            None => PublishError::InDoubt(error.to_string()),
        })?;
        self.idle_channels.lock().push(channel.clone());
        Ok(confirmation)
    }
}

async fn open(url: &Secret, access: &Access) -> anyhow::Result<Connection> {
    // The parser's own message quotes the URL.
    let mut uri: AMQPUri =
        url.expose().parse().map_err(|_| anyhow!("`sink.url` is not an AMQP URL"))?;
    if let Some((username, password)) = access.username.as_ref().zip(access.password.as_ref()) {
        uri.authority.userinfo.username = username.expose().into();
        uri.authority.userinfo.password = password.expose().into();
    }
    // The specification reads a final slash as the empty virtual host, which nobody has.
    if uri.vhost.is_empty() {
        uri.vhost = "/".into();
    }
    uri.query.heartbeat.get_or_insert(10);
    let tls = access.tls.clone().unwrap_or_default();
    let identity = tls.identity.map(|identity| OwnedIdentity::PKCS8 {
        pem: identity.cert_pem.into(),
        key: identity.key_pem.expose().into(),
    });
    let tls = OwnedTLSConfig { identity, cert_chain: tls.ca_pem };
    let properties = ConnectionProperties::default().with_connection_name("hookbus".into());
    Ok(Connection::connect_uri_with_config(
        uri,
        properties,
        tls,
        lapin::runtime::default_runtime()?,
    )
    .await?)
}
