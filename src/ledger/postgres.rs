//! The ledger in a PostgreSQL table.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use arc_swap::ArcSwapOption;
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::{Entries, Entry, LedgerSettings, Store, Stored, Swap, Usage};
use crate::event::{Key, KeyMap};
use crate::postgres::{Batcher, Parameters, Pool, Statement, TIMEOUT, Tables, Target};
use crate::telemetry::Finding;

const CONNECTIONS: usize = 8;
const OLDEST_VERSION: i32 = 140_000;

/// Under this key is a random marker that never expires, so a table without it has been emptied.
const MARKER: Key = Key([0; 16]);

const LISTED_AT_ONCE: usize = 5000;
const EXPIRED_AT_ONCE: usize = 1000;
const EXPIRING_TIME: Duration = Duration::from_millis(500);

/// The end of the year 9999, for an entry that never expires.
const LATEST_EXPIRY_SECONDS: u64 = 253_402_300_799;

pub struct Postgres {
    table: Arc<Table>,
    calls: Batcher<Table>,
    settings: LedgerSettings,
    incarnation: AtomicU64,
    /// Some hosted services do not.
    tells_timeline: AtomicBool,
    /// How many connections had been made when the incarnation was last read.
    connections_checked: tokio::sync::Mutex<usize>,
}

struct Table {
    pool: Pool,
    tables: Tables,
    swap: String,
    /// As it was when the store was prepared.
    marker: ArcSwapOption<Vec<u8>>,
}

enum Job {
    Read(Key),
    /// The key, what it is expected to hold, and what to write.
    Write(Key, Option<Entry>, Entry),
}

/// What a key holds after a job. It is the job's own entry if that was written.
#[derive(Clone)]
struct Found {
    entry: Entry,
    /// An expired row counts as absent, but stays in the table until it is removed.
    has_expired: bool,
}

fn entry_in(row: &Row, column: usize) -> Option<Entry> {
    row.get::<_, Option<&[u8]>>(column)
        .map(|bytes| Entry::from_bytes(Bytes::copy_from_slice(bytes)))
}

fn keyed(row: &Row) -> Option<(Key, Stored)> {
    Some((row.get(0), Stored::new(entry_in(row, 1)?)))
}

/// In whole seconds, because an index stores equal values in far less room.
fn expiry(entry: &Entry) -> SystemTime {
    let seconds = entry.expires_at_ms().div_ceil(1000).min(LATEST_EXPIRY_SECONDS);
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

/// The arrays for one kind of write.
#[derive(Default)]
struct Columns<'a> {
    keys: Vec<Key>,
    expiries: Vec<SystemTime>,
    entries: Vec<&'a [u8]>,
    expected: Vec<&'a [u8]>,
}

impl Statement for Table {
    type Job = Job;
    type Reply = Option<Found>;

    /// The other connections are left for maintenance.
    const AT_ONCE: usize = CONNECTIONS - 2;

    async fn run(&self, jobs: &[Job]) -> anyhow::Result<Vec<Option<Found>>> {
        let (mut new, mut changed, mut read) = (Columns::default(), Columns::default(), Vec::new());
        let mut writes = Vec::with_capacity(jobs.len());
        for job in jobs {
            match job {
                Job::Read(key) => read.push(*key),
                Job::Write(key, expected, entry) => writes.push((*key, expected, entry)),
            }
        }
        // Two statements that lock their rows in the same order cannot deadlock.
        writes.sort_unstable_by_key(|(key, ..)| *key);
        for (key, expected, entry) in writes {
            let columns = if expected.is_some() { &mut changed } else { &mut new };
            columns.keys.push(key);
            columns.expiries.push(expiry(entry));
            columns.entries.push(entry.bytes());
            columns.expected.extend(expected.as_ref().map(|expected| &expected.bytes()[..]));
        }
        let marker =
            self.marker.load_full().context("PostgreSQL has no ledger that hookbus may read")?;
        let parameters: &Parameters<'_> = &[
            (&*marker, Type::BYTEA),
            (&new.keys, Type::UUID_ARRAY),
            (&new.expiries, Type::TIMESTAMPTZ_ARRAY),
            (&new.entries, Type::BYTEA_ARRAY),
            (&changed.keys, Type::UUID_ARRAY),
            (&changed.expiries, Type::TIMESTAMPTZ_ARRAY),
            (&changed.entries, Type::BYTEA_ARRAY),
            (&changed.expected, Type::BYTEA_ARRAY),
            (&read, Type::UUID_ARRAY),
        ];
        let rows = self.pool.query(&self.swap, parameters).await?;
        let found = |row: &Row| Some(Found { entry: entry_in(row, 1)?, has_expired: row.get(2) });
        let found: KeyMap<_> = rows.iter().map(|row| (row.get(0), found(row))).collect();
        let reply = |job: &Job| match job {
            Job::Read(key) => found.get(key).cloned().flatten(),
            Job::Write(key, _, entry) => {
                let own = || Some(Found { entry: entry.clone(), has_expired: false });
                found.get(key).cloned().unwrap_or_else(own)
            }
        };
        Ok(jobs.iter().map(reply).collect())
    }
}

