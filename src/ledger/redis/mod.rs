//! The ledger in Redis or Valkey: alone, behind Sentinel, or as a Cluster.

mod connection;
mod sentinel;

use std::sync::{Arc, LazyLock};

use anyhow::{Context, anyhow, ensure};
use arc_swap::ArcSwapOption;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use redis::{Cmd, FromRedisValue, RedisResult, Script, cmd};
use tokio_util::task::AbortOnDropHandle;

use super::{Entries, Entry, Kind, LedgerSettings, Store, Stored, Swap, Usage};
use crate::clock::now_ms;
use crate::event::Key;
use crate::telemetry::Finding;
use connection::{Connection, TIMEOUT};
use sentinel::{FailoverUnderWay, Sentinels};

/// An entry shares a hash tag with the set of its shard's pending keys, so that one script can
/// write both in a Cluster. Stored ledgers depend on this number.
const SHARDS: u8 = 64;

/// A server with less room than this counts as full. Otherwise each key that expires would end the
/// outage for a moment.
const HEADROOM_PERCENT: u64 = 2;

/// Each shard has a random marker that never expires, so a shard without it has been emptied.
///
/// KEYS: the marker. ARGV: the value to give it if it has none. Returns its value.
const MARK: &str = "
local marker = redis.call('GET', KEYS[1])
if marker or ARGV[1] == '' then return marker or '' end
redis.call('SET', KEYS[1], ARGV[1])
return ARGV[1]";

/// KEYS: the entry, the pending set, the marker. ARGV: expected, new, milliseconds to live, whether
/// pending, the marker's value. Returns nil when written, else the current value, which is empty if
/// there is none.
const SWAP: &str = "
if (redis.call('GET', KEYS[3]) or '') ~= ARGV[5] then
  return redis.error_reply('EMPTIED it has lost its data')
end
local current = redis.call('GET', KEYS[1]) or ''
if current ~= ARGV[1] then return current end
redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
redis.call(ARGV[4] == '1' and 'SADD' or 'SREM', KEYS[2], KEYS[1])
return false";

/// KEYS: the pending set. Returns names and values in turn, and forgets entries that expired.
const LIST: &str = "
local listed = {}
for _, name in ipairs(redis.call('SMEMBERS', KEYS[1])) do
  local value = redis.call('GET', name)
  if value then
    listed[#listed + 1] = name
    listed[#listed + 1] = value
  else
    redis.call('SREM', KEYS[1], name)
  end
end
return listed";

static SWAP_HASH: LazyLock<String> = LazyLock::new(|| Script::new(SWAP).get_hash().into());

pub struct Redis {
    settings: LedgerSettings,
    session: ArcSwapOption<Session>,
}

struct Session {
    connection: Connection,
    /// Each shard's marker, as it was when the connection was made.
    markers: Vec<String>,
    /// A hash of each node's `run_id`, which is new after a restart or a failover.
    incarnation: u64,
    /// With Sentinel: a task that ends when this server stops being the primary.
    while_primary: Option<AbortOnDropHandle<()>>,
}

fn stored(value: Bytes) -> Stored {
    Stored::new(Entry::from_bytes(value))
}

fn key_in(name: &str) -> Option<Key> {
    name.rsplit(':').next().and_then(Key::from_hex)
}

/// A field of the answer to INFO.
fn field<'a>(info: &'a str, name: &str) -> &'a str {
    info.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default()
}

/// The bytes that a node uses, and its limit, which is zero if it has none.
fn memory(info: &str) -> (u64, u64) {
    let bytes = |name| field(info, name).parse::<u64>().unwrap_or(0);
    (bytes("used_memory").saturating_sub(bytes("mem_not_counted_for_evict")), bytes("maxmemory"))
}

impl Redis {
    pub fn new(settings: &LedgerSettings) -> Self {
        Self { settings: settings.clone(), session: ArcSwapOption::empty() }
    }

    fn name(&self, shard: u8, rest: impl std::fmt::Display) -> String {
        format!("hookbus:{}:{{{}}}:{rest}", self.settings.namespace, shard % SHARDS)
    }

    fn session(&self) -> anyhow::Result<Arc<Session>> {
        let session = self.session.load_full().context("not connected to Redis")?;
        ensure!(
            !session.while_primary.as_ref().is_some_and(|it| it.is_finished()),
            FailoverUnderWay
        );
        Ok(session)
    }

    async fn query<T: FromRedisValue>(&self, command: &Cmd) -> anyhow::Result<T> {
        self.session()?.connection.send(command).await.map_err(|error| self.explain(error))
    }

