//! The embedded sink: a file of structured CloudEvents, a line each, synced before the answer.

pub mod line;
mod quarantine;
mod read;
mod write;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use tokio::task::spawn_blocking;

use super::{
    BusId, Confirmed, Destinations, Feed, History, Miss, PublishError, Quarantine, Search, Sink,
    SinkSettings,
};
use crate::event::{KeySet, Message, Position};
use crate::telemetry::Finding;
use quarantine::Lines;
use write::Log;

pub struct FileSink {
    /// Events, then quarantine.
    logs: [Arc<Log>; 2],
    max_message_bytes: usize,
    dry_run: bool,
    id: BusId,
}

impl FileSink {
    pub fn new(settings: &SinkSettings) -> Self {
        let log = |quarantine| {
            Log::new(&settings.data_dir, format!("{}.jsonl", settings.prefix_of(quarantine)))
        };
        Self {
            logs: [log(false), log(true)],
            max_message_bytes: settings.max_message_bytes,
            dry_run: settings.dry_run,
            id: settings.bus_id(b""),
        }
    }

    fn log(&self, quarantine: bool) -> &Arc<Log> {
        &self.logs[usize::from(quarantine)]
    }
}

#[async_trait]
impl Sink for FileSink {
    async fn prepare(&self, _: &Destinations) -> anyhow::Result<Vec<Finding>> {
        if !self.dry_run {
            self.ping().await?;
        }
        Ok(Vec::new())
    }

    async fn ping(&self) -> anyhow::Result<()> {
        for log in &self.logs {
            log.append(Vec::new()).await?;
        }
        Ok(())
    }

    fn bus_id(&self) -> Option<BusId> {
        Some(self.id)
    }

    async fn has_messages_since(&self, since_ms: u64) -> anyhow::Result<bool> {
        let file = match tokio::fs::metadata(&self.log(false).path).await {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(false),
            file => file?,
        };
        let since = SystemTime::UNIX_EPOCH + Duration::from_millis(since_ms);
        Ok(file.is_file() && file.len() > 0 && file.modified()? >= since)
    }

    /// All of it, since a line does not say when it was written.
    async fn history(&self, _: u64) -> anyhow::Result<Option<History>> {
        let mut files = Vec::new();
        for log in &self.logs {
            let next = async |mut lines: Lines| Ok(lines.next().await?.map(|line| (line, lines)));
            files.push(stream::try_unfold(Lines::open(log.clone()).await?, next));
        }
        let messages = stream::iter(files).flatten().boxed();
        Ok(Some(History { messages, complete_since_ms: 0, settle_time: Duration::ZERO }))
    }

    fn inline_limit_bytes(&self) -> usize {
        self.max_message_bytes
    }

    fn place(&self, message: &Message<'_>) -> Result<Position, PublishError> {
        Ok(self.log(message.destination.quarantine).end())
    }

    async fn publish(
        &self,
        message: &Message<'_>,
        _: &Position,
    ) -> Result<Confirmed, PublishError> {
        if message.payload().len() > self.max_message_bytes {
            return Err(PublishError::TooLarge);
        }
        let position =
            self.log(message.destination.quarantine).append(line::encode(message)).await?;
        Ok(Confirmed { position, duplicate: false })
    }

    async fn search(&self, from: &Position, keys: &KeySet) -> anyhow::Result<Search> {
        let Some(log) = self.logs.iter().find(|log| log.name == from.log) else {
            return Ok(Search::default());
        };
        // What a dead process wrote must be synced before it counts as found.
        let end = log.append(Vec::new()).await?;
        if end.partition != from.partition || end.offset < from.offset {
            return Ok(Search::default());
        }
        let (path, from, keys) = (log.path.clone(), from.clone(), keys.clone());
        let found = spawn_blocking(move || read::find(&path, &from, end.offset, &keys)).await??;
        Ok(Search { found, miss: Miss::ConclusiveAfter(Duration::ZERO) })
    }

    async fn quarantine(
        &self,
        _: &Destinations,
        _: Option<&str>,
    ) -> anyhow::Result<Box<dyn Quarantine>> {
        Ok(Box::new(Lines::open(self.log(true).clone()).await?))
    }

    fn creation_script(&self, _: &Destinations) -> String {
        "# The file sink needs nothing but a writable `data_dir`.\n".into()
    }

    async fn follow(&self, _: &Destinations, from_start: bool) -> anyhow::Result<Feed> {
        let feeds = self.logs.iter().map(|log| read::follow(log.path.clone(), from_start));
        Ok(Box::pin(futures_util::stream::select_all(feeds)))
    }
}
