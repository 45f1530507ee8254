//! The shared spool's table in PostgreSQL. The ledger creates it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::{LISTED_AT_ONCE, LaneStatus, Record, SharedStorage, Ticket};
use crate::event::{Key, KeyMap};
use crate::postgres::{Batcher, Parameters, Pool, Statement, TIMEOUT, Tables};
use crate::settings::Access;

/// They are the spool's own, so that big bodies never hold up the ledger's statements.
const CONNECTIONS: usize = 4;

/// A statement may carry a body of many megabytes, or read every record.
const PATIENCE: Duration = TIMEOUT.saturating_mul(10);

const TICKET: &str =
    "lane, id, number, bytes, (extract(epoch FROM stored_at) * 1000)::bigint, failures";

pub struct PostgresSpool {
    table: Arc<Table>,
    inserts: Batcher<Insert>,
    reads: Batcher<Read>,
    removals: Batcher<Remove>,
    postponements: Batcher<Postpone>,
}

struct Table {
    pool: Pool,
    tables: Tables,
}

impl Table {
    async fn query(&self, sql: &str, parameters: &Parameters<'_>) -> anyhow::Result<Vec<Row>> {
        self.pool.query_within(PATIENCE, &self.tables.sql(sql), parameters).await
    }
}

fn column<'a, Job, T>(jobs: &'a [Job], field: impl Fn(&'a Job) -> T) -> Vec<T> {
    jobs.iter().map(field).collect()
}

fn ticket(row: &Row) -> Ticket {
    let number = |column| row.get::<_, i64>(column) as u64;
    Ticket {
        lane: row.get::<_, &str>(0).into(),
        id: row.get(1),
        number: number(2),
        bytes: number(3),
        stored_at_ms: number(4),
        failures: row.get::<_, i32>(5) as u32,
    }
}

struct Insert(Arc<Table>);

impl Statement for Insert {
    type Job = (Arc<str>, Record);
    type Reply = ();
    const AT_ONCE: usize = 2;

    fn bytes((_, record): &Self::Job) -> usize {
        record.bytes() as usize
    }

    async fn run(&self, jobs: &[Self::Job]) -> anyhow::Result<Vec<()>> {
        // A row that is there already may not have reached the standby. Writing it again makes
        // this commit wait for that, which doing nothing would not.
        let sql = r#"INSERT INTO "$PREFIX_spool" AS stored (id, lane, description, body, bytes)
            SELECT *, length(description) + length(body)
            FROM unnest($1, $2, $3, $4) AS new (id, lane, description, body)
            ON CONFLICT (id) DO UPDATE SET failures = stored.failures"#;
        let distinct: BTreeMap<_, _> = jobs.iter().map(|job| (job.1.id, job)).collect();
        let (replies, jobs) = (vec![(); jobs.len()], &Vec::from_iter(distinct.into_values()));
        let parameters: &Parameters<'_> = &[
            (&column(jobs, |(_, record)| record.id), Type::UUID_ARRAY),
            (&column(jobs, |(lane, _)| &**lane), Type::TEXT_ARRAY),
            (&column(jobs, |(_, record)| &record.description[..]), Type::BYTEA_ARRAY),
            (&column(jobs, |(_, record)| &record.body[..]), Type::BYTEA_ARRAY),
        ];
        self.0.query(sql, parameters).await.map(|_| replies)
    }
}

struct Read(Arc<Table>);

impl Statement for Read {
    type Job = Ticket;
    type Reply = Option<Record>;
    const AT_ONCE: usize = 2;

    fn bytes(ticket: &Ticket) -> usize {
        ticket.bytes as usize
    }

    async fn run(&self, tickets: &[Ticket]) -> anyhow::Result<Vec<Option<Record>>> {
        let sql = r#"SELECT id, description, body FROM "$PREFIX_spool" WHERE id = ANY ($1)"#;
        let rows = self.0.query(sql, &[(&column(tickets, |it| it.id), Type::UUID_ARRAY)]).await?;
        let record = |row: Row| {
            let (id, bytes) = (row.get(0), |column| Bytes::copy_from_slice(row.get(column)));
            (id, Record { id, description: bytes(1), body: bytes(2) })
        };
        let found: KeyMap<_> = rows.into_iter().map(record).collect();
        Ok(column(tickets, |ticket| found.get(&ticket.id).cloned()))
    }
}

struct Remove(Arc<Table>);

impl Statement for Remove {
    type Job = Key;
    type Reply = ();
    const AT_ONCE: usize = 1;

    async fn run(&self, ids: &[Key]) -> anyhow::Result<Vec<()>> {
        let sql = r#"DELETE FROM "$PREFIX_spool" WHERE id = ANY ($1)"#;
        self.0.query(sql, &[(&ids, Type::UUID_ARRAY)]).await.map(|_| vec![(); ids.len()])
    }
}

struct Postpone(Arc<Table>);

impl Statement for Postpone {
    type Job = (Key, Duration, String);
    type Reply = ();
    const AT_ONCE: usize = 1;