impl Postgres {
    pub fn new(settings: &LedgerSettings) -> Self {
        let tables = Tables::new(&settings.namespace);
        let table = Arc::new(Table {
            pool: Pool::new(&settings.access, CONNECTIONS),
            swap: tables.sql(r#"SELECT * FROM "$PREFIX_swap"($1, $2, $3, $4, $5, $6, $7, $8, $9)"#),
            tables,
            marker: ArcSwapOption::empty(),
        });
        let calls = Batcher::new(table.clone());
        Self {
            table,
            calls,
            settings: settings.clone(),
            incarnation: AtomicU64::new(0),
            tells_timeline: false.into(),
            connections_checked: 0.into(),
        }
    }

    async fn query(&self, sql: &str, parameters: &Parameters<'_>) -> anyhow::Result<Vec<Row>> {
        self.table.pool.query(&self.table.tables.sql(sql), parameters).await
    }

    async fn read_marker(&self) -> anyhow::Result<()> {
        // Its eleventh byte must not make it look like a claim.
        let new = format!("marker of {:020}", rand::random::<u64>()).into_bytes();
        let insert =
            r#"INSERT INTO "$PREFIX_ledger" VALUES ($1, 'infinity', $2) ON CONFLICT DO NOTHING"#;
        if !self.settings.dry_run {
            self.query(insert, &[(&MARKER, Type::UUID), (&new, Type::BYTEA)]).await?;
        }
        let select = r#"SELECT entry FROM "$PREFIX_ledger" WHERE key = $1"#;
        let rows = self.query(select, &[(&MARKER, Type::UUID)]).await?;
        self.table.marker.store(rows.first().map(|row| Arc::new(row.get(0))));
        Ok(())
    }

    /// A failover between two statements makes neither of them fail, so it has to be looked for.
    async fn require_same_server(&self) -> anyhow::Result<()> {
        ensure!(
            self.inspect().await?.1 == self.incarnation(),
            "PostgreSQL has failed over or restarted"
        );
        Ok(())
    }

    async fn call(&self, job: Job) -> anyhow::Result<Option<Found>> {
        let found = self.calls.call(job).await?;
        let mut checked = self.connections_checked.lock().await;
        let made = self.table.pool.connections_made();
        if *checked != made {
            self.require_same_server().await?;
            *checked = made;
        }
        Ok(found)
    }

    /// A promotion begins a new timeline.
    async fn timeline(&self) -> anyhow::Result<String> {
        Ok(self.query("SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)", &[]).await?[0]
            .get(0))
    }

    /// Also gives a number that would change if the server lost its last commits.
    async fn inspect(&self) -> anyhow::Result<(Vec<Finding>, u64)> {
        let question = "SELECT current_setting('server_version_num')::integer, pg_postmaster_start_time()::text, \
            current_setting('fsync') = 'off', current_setting('synchronous_commit') = 'off'";
        let row = self.query(question, &[]).await?.swap_remove(0);
        ensure!(row.get::<_, i32>(0) >= OLDEST_VERSION, "hookbus needs PostgreSQL 14 or later");
        let weak = [(2, "fsync"), (3, "synchronous_commit")]
            .into_iter()
            .filter(|(column, _)| row.get(column));
        let say = |(_, setting)| {
            Finding::weakness(format!(
                "PostgreSQL has {setting} = off, so its crash may lose IDs and spooled deliveries; turn it on"
            ))
        };
        let findings: Vec<_> = weak.map(say).collect();
        let timeline = match self.tells_timeline.load(Relaxed) {
            true => Some(self.timeline().await?),
            false => None,
        };
        let started = (timeline.is_none() || !findings.is_empty()).then(|| row.get::<_, &str>(1));
        let incarnation = format!("{timeline:?} {started:?}");
        Ok((findings, xxhash_rust::xxh3::xxh3_64(incarnation.as_bytes())))
    }
}

#[async_trait]
impl Store for Postgres {
    async fn prepare(&self) -> anyhow::Result<Vec<Finding>> {
        self.table.pool.close_idle();
        // This comes first, so that a server that is away does not seem to hide its timeline.
        self.query("SELECT", &[]).await?;
        self.tells_timeline.store(self.timeline().await.is_ok(), Relaxed);
        let (findings, incarnation) = self.inspect().await?;
        self.incarnation.store(incarnation, Relaxed);
        if !self.settings.dry_run {
            self.table.tables.migrate(&self.table.pool).await?;
            self.read_marker().await?;
        } else {
            // The tables or a grant may be missing, which `missing_permissions` explains.
            let _ = self.read_marker().await;
        }
        Ok(findings)
    }

