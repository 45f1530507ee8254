//! Finds the primary through its Sentinels, and leaves it as soon as a failover begins.
//!
//! After a planned failover the old primary takes writes for some seconds more, and then forgets
//! them. So it is not enough to wait for a write to fail.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use redis::{Client, ConnectionAddr, ConnectionInfo, RedisConnectionInfo, RedisResult, cmd};
use tokio::time::{sleep, timeout};

use super::connection::{Connection, TIMEOUT, client, servers};
use crate::ledger::LedgerSettings;

/// A Sentinel announces these, each with the primary's name. The first comes before the promotion.
const FAILOVER_EVENTS: [&str; 2] = ["+try-failover", "+switch-master"];

/// For when an announcement is missed, or hookbus may not subscribe.
const ASK_EVERY: Duration = Duration::from_secs(1);

pub struct Sentinels {
    name: String,
    /// The login and the kind of address for the primary.
    template: ConnectionInfo,
    clients: Vec<Client>,
    connections: Vec<tokio::sync::Mutex<Option<Connection>>>,
}

/// What one Sentinel says.
struct Report {
    epoch: u64,
    address: (String, u16),
    is_promoting: bool,
}

impl Sentinels {
    pub fn new(name: &str, settings: &LedgerSettings) -> RedisResult<Self> {
        let servers = servers(settings)?;
        let mut login = RedisConnectionInfo::default();
        if let Some(password) = &settings.sentinel_password {
            login = login.set_password(password.expose());
        }
        let clients =
            servers.iter().map(|it| client(it.clone().set_redis_settings(login.clone()), settings));
        Ok(Self {
            name: name.into(),
            clients: clients.collect::<RedisResult<_>>()?,
            connections: servers.iter().map(|_| None.into()).collect(),
            template: servers[0].clone(),
        })
    }

    async fn ask(&self, index: usize) -> RedisResult<Report> {
        let mut kept = self.connections[index].lock().await;
        let connection = match kept.take() {
            Some(connection) => connection,
            None => Connection::to_server(&self.clients[index]).await?,
        };
        let state: HashMap<String, String> =
            connection.send(cmd("SENTINEL").arg("MASTER").arg(&self.name)).await?;
        let address =
            connection.send(cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(&self.name)).await?;
        *kept = Some(connection);
        // In the last two steps of a failover, the address is that of the new primary already.
        let step = state.get("failover-state").map(String::as_str);
        Ok(Report {
            epoch: state.get("config-epoch").and_then(|epoch| epoch.parse().ok()).unwrap_or(0),
            address,
            is_promoting: step.is_some_and(|it| !matches!(it, "reconf_slaves" | "update_config")),
        })
    }

    /// By the Sentinel that has the latest news. Fails while a replica is being promoted.
    pub async fn primary(&self) -> anyhow::Result<(String, u16)> {
        let (mut reports, mut failure) = (Vec::new(), None);
        for answer in join_all((0..self.clients.len()).map(|index| self.ask(index))).await {
            match answer {
                Ok(report) => reports.push(report),
                Err(error) => failure = Some(error),
            }
        }
        ensure!(!reports.iter().any(|report| report.is_promoting), FailoverUnderWay);
        let latest = reports.into_iter().max_by_key(|report| report.epoch);
        let cause = failure.map(|error| error.to_string()).unwrap_or_default();
        Ok(latest.with_context(|| format!("no Sentinel names the primary: {cause}"))?.address)
    }

    pub fn server_at(&self, (host, port): (String, u16)) -> ConnectionInfo {
        let address = match self.template.addr().clone() {
            ConnectionAddr::TcpTls { insecure, tls_params, .. } => {
                ConnectionAddr::TcpTls { host, port, insecure, tls_params }
            }
            _ => ConnectionAddr::Tcp(host, port),
        };
        self.template.clone().set_addr(address)
    }

    /// Subscribes at once, and gives a future that ends when a Sentinel announces a failover.
    pub async fn announcement(&self) -> impl Future<Output = ()> + use<> {
        let subscribe = async |client: &Client| {
            let mut subscriber = client.get_async_pubsub().await.ok()?;
            subscriber.subscribe(&FAILOVER_EVENTS).await.ok()?;
            Some(subscriber.into_on_message().boxed())
        };
        let attempts = self.clients.iter().map(|client| timeout(TIMEOUT, subscribe(client)));
        let subscribed =
            join_all(attempts.collect::<Vec<_>>()).await.into_iter().flatten().flatten();
        let (mut events, name) =
            (stream::select_all(subscribed).chain(stream::pending()), self.name.clone());
        async move {
            while let Some(event) = events.next().await {
                let text = String::from_utf8_lossy(event.get_payload_bytes());
                if text.split(' ').take(2).any(|word| word == name) {
                    return;
                }
            }
        }
    }

    /// Ends when the Sentinels name another primary, or are promoting one.
    pub async fn poll_until_replaced(&self, primary: &(String, u16)) {
        loop {
            sleep(ASK_EVERY).await;
            match self.primary().await {
                Ok(current) if current != *primary => return,
                Err(error) if error.is::<FailoverUnderWay>() => return,
                // The primary may well be there while no Sentinel is.
                _ => {}
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a failover is under way")]
pub struct FailoverUnderWay;