    async fn run(&self, jobs: &[Self::Job]) -> anyhow::Result<Vec<()>> {
        let sql = r#"UPDATE "$PREFIX_spool" AS old
            SET due_at = now() + make_interval(secs => seconds), failures = failures + 1, last_failure = cause
            FROM unnest($1, $2, $3) AS new (id, seconds, cause) WHERE old.id = new.id"#;
        let parameters: &Parameters<'_> = &[
            (&column(jobs, |(id, ..)| *id), Type::UUID_ARRAY),
            (&column(jobs, |(_, delay, _)| delay.as_secs_f64()), Type::FLOAT8_ARRAY),
            // PostgreSQL's text cannot hold a zero byte.
            (&column(jobs, |(.., cause)| cause.replace('\0', "")), Type::TEXT_ARRAY),
        ];
        self.0.query(sql, parameters).await.map(|_| vec![(); jobs.len()])
    }
}

impl PostgresSpool {
    pub fn new(access: &Access, namespace: &str) -> Self {
        let table = Arc::new(Table {
            pool: Pool::new(access, CONNECTIONS),
            tables: Tables::new(namespace),
        });
        Self {
            inserts: Batcher::new(Insert(table.clone()).into()),
            reads: Batcher::new(Read(table.clone()).into()),
            removals: Batcher::new(Remove(table.clone()).into()),
            postponements: Batcher::new(Postpone(table.clone()).into()),
            table,
        }
    }
}

#[async_trait]
impl SharedStorage for PostgresSpool {
    async fn insert(&self, lane: &Arc<str>, record: Record) -> anyhow::Result<()> {
        self.inserts.call((lane.clone(), record)).await
    }

    async fn lease(&self, lane: &str, most: usize, lease: Duration) -> anyhow::Result<Vec<Ticket>> {
        let sql = format!(
            r#"UPDATE "$PREFIX_spool" SET due_at = now() + make_interval(secs => $2) WHERE id = ANY (ARRAY(
                SELECT id FROM "$PREFIX_spool" WHERE lane = $1 AND due_at <= now()
                ORDER BY due_at LIMIT {most} FOR UPDATE SKIP LOCKED
            )) RETURNING {TICKET}"#
        );
        let parameters: &Parameters<'_> =
            &[(&lane, Type::TEXT), (&lease.as_secs_f64(), Type::FLOAT8)];
        Ok(column(&self.table.query(&sql, parameters).await?, ticket))
    }

    async fn read(&self, ticket: &Ticket) -> anyhow::Result<Option<Record>> {
        self.reads.call(ticket.clone()).await
    }

    async fn remove(&self, ticket: &Ticket) -> anyhow::Result<()> {
        self.removals.call(ticket.id).await
    }

    async fn postpone(
        &self,
        ticket: &Ticket,
        delay: Duration,
        cause: String,
    ) -> anyhow::Result<()> {
        self.postponements.call((ticket.id, delay, cause)).await
    }

    async fn release(&self, tickets: &[Ticket]) -> anyhow::Result<()> {
        let sql = r#"UPDATE "$PREFIX_spool" SET due_at = now() WHERE id = ANY ($1)"#;
        self.table.query(sql, &[(&column(tickets, |it| it.id), Type::UUID_ARRAY)]).await.map(drop)
    }

    async fn hurry(&self) -> anyhow::Result<()> {
        let sql = r#"UPDATE "$PREFIX_spool" SET due_at = now() WHERE id = ANY (ARRAY(
            SELECT id FROM "$PREFIX_spool" WHERE failures > 0 AND due_at > now() + interval '1 second'
            FOR UPDATE SKIP LOCKED
        ))"#;
        self.table.query(sql, &[]).await.map(drop)
    }

    async fn list(&self, lane: &str, from_number: u64) -> anyhow::Result<Vec<Ticket>> {
        let sql = format!(
            r#"SELECT {TICKET} FROM "$PREFIX_spool" WHERE lane = $1 AND number >= $2
            ORDER BY number LIMIT {LISTED_AT_ONCE}"#
        );
        let parameters: &Parameters<'_> =
            &[(&lane, Type::TEXT), (&(from_number as i64), Type::INT8)];
        Ok(column(&self.table.query(&sql, parameters).await?, ticket))
    }

    async fn count(&self) -> anyhow::Result<Vec<LaneStatus>> {
        let sql = r#"SELECT lane, count(*), sum(bytes)::bigint, (extract(epoch FROM min(stored_at)) * 1000)::bigint,
            max(number), max(last_failure) FROM "$PREFIX_spool" GROUP BY lane ORDER BY lane"#;
        let lane = |row: &Row| {
            let number = |column| row.get::<_, i64>(column) as u64;
            LaneStatus {
                lane: row.get(0),
                records: number(1) as usize,
                bytes: number(2),
                oldest_ms: number(3),
                last_number: number(4),
                last_failure: row.get(5),
            }
        };
        Ok(column(&self.table.query(sql, &[]).await?, lane))
    }
}