    fn generation(&self) -> u64 {
        self.table.marker.load().as_ref().map_or(0, |marker| xxhash_rust::xxh3::xxh3_64(marker))
    }

    fn incarnation(&self) -> u64 {
        self.incarnation.load(Relaxed)
    }

    async fn get(&self, key: Key) -> anyhow::Result<Option<Stored>> {
        let found = self.call(Job::Read(key)).await?;
        Ok(found.filter(|found| !found.has_expired).map(|found| Stored::new(found.entry)))
    }

    async fn swap(
        &self,
        key: Key,
        expected: Option<&Stored>,
        entry: Entry,
    ) -> anyhow::Result<Swap> {
        let mut in_table = expected.map(|stored| stored.entry.clone());
        loop {
            in_table = match self.call(Job::Write(key, in_table, entry.clone())).await? {
                Some(found) if found.entry == entry => {
                    return Ok(Swap::Written(Stored::new(entry)));
                }
                Some(found) if !found.has_expired => {
                    return Ok(Swap::Conflict(Some(Stored::new(found.entry))));
                }
                _ if expected.is_some() => return Ok(Swap::Conflict(None)),
                // The key is absent as expected, though an expired row may still have to be replaced.
                found => found.map(|found| found.entry),
            };
        }
    }

    async fn pending(&self) -> anyhow::Result<Vec<(Key, Stored)>> {
        Ok(self
            .query(r#"SELECT * FROM "$PREFIX_claims"()"#, &[])
            .await?
            .iter()
            .filter_map(keyed)
            .collect())
    }

    fn entries(&self) -> Entries<'_> {
        let page = move |after: Key| async move {
            let sql = self.table.tables.sql(&format!(
                r#"SELECT key, entry FROM "$PREFIX_ledger" WHERE key > $1 AND expires_at > now()
                ORDER BY key LIMIT {LISTED_AT_ONCE}"#
            ));
            let rows =
                self.table.pool.query_within(TIMEOUT * 30, &sql, &[(&after, Type::UUID)]).await?;
            let last = rows.last().map(|row| row.get(0));
            let entries =
                stream::iter(rows.into_iter().filter_map(|row| keyed(&row))).map(anyhow::Ok);
            anyhow::Ok(last.map(|last| (entries, last)))
        };
        stream::try_unfold(MARKER, page).try_flatten().boxed()
    }

    async fn usage(&self) -> anyhow::Result<Usage> {
        let question = r#"SELECT pg_stat_get_live_tuples(ledger), pg_total_relation_size(ledger)
            FROM to_regclass('"$PREFIX_ledger"') AS ledger"#;
        let row = self.query(question, &[]).await?.swap_remove(0);
        let number = |column| row.get::<_, Option<i64>>(column).unwrap_or(0) as u64;
        Ok(Usage { entries: number(0), bytes: number(1), limit_bytes: None })
    }

    async fn missing_permissions(&self) -> anyhow::Result<Vec<Finding>> {
        self.table.tables.missing_permissions(&self.table.pool).await
    }

    fn creation_script(&self) -> String {
        let target = Target::new(&self.settings.access).ok();
        let user = target.as_ref().and_then(|target| target.config.get_user());
        self.table.tables.creation_script(user.unwrap_or("hookbus"))
    }

    /// Removes expired rows in small steps, so that no statement holds many locks or runs for long.
    async fn maintain(&self) -> anyhow::Result<()> {
        // Behind a pooler, the server may change without a new connection.
        self.require_same_server().await?;
        let (started, sql) = (
            Instant::now(),
            self.table.tables.sql(&format!(
                r#"DELETE FROM "$PREFIX_ledger" WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM "$PREFIX_ledger" WHERE expires_at < now()
                ORDER BY expires_at LIMIT {EXPIRED_AT_ONCE} FOR UPDATE SKIP LOCKED
            )) RETURNING true"#
            )),
        );
        loop {
            match self.table.pool.query_within(TIMEOUT * 5, &sql, &[]).await {
                Ok(removed)
                    if removed.len() == EXPIRED_AT_ONCE && started.elapsed() < EXPIRING_TIME => {}
                Ok(_) => return Ok(()),
                // This is no outage by itself, since deliveries may well be getting through.
                Err(error) => {
                    tracing::warn!(cause = format!("{error:#}"), "cannot remove expired entries");
                    return Ok(());
                }
            }
        }
    }

    async fn close(&self) -> anyhow::Result<()> {
        Ok(())
    }
}