    fn explain(&self, error: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("Redis at {}: {error}", self.settings.access.addresses())
    }

    async fn connect(&self) -> anyhow::Result<Session> {
        let (settings, mut while_primary) = (&self.settings, None);
        let connection = if settings.cluster {
            Connection::to_cluster(settings).await?
        } else if let Some(name) = &settings.sentinel_master {
            let sentinels = Sentinels::new(name, settings)?;
            // Subscribing comes first, so that no failover falls between the answer and it.
            let announcement = sentinels.announcement().await;
            let primary = sentinels.primary().await?;
            let client = connection::client(sentinels.server_at(primary.clone()), settings)?;
            while_primary = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                tokio::select! {
                    () = announcement => {}
                    () = sentinels.poll_until_replaced(&primary) => {}
                }
            })));
            Connection::to_server(&client).await?
        } else {
            let server = connection::servers(settings)?.swap_remove(0);
            Connection::to_server(&connection::client(server, settings)?).await?
        };
        let new = if settings.dry_run { String::new() } else { rand::random::<u64>().to_string() };
        let mark = async |shard| {
            connection
                .send(cmd("EVAL").arg(MARK).arg(1).arg(self.name(shard, "marker")).arg(&new))
                .await
        };
        let markers = try_join_all((0..SHARDS).map(mark)).await?;
        Ok(Session { connection, markers, incarnation: 0, while_primary })
    }

    /// For each node, a key that it holds.
    async fn nodes(&self, connection: &Connection) -> RedisResult<Vec<String>> {
        connection.one_for_each_node((0..SHARDS).map(|it| self.name(it, "marker")).collect()).await
    }

    /// What each node says of itself. Some services hide that.
    async fn infos(&self, connection: &Connection) -> Vec<String> {
        let mut infos = Vec::new();
        for node in self.nodes(connection).await.unwrap_or_default() {
            infos.extend(connection.send_near::<String>(&node, &cmd("INFO")).await);
        }
        infos
    }

    /// One step of a scan of one node: its entries, and the next cursor.
    async fn scan(&self, node: &str, cursor: u64) -> anyhow::Result<(Vec<(Key, Stored)>, u64)> {
        let (session, pattern) =
            (self.session()?, format!("hookbus:{}:{{*", self.settings.namespace));
        let mut scan = cmd("SCAN");
        scan.arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(1000);
        let (cursor, names): (u64, Vec<String>) =
            session.connection.send_near(node, &scan).await.map_err(|error| self.explain(error))?;
        let read = async |key| anyhow::Ok(self.get(key).await?.map(|stored| (key, stored)));
        let keys: Vec<_> = names.iter().filter_map(|name| key_in(name)).collect();
        let entries = try_join_all(keys.into_iter().map(read)).await?;
        Ok((entries.into_iter().flatten().collect(), cursor))
    }
}

#[async_trait]
impl Store for Redis {
    /// Always connects anew: after a failover the old server still answers, as a replica.
    async fn prepare(&self) -> anyhow::Result<Vec<Finding>> {
        let connected = tokio::time::timeout(TIMEOUT * 4, self.connect()).await;
        let session = connected.context("Redis does not answer")?.map_err(|it| self.explain(it))?;
        let infos = self.infos(&session.connection).await;
        let mut run_ids: Vec<_> = infos.iter().map(|info| field(info, "run_id")).collect();
        run_ids.sort_unstable();
        let incarnation = xxhash_rust::xxh3::xxh3_64(run_ids.concat().as_bytes());
        self.session.store(Some(Session { incarnation, ..session }.into()));
        let mut findings = Vec::new();
        for info in &infos {
            let (used, limit) = memory(info);
            let evicts = field(info, "maxmemory_policy") != "noeviction";
            if limit > 0 && evicts {
                findings.push(Finding::weakness("Redis evicts keys when it is full, and a forgotten ID may be published twice; set maxmemory-policy noeviction"));
            } else if limit > 0 && used > limit / 100 * (100 - HEADROOM_PERCENT) {
                return Err(self.explain("it is full; raise maxmemory"));
            }
            if field(info, "aof_enabled") == "0" {
                findings.push(Finding::weakness("Redis forgets recent IDs when it restarts, and they may be published twice; set appendonly yes"));
            }
        }
        findings.sort();
        findings.dedup();
        Ok(findings)
    }

