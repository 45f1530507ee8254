//! PostgreSQL, alone or with a standby, and PgBouncer in front of it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::process::{output, run};
use super::server::{Server, send, temp_dir};
use super::{Certificates, PASSWORD, USER, free_port, tool};

/// Neither program runs as root, so root runs them as this user.
const NOBODY: u32 = 65_534;

const SETTINGS: &str = "
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
dynamic_shared_memory_type = mmap
";

/// The administrator needs no password. [`USER`] owns a database of the same name.
const LOGINS: &str = "
host all,replication postgres 127.0.0.1/32 trust
host all all 127.0.0.1/32 scram-sha-256
";

pub struct Postgres {
    server: Server,
    pub port: u16,
    dir: TempDir,
}

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn give_away(path: &Path) {
    if is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

fn program(name: &str) -> Command {
    let mut command = Command::new(if is_root() { "setpriv" } else { "env" });
    if is_root() {
        command.args([
            &format!("--reuid={NOBODY}"),
            &format!("--regid={NOBODY}"),
            "--clear-groups",
        ]);
    }
    command.arg(tool("postgres").join(name)).current_dir("/");
    command
}

fn psql(port: u16, database: &str, sql: &str) -> Result<String, String> {
    let mut command = program("psql");
    command.arg(format!("postgres://postgres@127.0.0.1:{port}/{database}"));
    command.args(["-XAtq", "--set", "ON_ERROR_STOP=1"]);
    run(command, sql.as_bytes()).map(|text| String::from_utf8(text).unwrap().trim().into())
}

impl Postgres {
    pub fn start() -> Self {
        Self::with_settings("")
    }

    pub fn with_settings(settings: &str) -> Self {
        Self::create(|_| format!("{SETTINGS}{settings}\n"), LOGINS)
    }

    /// Demands TLS of [`USER`].
    pub fn secured(certificates: &Certificates) -> Self {
        let install = |dir: &Path| {
            certificates.install(dir);
            fs::set_permissions(dir.join("server.key"), Permissions::from_mode(0o600)).unwrap();
            give_away(&dir.join("server.key"));
            format!(
                "{SETTINGS}ssl = on\nssl_cert_file = '../server.pem'\nssl_key_file = '../server.key'\n"
            )
        };
        Self::create(install, &LOGINS.replace("host all all", "hostssl all all"))
    }

    fn create(settings: impl FnOnce(&Path) -> String, logins: &str) -> Self {
        let dir = temp_dir("postgres");
        give_away(dir.path());
        let (data, mut initdb) = (dir.path().join("data"), program("initdb"));
        initdb.args(["--no-sync", "--no-locale", "-E", "UTF8", "-U", "postgres"]).arg(&data);
        output(initdb, b"");
        fs::write(data.join("postgresql.conf"), settings(dir.path())).unwrap();
        fs::write(data.join("pg_hba.conf"), logins).unwrap();
        let postgres = Self::serve(dir);
        let sql = format!(
            "CREATE USER {USER} PASSWORD '{PASSWORD}'; CREATE DATABASE {USER} OWNER {USER}"
        );
        psql(postgres.port, "postgres", &sql).unwrap();
        postgres
    }

    fn serve(dir: TempDir) -> Self {
        let (port, mut command) = (free_port(), program("postgres"));
        command.args(["-D", "data", "-p", &port.to_string()]);
        let mut postgres = Self { server: Server::spawn(command, dir.path()), port, dir };
        postgres.await_answer();
        postgres
    }

    fn await_answer(&mut self) {
        let port = self.port;
        self.server.wait_until("PostgreSQL answers", || psql(port, "postgres", "SELECT 1").is_ok());
    }

    /// From then on, a commit waits for that standby.
    pub fn add_standby(&mut self) -> Self {
        let dir = temp_dir("postgres");
        give_away(dir.path());
        let mut backup = program("pg_basebackup");
        backup.args(["-h", "127.0.0.1", "-U", "postgres", "-p", &self.port.to_string()]);
        backup
            .args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "-D"])
            .arg(dir.path().join("data"));
        output(backup, b"");
        let (standby, port) = (Self::serve(dir), self.port);
        self.ask("ALTER SYSTEM SET synchronous_standby_names = '*'; SELECT pg_reload_conf()");
        let state = || psql(port, "postgres", "SELECT sync_state FROM pg_stat_replication");
        self.server.wait_until("the standby is synchronous", || state().as_deref() == Ok("sync"));
        standby
    }

    pub fn promote(&self) {
        assert_eq!(self.ask("SELECT pg_promote()"), "t");
    }

    /// Without the password.
    pub fn url(&self) -> String {
        format!("postgres://{USER}@127.0.0.1:{}/{USER}", self.port)
    }

    /// As the administrator, in [`USER`]'s database.
    pub fn ask(&self, sql: &str) -> String {
        psql(self.port, USER, sql).unwrap_or_else(|failure| panic!("{failure}"))
    }

    /// The server's first process, and then those that it has started.
    pub fn pids(&self) -> Vec<u32> {
        let parent = self.server.pid();
        let child = |entry: fs::DirEntry| {
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            let is_child = stat.rsplit_once(") ")?.1.split(' ').nth(1)? == parent.to_string();
            entry.file_name().to_str()?.parse().ok().filter(|_| is_child)
        };
        let children = fs::read_dir("/proc").unwrap().flatten().filter_map(child);
        [parent].into_iter().chain(children).collect()
    }

    /// Sends SIGKILL to each of its processes.
    pub fn kill(&mut self) {
        if !self.server.is_up() {
            return;
        }
        // While it is stopped it starts no child and reaps none, so their IDs stay theirs.
        self.server.signal("STOP");
        for pid in &self.pids()[1..] {
            let pid = rustix::process::Pid::from_raw(*pid as i32).unwrap();
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
        }
        self.server.kill();
    }

    pub fn restart(&mut self) {
        self.kill();
        // It names processes that may linger unreaped, which would keep the server from starting.
        let _ = fs::remove_file(self.dir.path().join("data/postmaster.pid"));
        self.server.respawn();
        self.await_answer();
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}

/// In transaction mode, with fewer connections to the server than hookbus opens to it.
pub struct PgBouncer {
    _server: Server,
    port: u16,
    _dir: TempDir,
}

impl PgBouncer {
    pub fn before(postgres: &Postgres) -> Self {
        let (dir, port) = (temp_dir("pgbouncer"), free_port());
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 3\n",
            postgres.port
        );
        fs::write(dir.path().join("pgbouncer.ini"), config).unwrap();
        fs::write(dir.path().join("users"), format!("\"{USER}\" \"{PASSWORD}\"\n")).unwrap();
        give_away(dir.path());
        let mut command = Command::new(tool("pgbouncer"));
        command.args(is_root().then_some("--user=nobody")).arg("pgbouncer.ini");
        let mut server = Server::spawn(command, dir.path());
        server.wait_until("PgBouncer listens", || send(port, b"").is_ok());
        Self { _server: server, port, _dir: dir }
    }

    pub fn url(&self) -> String {
        format!("postgres://{USER}@127.0.0.1:{}/{USER}", self.port)
    }
}
