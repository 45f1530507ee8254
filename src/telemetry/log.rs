//! One line an event, as JSON or as text, written by a thread of its own so that a slow reader
//! never holds up an answer.

use std::cell::RefCell;
use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use tracing::field::{Field, Visit};
use tracing::{Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use crate::event::text::printable;

/// Lines are dropped, and counted, once this much waits for the reader.
const MAX_BACKLOG_BYTES: usize = 8 << 20;

/// Under load one write carries many lines.
const GATHER: Duration = Duration::from_millis(10);

/// Logs a line at the level that a delivery's outcome deserves.
macro_rules! of_outcome {
    ($outcome:expr, $($line:tt)*) => {{
        use $crate::outcome::Outcome::{Quarantined, Rejected, Spooled, Unavailable};
        match $outcome {
            Unavailable => tracing::error!($($line)*),
            Quarantined | Spooled | Rejected => tracing::warn!($($line)*),
            _ => tracing::info!($($line)*),
        }
    }};
}
pub(crate) use of_outcome;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Text,
}

#[derive(Default)]
struct Backlog {
    lines: Vec<u8>,
    dropped: u64,
}

struct Shared {
    backlog: Mutex<Backlog>,
    filled: Condvar,
    output: Mutex<Box<dyn Write + Send>>,
}

impl Shared {
    fn write_out(&self, output: &mut dyn Write) {
        let Backlog { lines, dropped } = std::mem::take(&mut *self.backlog.lock());
        // There is nowhere to report a log that cannot be written.
        let _ = output.write_all(&lines).and_then(|()| output.flush());
        if dropped > 0 {
            tracing::warn!(dropped, "log lines were dropped because their reader is too slow");
        }
    }
}

/// Writes what is left when it is dropped.
pub struct Logger(Arc<Shared>);

impl Logger {
    pub fn flush(&self) {
        if let Some(mut output) = self.0.output.try_lock_for(Duration::from_secs(1)) {
            self.0.write_out(&mut *output);
        }
    }
}

impl Drop for Logger {
    fn drop(&mut self) {
        self.flush();
    }
}

pub fn start(format: Format, level: Level, output: impl Write + Send + 'static) -> Logger {
    let shared = Arc::new(Shared {
        backlog: Mutex::default(),
        filled: Condvar::new(),
        output: Mutex::new(Box::new(output)),
    });
    let writer = shared.clone();
    std::thread::spawn(move || {
        loop {
            writer
                .filled
                .wait_while(&mut writer.backlog.lock(), |backlog| backlog.lines.is_empty());
            std::thread::sleep(GATHER);
            writer.write_out(&mut *writer.output.lock());
        }
    });
    let lines = Lines { format, level, shared: shared.clone() };
    // Only the first logger of a process takes effect.
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines));
    Logger(shared)
}

struct Lines {
    format: Format,
    level: Level,
    shared: Arc<Shared>,
}

impl<S: Subscriber> Layer<S> for Lines {
    // Libraries are left out: their lines may quote a message or a URL with its password.
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        *metadata.level() <= self.level && metadata.target().starts_with("hookbus")
    }

    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        thread_local!(static LINE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        LINE.with_borrow_mut(|line| {
            line.clear();
            write_line(line, self.format, event);
            let mut backlog = self.shared.backlog.lock();
            if backlog.lines.len() > MAX_BACKLOG_BYTES {
                backlog.dropped += 1;
            } else {
                backlog.lines.extend_from_slice(line);
                self.shared.filled.notify_one();
            }
        });
    }
}

fn write_line(line: &mut Vec<u8>, format: Format, event: &tracing::Event<'_>) {
    let (now, level) = (Timestamp::now(), event.metadata().level().as_str());
    let _ = match format {
        Format::Json => write!(line, r#"{{"time":"{now:.3}","level":"{level}""#),
        Format::Text => write!(line, "{} {level:5}", now.strftime("%T")),
    };
    event.record(&mut Fields { line, format });
    line.extend_from_slice(if format == Format::Json { b"}\n" } else { b"\n" });
}

struct Fields<'a> {
    line: &'a mut Vec<u8>,
    format: Format,
}

impl Fields<'_> {
    fn json(&mut self, field: &Field, value: impl serde::Serialize) {
        let parts = match self.format {
            Format::Json => [",\"", field.name(), "\":"],
            Format::Text => [" ", field.name(), "="],
        };
        for part in parts {
            self.line.extend_from_slice(part.as_bytes());
        }
        let _ = serde_json::to_writer(&mut *self.line, &value);
    }
}

impl Visit for Fields<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        if self.format == Format::Json {
            return self.json(field, value);
        }
        let value = printable(value, usize::MAX);
        if field.name() == "message" {
            let _ = write!(self.line, " {value}");
        } else if value.contains([' ', '"', '=']) {
            self.json(field, value);
        } else {
            let _ = write!(self.line, " {}={value}", field.name());
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.json(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.json(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.json(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.json(field, value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
