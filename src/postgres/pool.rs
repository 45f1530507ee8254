//! A few connections, each made when it is first needed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::anyhow;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};
use tokio_util::task::AbortOnDropHandle;

use super::Target;
use crate::settings::Access;

pub const TIMEOUT: Duration = Duration::from_secs(2);

pub type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

pub struct Pool {
    /// An error only where the config was loaded without its secrets.
    target: Result<Target, String>,
    idle: Mutex<Vec<Connection>>,
    free: Semaphore,
    /// The one that was the primary last is tried first.
    last_host: AtomicUsize,
    connections_made: AtomicUsize,
}

struct Connection {
    client: Client,
    _socket: AbortOnDropHandle<()>,
}

impl Pool {
    pub fn new(access: &Access, connections: usize) -> Self {
        let target = Target::new(access).map_err(|error| format!("{error:#}"));
        Self {
            target,
            idle: Mutex::default(),
            free: Semaphore::new(connections),
            last_host: 0.into(),
            connections_made: 0.into(),
        }
    }

    fn target(&self) -> anyhow::Result<&Target> {
        self.target.as_ref().map_err(|cause| anyhow!("`ledger.url`: {cause}"))
    }

    /// Any new one may lead to another server.
    pub fn connections_made(&self) -> usize {
        self.connections_made.load(Relaxed)
    }

    /// After a failover, a connection may lead to a server that has become a standby.
    pub fn close_idle(&self) {
        self.idle.lock().clear();
    }

    pub async fn query(&self, sql: &str, parameters: &Parameters<'_>) -> anyhow::Result<Vec<Row>> {
        self.query_within(TIMEOUT, sql, parameters).await
    }

    pub async fn query_within(
        &self,
        patience: Duration,
        sql: &str,
        parameters: &Parameters<'_>,
    ) -> anyhow::Result<Vec<Row>> {
        let (_turn, connection) = (self.free.acquire().await?, self.take().await?);
        let query = async {
            match connection.client.query_typed(sql, parameters).await {
                // The server has undone it, and the other statement has gone through.
                Err(error) if error.code() == Some(&SqlState::T_R_DEADLOCK_DETECTED) => {
                    connection.client.query_typed(sql, parameters).await
                }
                rows => rows,
            }
        };
        let rows = timeout(patience, query).await;
        self.give_back(connection, rows)
    }

    /// Runs several statements without parameters, as one transaction.
    pub async fn run_script(&self, sql: &str) -> anyhow::Result<()> {
        let (_turn, connection) = (self.free.acquire().await?, self.take().await?);
        let done = timeout(TIMEOUT * 5, connection.client.batch_execute(sql)).await;
        self.give_back(connection, done)
    }

    async fn take(&self) -> anyhow::Result<Connection> {
        while let Some(idle) = { self.idle.lock().pop() } {
            if !idle.client.is_closed() {
                return Ok(idle);
            }
        }
        let target = self.target()?;
        let (client, socket) = 'found: {
            let (first, mut failure) = (self.last_host.load(Relaxed), None);
            for index in (first..first + target.by_host.len()).map(|it| it % target.by_host.len()) {
                // The library's own limit covers only the socket.
                let connecting = target.by_host[index].connect(target.tls.clone());
                match self.explain(timeout(TIMEOUT * 2, connecting).await) {
                    Ok(connected) => {
                        self.last_host.store(index, Relaxed);
                        break 'found connected;
                    }
                    Err(error) => drop(failure.get_or_insert(error)),
                }
            }
            return Err(failure.unwrap_or_else(|| anyhow!("`ledger.url` names no host")));
        };
        self.connections_made.fetch_add(1, Relaxed);
        let socket = tokio::spawn(async move { drop(socket.await) });
        Ok(Connection { client, _socket: AbortOnDropHandle::new(socket) })
    }

    fn give_back<T>(&self, connection: Connection, answer: Answer<T>) -> anyhow::Result<T> {
        match &answer {
            Ok(Ok(_)) => self.idle.lock().push(connection),
            // The others most likely lead to the same trouble.
            Ok(Err(_)) => self.close_idle(),
            // A server that waits for a lock or a standby does not notice a closed socket, and
            // would run out of connections.
            Err(_) => {
                let (request, tls) = (connection.client.cancel_token(), self.target()?.tls.clone());
                tokio::spawn(async move { timeout(TIMEOUT, request.cancel_query(tls)).await });
                self.close_idle();
            }
        }
        self.explain(answer)
    }

    fn explain<T>(&self, answer: Answer<T>) -> anyhow::Result<T> {
        let cause = match answer {
            Ok(Ok(value)) => return Ok(value),
            // Only the message, because the server's detail may quote a row, and so a body.
            Ok(Err(error)) => match error.as_db_error() {
                Some(refusal) => refusal.message().to_owned(),
                None => format!("{:#}", anyhow::Error::from(error)),
            },
            Err(_) => "no answer".into(),
        };
        Err(anyhow!("PostgreSQL at {}: {cause}", self.target()?.addresses()))
    }
}

type Answer<T> = Result<Result<T, tokio_postgres::Error>, tokio::time::error::Elapsed>;