    fn generation(&self) -> u64 {
        let session = self.session.load();
        session.as_ref().map_or(0, |it| xxhash_rust::xxh3::xxh3_64(it.markers.concat().as_bytes()))
    }

    fn incarnation(&self) -> u64 {
        self.session.load().as_ref().map_or(0, |session| session.incarnation)
    }

    /// It is that of the whole server, since whatever else is stored there takes the same room.
    async fn usage(&self) -> anyhow::Result<Usage> {
        let session = self.session()?;
        let mut usage = Usage { limit_bytes: Some(0), ..Usage::default() };
        for node in self.nodes(&session.connection).await? {
            let info: String = session.connection.send_near(&node, &cmd("INFO")).await?;
            let (used, limit) = memory(&info);
            let keys =
                |line: &str| line.split_once(":keys=")?.1.split(',').next()?.parse::<u64>().ok();
            usage.entries += info.lines().filter_map(keys).sum::<u64>();
            usage.bytes += used;
            usage.limit_bytes = usage.limit_bytes.filter(|_| limit > 0).map(|sum| sum + limit);
        }
        Ok(usage)
    }

    async fn get(&self, key: Key) -> anyhow::Result<Option<Stored>> {
        let value: Option<Bytes> = self.query(cmd("GET").arg(self.name(key.0[0], key))).await?;
        Ok(value.map(stored))
    }

    async fn swap(
        &self,
        key: Key,
        expected: Option<&Stored>,
        entry: Entry,
    ) -> anyhow::Result<Swap> {
        let (session, shard) = (self.session()?, key.0[0]);
        let call = |command: &str, script: &str| {
            let mut call = Cmd::with_capacity(11, 448);
            call.arg(command).arg(script).arg(3).arg(self.name(shard, key));
            call.arg(self.name(shard, "pending")).arg(self.name(shard, "marker"));
            call.arg(expected.map_or(&[][..], |stored| stored.entry.bytes()))
                .arg(&entry.bytes()[..]);
            call.arg(entry.expires_at_ms().saturating_sub(now_ms()).max(1)).arg(entry.is_claim());
            call.arg(&session.markers[usize::from(shard % SHARDS)]);
            call
        };
        let current: Option<Bytes> =
            match session.connection.send(&call("EVALSHA", &SWAP_HASH)).await {
                Err(error) if error.code() == Some("NOSCRIPT") => {
                    self.query(&call("EVAL", SWAP)).await?
                }
                reply => reply.map_err(|error| self.explain(error))?,
            };
        Ok(match current {
            None => Swap::Written(Stored::new(entry)),
            Some(value) => Swap::Conflict((!value.is_empty()).then(|| stored(value))),
        })
    }

    /// A swap that is sure to lose runs the script as far as its first write.
    async fn missing_permissions(&self) -> anyhow::Result<Vec<Finding>> {
        let never_there = Stored::new(Entry::new(Kind::Open, 0, 0, |_| {}));
        let tried = self
            .swap(Key([0; 16]), Some(&never_there), never_there.entry.clone())
            .await
            .and(self.pending().await)
            .and(self.scan(&self.name(0, "marker"), 0).await);
        Ok(Vec::from_iter(tried.err().map(|error| Finding::blocking(format!("{error:#}")))))
    }

    async fn pending(&self) -> anyhow::Result<Vec<(Key, Stored)>> {
        let list = async |shard| {
            self.query::<Vec<(String, Bytes)>>(
                cmd("EVAL").arg(LIST).arg(1).arg(self.name(shard, "pending")),
            )
            .await
        };
        let mut pending = Vec::new();
        for (name, value) in try_join_all((0..SHARDS).map(list)).await?.into_iter().flatten() {
            let key = key_in(&name).context("the pending set holds a foreign name")?;
            pending.push((key, stored(value)));
        }
        Ok(pending)
    }

    fn entries(&self) -> Entries<'_> {
        let nodes = async {
            let nodes = self.nodes(&self.session()?.connection).await?;
            anyhow::Ok(stream::iter(nodes).map(anyhow::Ok))
        };
        let of_node = move |node: String| {
            stream::try_unfold((node, Some(0)), move |(node, cursor)| async move {
                let Some(cursor) = cursor else { return anyhow::Ok(None) };
                let (entries, next) = self.scan(&node, cursor).await?;
                let entries = stream::iter(entries).map(anyhow::Ok);
                Ok(Some((entries, (node, Some(next).filter(|next| *next != 0)))))
            })
            .try_flatten()
        };
        stream::once(nodes).try_flatten().map_ok(of_node).try_flatten().boxed()
    }
}
