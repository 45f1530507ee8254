//! A NATS connection that is made on first use and then mends itself.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use async_nats::connection::State;
use async_nats::jetstream::context::{ContextBuilder, GetStreamErrorKind};
use async_nats::jetstream::{Context, ErrorCode, stream};
use async_nats::{ConnectOptions, Event, ServerAddr};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::settings::Access;

const API_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Client {
    access: Access,
    publish_timeout: Duration,
    connection: OnceCell<Connection>,
    /// The server reports a missing permission here, and leaves the request itself unanswered.
    last_complaint: Arc<Mutex<Option<String>>>,
}

struct Connection {
    client: async_nats::Client,
    api: Context,
    publishing: Context,
}

impl Client {
    pub fn new(access: Access, publish_timeout: Duration) -> Self {
        Self {
            access,
            publish_timeout,
            connection: OnceCell::new(),
            last_complaint: Arc::default(),
        }
    }

    /// Fails while disconnected: the library would queue the request and send it at any later time.
    fn connected(&self) -> anyhow::Result<&Connection> {
        let connection = self
            .connection
            .get()
            .filter(|connection| connection.client.connection_state() == State::Connected);
        connection.ok_or_else(|| {
            self.explain(anyhow!("not connected to NATS at {}", self.access.addresses()))
        })
    }

    pub fn for_publishing(&self) -> anyhow::Result<&Context> {
        Ok(&self.connected()?.publishing)
    }

    pub async fn api(&self) -> anyhow::Result<&Context> {
        let connect = || async {
            self.connect()
                .await
                .with_context(|| format!("cannot connect to NATS at {}", self.access.addresses()))
        };
        self.connection.get_or_try_init(connect).await?;
        Ok(&self.connected()?.api)
    }

    /// Adds what the server last complained of.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match &*self.last_complaint.lock() {
            Some(complaint) => anyhow!("{error} ({complaint})"),
            None => anyhow!("{error}"),
        }
    }

    /// `None` if there is no such stream.
    pub async fn stream(&self, name: &str) -> anyhow::Result<Option<stream::Stream>> {
        match self.api().await?.get_stream(name).await {
            Ok(stream)
                if stream
                    .cached_info()
                    .cluster
                    .as_ref()
                    .is_some_and(|cluster| cluster.leader.is_none()) =>
            {
                bail!("stream {name} has no leader")
            }
            Ok(stream) => Ok(Some(stream)),
            Err(error) => match error.kind() {
                GetStreamErrorKind::JetStream(error)
                    if error.error_code() == ErrorCode::STREAM_NOT_FOUND =>
                {
                    Ok(None)
                }
                _ => {
                    Err(self.explain(anyhow!("JetStream does not describe stream {name}: {error}")))
                }
            },
        }
    }

    /// Three replicas in a cluster, unless the config says otherwise.
    pub async fn create_stream(
        &self,
        mut config: stream::Config,
        replicas: Option<u8>,
    ) -> anyhow::Result<stream::Stream> {
        let api = self.api().await?;
        let clustered = api.client().server_info().cluster.is_some();
        config.num_replicas = replicas.unwrap_or(if clustered { 3 } else { 1 }).into();
        let name = config.name.clone();
        let created = api
            .create_stream(config)
            .await
            .map_err(|error| self.explain(anyhow!("cannot create stream {name}: {error}")))?;
        tracing::info!(stream = name, "created");
        Ok(created)
    }

    async fn connect(&self) -> anyhow::Result<Connection> {
        let servers = self
            .access
            .urls
            .iter()
            .map(|url| url.expose().parse())
            .collect::<Result<Vec<ServerAddr>, _>>()?;
        let last_complaint = self.last_complaint.clone();
        let options = self
            .login(servers.first())?
            .name("hookbus")
            .connection_timeout(API_TIMEOUT)
            // The default leaves a dead link unnoticed for three minutes.
            .ping_interval(Duration::from_secs(3))
            .reconnect_delay_callback(|attempts| {
                Duration::from_millis(50 * attempts.min(10) as u64)
            })
            .event_callback(move |event| {
                match event {
                    Event::ServerError(error) => *last_complaint.lock() = Some(error.to_string()),
                    Event::ClientError(error) => *last_complaint.lock() = Some(error.to_string()),
                    Event::Connected => *last_complaint.lock() = None,
                    _ => {}
                }
                async {}
            });
        let client = options.connect(servers).await.map_err(|error| anyhow!("{error}"))?;
        let context = |timeout| {
            ContextBuilder::new()
                .timeout(timeout)
                .max_ack_inflight(20_000)
                .backpressure_on_inflight(false)
                .build(client.clone())
        };
        Ok(Connection {
            api: context(API_TIMEOUT),
            publishing: context(self.publish_timeout),
            client,
        })
    }

    fn login(&self, first_server: Option<&ServerAddr>) -> anyhow::Result<ConnectOptions> {
        let Access { username, password, tls, token, credentials, nkey, .. } = &self.access;
        let mut options = ConnectOptions::new();
        let in_url = first_server.and_then(|server| server.username().zip(server.password()));
        let in_config = username
            .as_ref()
            .zip(password.as_ref())
            .map(|(name, password)| (name.expose(), password.expose()));
        if let Some((name, password)) = in_config.or(in_url) {
            options = options.user_and_password(name.into(), password.into());
        }
        if let Some(token) = token {
            options = options.token(token.expose().into());
        }
        if let Some(seed) = nkey {
            options = options.nkey(seed.expose().into());
        }
        if let Some(credentials) = credentials {
            // Trimming took the final line break, which the parser wants.
            let text = format!("{}\n", credentials.expose());
            options = options
                .credentials(&text)
                .map_err(|_| anyhow!("`credentials` is not a NATS credentials file"))?;
        }
        if let Some(tls) = tls {
            options = options.require_tls(true).tls_client_config(tls.rustls_config()?);
        }
        Ok(options)
    }
}
