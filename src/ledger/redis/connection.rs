//! A connection to one server or to a Cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClientBuilder;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr};
use redis::io::tcp::TcpSettings;
use redis::{
    AsyncConnectionConfig, Client, ClientTlsConfig, Cmd, ConnectionInfo, FromRedisValue,
    IntoConnectionInfo, RedisResult, TlsCertificates, Value, cmd,
};

use crate::ledger::LedgerSettings;

pub const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub enum Connection {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

fn certificates(settings: &LedgerSettings) -> Option<TlsCertificates> {
    let tls = settings.access.tls.as_ref()?;
    Some(TlsCertificates {
        root_cert: tls.ca_pem.clone().map(String::into_bytes),
        client_tls: tls.identity.as_ref().map(|identity| ClientTlsConfig {
            client_cert: identity.cert_pem.clone().into(),
            client_key: identity.key_pem.expose().into(),
        }),
    })
}

/// The configured servers, each with the configured login.
pub fn servers(settings: &LedgerSettings) -> RedisResult<Vec<ConnectionInfo>> {
    let server = |url: &str| {
        let info = url.into_connection_info()?;
        let mut login = info.redis_settings().clone();
        if let Some(username) = &settings.access.username {
            login = login.set_username(username.expose());
        }
        if let Some(password) = &settings.access.password {
            login = login.set_password(password.expose());
        }
        Ok(info
            .set_redis_settings(login)
            .set_tcp_settings(TcpSettings::default().set_nodelay(true)))
    };
    settings.access.urls.iter().map(|url| server(url.expose())).collect()
}

pub fn client(server: ConnectionInfo, settings: &LedgerSettings) -> RedisResult<Client> {
    match certificates(settings) {
        Some(certificates) => Client::build_with_tls(server, certificates),
        None => Client::open(server),
    }
}

impl Connection {
    pub async fn to_server(client: &Client) -> RedisResult<Self> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(TIMEOUT))
            .set_pipeline_buffer_size(1024);
        client.get_multiplexed_async_connection_with_config(&config).await.map(Self::Single)
    }

    pub async fn to_cluster(settings: &LedgerSettings) -> RedisResult<Self> {
        let mut builder = ClusterClientBuilder::new(servers(settings)?)
            .tcp_settings(TcpSettings::default().set_nodelay(true))
            .connection_timeout(TIMEOUT)
            .response_timeout(TIMEOUT)
            .retries(3);
        if let Some(certificates) = certificates(settings) {
            builder = builder.certs(certificates);
        }
        builder.build()?.get_async_connection().await.map(Self::Cluster)
    }

    pub async fn send<T: FromRedisValue>(&self, command: &Cmd) -> RedisResult<T> {
        typed(match self.clone() {
            Self::Single(mut connection) => connection.req_packed_command(command).await,
            Self::Cluster(mut connection) => connection.req_packed_command(command).await,
        })
    }

    /// For a command that names no key, and is meant for the node that holds `key`.
    pub async fn send_near<T: FromRedisValue>(&self, key: &str, command: &Cmd) -> RedisResult<T> {
        let Self::Cluster(mut connection) = self.clone() else { return self.send(command).await };
        let node = SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master));
        typed(connection.route_command(command.clone(), RoutingInfo::SingleNode(node)).await)
    }

    /// One of these keys for each node that holds any of them.
    pub async fn one_for_each_node(&self, mut keys: Vec<String>) -> RedisResult<Vec<String>> {
        if let Self::Single(_) = self {
            keys.truncate(1);
            return Ok(keys);
        }
        let mut by_node = BTreeMap::<String, String>::new();
        for key in keys {
            by_node.insert(self.send_near(&key, cmd("CLUSTER").arg("MYID")).await?, key);
        }
        Ok(by_node.into_values().collect())
    }
}

fn typed<T: FromRedisValue>(reply: RedisResult<Value>) -> RedisResult<T> {
    Ok(T::from_redis_value(reply?.extract_error()?)?)
}
