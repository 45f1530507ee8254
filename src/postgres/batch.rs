//! Lets concurrent calls share a statement and its commit.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

/// While a statement is under way, later calls gather for the next one, but for no longer than
/// this. So a database that is far away gets several statements at once.
const LONGEST_GATHERING: Duration = Duration::from_millis(4);

const MOST_CALLS: usize = 1024;
const MOST_BYTES: usize = 4 << 20;

/// A job stays in the queue even if its caller has given up, so the queue has a limit of its own.
const MOST_QUEUED_BYTES: usize = 64 << 20;

/// One kind of statement, with a reply for each of the jobs in it.
pub trait Statement: Send + Sync + 'static {
    type Job: Send + Sync + 'static;
    type Reply: Send + 'static;

    /// How many may be under way at once.
    const AT_ONCE: usize;

    fn bytes(_job: &Self::Job) -> usize {
        0
    }

    fn run(
        &self,
        jobs: &[Self::Job],
    ) -> impl Future<Output = anyhow::Result<Vec<Self::Reply>>> + Send;
}

struct Call<S: Statement> {
    job: S::Job,
    reply: oneshot::Sender<Result<S::Reply, Arc<str>>>,
    _room: Option<OwnedSemaphorePermit>,
}

pub struct Batcher<S: Statement> {
    statement: Arc<S>,
    room: Arc<Semaphore>,
    /// Its task starts with the first call, since there may be no runtime before that.
    calls: std::sync::OnceLock<mpsc::Sender<Call<S>>>,
}

impl<S: Statement> Batcher<S> {
    pub fn new(statement: Arc<S>) -> Self {
        Self {
            statement,
            room: Arc::new(Semaphore::new(MOST_QUEUED_BYTES)),
            calls: std::sync::OnceLock::new(),
        }
    }

    /// A call that finds no statement under way is sent at once.
    pub async fn call(&self, job: S::Job) -> anyhow::Result<S::Reply> {
        let calls = self.calls.get_or_init(|| {
            let (calls, queue) = mpsc::channel(4 * MOST_CALLS);
            tokio::spawn(serve(self.statement.clone(), queue));
            calls
        });
        let _room = match S::bytes(&job).min(MOST_QUEUED_BYTES) as u32 {
            0 => None,
            bytes => Some(self.room.clone().acquire_many_owned(bytes).await?),
        };
        let (reply, answer) = oneshot::channel();
        calls
            .send(Call { job, reply, _room })
            .await
            .ok()
            .context("the database client has stopped")?;
        answer.await.context("the database client has stopped")?.map_err(|cause| anyhow!(cause))
    }
}

/// Ends with its batcher.
async fn serve<S: Statement>(statement: Arc<S>, mut queue: mpsc::Receiver<Call<S>>) {
    let (mut under_way, mut waiting) = (FuturesUnordered::new(), None);
    let mut next_start = Instant::now();
    loop {
        let is_due =
            under_way.is_empty() || (under_way.len() < S::AT_ONCE && Instant::now() >= next_start);
        if let Some(first) = waiting.take_if(|_| is_due) {
            under_way.push(run(&*statement, gather::<S>(first, &mut queue)));
            next_start = Instant::now() + LONGEST_GATHERING;
        }
        tokio::select! {
            biased;
            Some(()) = under_way.next() => {}
            call = queue.recv(), if waiting.is_none() => match call {
                Some(call) => waiting = Some(call),
                None => return,
            },
            () = sleep_until(next_start), if waiting.is_some() && under_way.len() < S::AT_ONCE => {}
        }
    }
}

fn gather<S: Statement>(first: Call<S>, queue: &mut mpsc::Receiver<Call<S>>) -> Vec<Call<S>> {
    let (mut bytes, mut calls) = (S::bytes(&first.job), vec![first]);
    while calls.len() < MOST_CALLS
        && bytes < MOST_BYTES
        && let Ok(call) = queue.try_recv()
    {
        bytes += S::bytes(&call.job);
        calls.push(call);
    }
    calls
}

async fn run<S: Statement>(statement: &S, calls: Vec<Call<S>>) {
    let (jobs, senders): (Vec<_>, Vec<_>) =
        calls.into_iter().map(|call| (call.job, call.reply)).unzip();
    match statement.run(&jobs).await {
        Ok(replies) => senders.into_iter().zip(replies).for_each(|(to, it)| drop(to.send(Ok(it)))),
        Err(error) => {
            let cause: Arc<str> = format!("{error:#}").into();
            senders.into_iter().for_each(|to| drop(to.send(Err(cause.clone()))));
        }
    }
}
