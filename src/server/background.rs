//! Tasks that have to run for as long as the process does.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub struct Background {
    tasks: Mutex<JoinSet<()>>,
    failure: Arc<Failure>,
}

#[derive(Default)]
struct Failure {
    task: OnceLock<&'static str>,
    happened: CancellationToken,
}

impl Background {
    /// If the task panics or returns, the process counts as failed.
    pub fn spawn(&self, name: &'static str, task: impl Future<Output = ()> + Send + 'static) {
        let failure = self.failure.clone();
        self.tasks.lock().spawn(async move {
            let _ = futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(task)).await;
            tracing::error!(task = name, "a background task has ended, so hookbus stops");
            let _ = failure.task.set(name);
            failure.happened.cancel();
        });
    }

    pub fn spawn_with<T: ?Sized, Task: Future<Output = ()> + Send + 'static>(
        &self,
        name: &'static str,
        part: &Arc<T>,
        task: impl FnOnce(Arc<T>) -> Task,
    ) {
        self.spawn(name, task(part.clone()));
    }

    /// Cancelled as soon as a task has ended.
    pub fn failed(&self) -> CancellationToken {
        self.failure.happened.clone()
    }

    pub fn check(&self) -> anyhow::Result<()> {
        self.failure.task.get().map_or(Ok(()), |name| Err(anyhow::anyhow!("{name} has failed")))
    }

    pub fn abort(&self) {
        self.tasks.lock().abort_all();
    }

    pub async fn stop(&self) {
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.shutdown().await;
    }
}
