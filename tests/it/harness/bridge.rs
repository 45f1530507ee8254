//! The hookbus binary, in a folder of its own.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use toml::Table;

use super::{
    Connection, Request, Response, SECRET, SOURCES, STANDARD_SECRET, block_on, eventually,
};
use crate::servers::{PASSWORD, Process, free_port};

pub const PUBLIC_URL: &str = "https://hooks.example.com";

pub struct Bridge {
    pub process: Option<Process>,
    pub port: u16,
    pub admin_port: u16,
    pub environment: Vec<(&'static str, String)>,
    pub program: PathBuf,
    config: Table,
    folder: TempDir,
}

pub struct Output {
    pub succeeded: bool,
    pub stdout: String,
    /// Standard output, then standard error.
    pub text: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        Self {
            succeeded: output.status.success(),
            text: format!("{stdout}{}", String::from_utf8_lossy(&output.stderr)),
            stdout,
        }
    }

    #[track_caller]
    pub fn expect(self, succeeded: bool, phrases: &[&str]) -> Self {
        assert_eq!(self.succeeded, succeeded, "{}", self.text);
        for phrase in phrases {
            assert!(self.text.contains(phrase), "no {phrase:?} in:\n{}", self.text);
        }
        self
    }
}

fn merge(into: &mut Table, more: Table) {
    for (key, value) in more {
        match (into.get_mut(&key), value) {
            (Some(toml::Value::Table(into)), toml::Value::Table(more)) => merge(into, more),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}

impl Bridge {
    /// Not started yet. It has a source for each sender, with `config` merged over that.
    pub fn new(config: &str) -> Self {
        let (port, admin_port) = (free_port(), free_port());
        let mut base = format!(
            "listen = '127.0.0.1:{port}'\nadmin_listen = '127.0.0.1:{admin_port}'\npublic_url = '{PUBLIC_URL}'\nshutdown.grace = '0s'\n"
        );
        for (source, sender) in SOURCES {
            let variable = if source == "users" { "STANDARD_SECRET" } else { "SECRET" };
            base += &format!(
                "sources.{source} = {{ sender = '{sender}', secrets = [{{ env = '{variable}' }}] }}\n"
            );
        }
        let mut bridge = Self {
            process: None,
            port,
            admin_port,
            environment: Vec::new(),
            program: env!("CARGO_BIN_EXE_hookbus").into(),
            config: base.parse().unwrap(),
            folder: TempDir::new().unwrap(),
        };
        bridge.configure(config);
        bridge
    }

    pub fn start(config: &str) -> Self {
        Self::new(config).started()
    }

    pub fn started(mut self) -> Self {
        self.restart();
        self
    }

    /// Keeps only these sources, which saves a broker the making of topics.
    pub fn only(mut self, sources: &[&str]) -> Self {
        self.config["sources"].as_table_mut().unwrap().retain(|name, _| sources.contains(&name));
        self.configure("");
        self
    }

    pub fn configure(&mut self, more: &str) {
        merge(&mut self.config, more.parse().unwrap());
        self.write("hookbus.toml", self.config.to_string());
    }

    /// Has a running bridge read its files again, and waits until it has.
    pub fn reload(&self) {
        let before = self.metric("reloads_total");
        self.signal("HUP");
        eventually("the reload takes effect", 60, || {
            (self.metric("reloads_total") > before).then_some(())
        });
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.path(self.config.get("data_dir").and_then(toml::Value::as_str).unwrap_or("data"))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).current_dir(self.folder.path()).env_remove("HOOKBUS_CONFIG");
        command.envs([
            ("SECRET", SECRET),
            ("STANDARD_SECRET", STANDARD_SECRET),
            ("PASSWORD", PASSWORD),
        ]);
        command.envs(self.environment.clone());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        Output::of(&mut self.command(arguments))
    }

    /// Kills it first if it runs. `crash_at` is a step and the pass on which to die there.
    pub fn spawn(&mut self, crash_at: Option<&str>) {
        self.kill();
        let mut command = self.command(&["serve"]);
        command.envs(crash_at.map(|plan| ("HOOKBUS_CRASH_AT", plan)));
        self.process = Some(Process::spawn(command, &self.path("log")));
    }

    pub fn restart(&mut self) {
        self.spawn(None);
        self.await_ready();
    }

    pub fn await_ready(&mut self) {
        eventually("hookbus is ready", 60, || {
            assert!(!self.has_exited(), "hookbus has exited");
            self.admin("/readyz").filter(|response| response.status == 200)
        });
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    /// As a pod without a volume ends.
    pub fn kill_and_delete_data(&mut self) {
        self.kill();
        std::fs::remove_dir_all(self.data_dir()).unwrap();
    }

    pub fn signal(&self, name: &str) {
        self.process.as_ref().unwrap().signal(name);
    }

    pub fn has_exited(&mut self) -> bool {
        self.process.as_mut().unwrap().exit_status().is_some()
    }

    /// Sends SIGTERM and expects a clean exit.
    pub fn stop(&mut self) {
        self.signal("TERM");
        let status = self.await_exit();
        assert!(status.success(), "{status}");
    }

    pub fn await_exit(&mut self) -> std::process::ExitStatus {
        eventually("hookbus exits", 60, || self.process.as_mut().unwrap().exit_status())
    }

    pub fn post(&self, request: &Request) -> Response {
        block_on(Connection::once(self.port, request)).unwrap()
    }

    #[track_caller]
    pub fn expect(&self, request: &Request, status: u16, outcome: &str) -> Response {
        let response = self.post(request);
        assert_eq!(
            response.outcome(),
            (status, outcome),
            "for {}",
            String::from_utf8_lossy(&request.head())
        );
        response
    }

    /// Retries as a patient sender does.
    pub fn deliver(&self, request: &Request) -> Response {
        eventually("a delivery is answered 200", 90, || {
            Some(self.post(request)).filter(|response| response.status == 200)
        })
    }

    pub fn admin(&self, path: &str) -> Option<Response> {
        block_on(Connection::once(self.admin_port, &Request::get(path))).ok()
    }

    /// `series` is a name without `hookbus_`, with its labels.
    pub fn metric(&self, series: &str) -> f64 {
        let (metrics, start) = (self.admin("/metrics").unwrap().body, format!("hookbus_{series} "));
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(&start))
            .unwrap_or_else(|| panic!("no {series} in {metrics}"))
            .parse()
            .unwrap()
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str, value: f64) {
        eventually(&format!("{series} is {value}"), 180, || {
            (self.metric(series) == value).then_some(())
        });
    }

    /// Until the broker and the ledger are there, and nothing waits for them.
    #[track_caller]
    pub fn await_quiet(&self) {
        for (series, value) in
            [("broker_up", 1.0), ("ledger_up", 1.0), ("spool_bytes", 0.0), ("claims_in_doubt", 0.0)]
        {
            self.await_metric(series, value);
        }
        // The previous release has no such metrics.
        if self.admin("/metrics").unwrap().body.contains("hookbus_ledger_notes") {
            self.await_metric("ledger_notes", 0.0);
            self.await_metric("shared_spool_deliveries", 0.0);
        }
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// The first log line that holds `phrase`.
    #[track_caller]
    pub fn await_log(&self, phrase: &str) -> Value {
        let line = eventually(&format!("the log says {phrase:?}"), 60, || {
            self.log().lines().find(|line| line.contains(phrase)).map(String::from)
        });
        serde_json::from_str(&line).unwrap()
    }

    /// The most memory that the process has held, in MiB.
    pub fn peak_memory(&self) -> u64 {
        let status = std::fs::read_to_string(format!(
            "/proc/{}/status",
            self.process.as_ref().unwrap().pid()
        ))
        .unwrap();
        let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        kibibytes.trim().trim_end_matches(" kB").parse::<u64>().unwrap() / 1024
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let is_routine = |line: &&str| {
                line.contains(r#""message":"delivery""#) || line.contains("left the spool")
            };
            for (title, routine, most) in [("deliveries", true, 8), ("other lines", false, 30)] {
                let lines: Vec<_> =
                    log.lines().filter(|line| is_routine(line) == routine).collect();
                eprintln!(
                    "the last {title} of hookbus on port {}:\n{}",
                    self.port,
                    lines[lines.len().saturating_sub(most)..].join("\n")
                );
            }
        }
    }
}
