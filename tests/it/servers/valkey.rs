//! Valkey as one server, behind sentinels, or as a cluster.

use std::fs;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::server::{PROBE_LIMIT, Server, temp_dir};
use super::{Certificates, PASSWORD, USER, free_port, tool};

/// The name under which the sentinels know the primary.
pub const SENTINEL_MASTER: &str = "hookbus";

const DURABLE: &str = "appendonly yes\nmaxmemory-policy noeviction\nrepl-diskless-sync-delay 0\n";
const SLOTS: usize = 16_384;

pub struct Valkey {
    /// The first is the primary that faults are given to.
    nodes: Vec<Node>,
    url: String,
    clustered: bool,
}

struct Node {
    server: Server,
    port: u16,
    dir: TempDir,
}

impl Valkey {
    pub fn start() -> Valkey {
        Valkey::with_args(&[])
    }

    /// `args` override the configuration, as in `["--maxmemory", "1mb"]`.
    pub fn with_args(args: &[&str]) -> Valkey {
        let node = Node::plain(DURABLE, args);
        Valkey { url: urls(std::slice::from_ref(&node)), nodes: vec![node], clustered: false }
    }

    /// Demands TLS and a login as [`USER`], but no client certificate.
    pub fn secured(certificates: &Certificates) -> Valkey {
        let (dir, port) = (temp_dir("valkey"), free_port());
        certificates.install(dir.path());
        let config = format!(
            "{DURABLE}port 0
            tls-port {port}
            tls-cert-file server.pem
            tls-key-file server.key
            tls-auth-clients no
            user default off
            user {USER} on >{PASSWORD} ~* &* +@all"
        );
        Valkey {
            nodes: vec![Node::start(dir, port, &config, &[])],
            url: format!("rediss://localhost:{port}"),
            clustered: false,
        }
    }

    /// A primary, a replica and three sentinels, which `url()` lists.
    pub fn sentinel() -> Valkey {
        let primary = Node::plain(DURABLE, &[]);
        let port = primary.port;
        let mut replica = Node::plain(&format!("{DURABLE}replicaof 127.0.0.1 {port}"), &[]);
        // Sentinels look for replicas as they start, and then only every ten seconds.
        replica.wait_for("INFO replication", "master_link_status:up");

        let config = format!(
            "sentinel monitor {SENTINEL_MASTER} 127.0.0.1 {port} 2
            sentinel down-after-milliseconds {SENTINEL_MASTER} 1000
            sentinel failover-timeout {SENTINEL_MASTER} 3000"
        );
        let mut sentinels = [(); 3].map(|()| Node::plain(&config, &["--sentinel"]));
        for sentinel in &mut sentinels {
            sentinel.wait_for("INFO sentinel", "slaves=1,sentinels=3");
        }
        Valkey {
            url: urls(&sentinels),
            nodes: [primary, replica].into_iter().chain(sentinels).collect(),
            clustered: false,
        }
    }

    /// Three primaries that share the slots, without replicas.
    pub fn cluster() -> Valkey {
        let bus_ports = [(); 3].map(|()| free_port());
        let mut nodes = bus_ports.map(|bus_port| {
            Node::plain(&format!("{DURABLE}cluster-enabled yes\ncluster-port {bus_port}"), &[])
        });
        for (index, node) in nodes.iter().enumerate() {
            let (first, last) = (SLOTS * index / 3, SLOTS * (index + 1) / 3 - 1);
            node.order(&format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
            // Introducing every pair is quicker than waiting for gossip.
            for (peer, bus_port) in nodes[..index].iter().zip(bus_ports) {
                node.order(&format!("CLUSTER MEET 127.0.0.1 {} {bus_port}", peer.port));
            }
        }
        for node in &mut nodes {
            node.wait_for("CLUSTER INFO", "cluster_state:ok");
        }
        Valkey { url: urls(&nodes), nodes: nodes.into(), clustered: true }
    }

    /// What a client is given, without credentials. Several addresses are separated by commas.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// Where the first primary keeps its data.
    pub fn folder(&self) -> &Path {
        self.nodes[0].dir.path()
    }

    /// The raw reply of the first primary.
    pub fn ask(&self, command: &str) -> String {
        ask(&self.nodes[0].socket(), command).unwrap()
    }

    /// Has a sentinel promote the replica, while the primary goes on taking writes.
    pub fn fail_over(&mut self) {
        let command = format!("SENTINEL FAILOVER {SENTINEL_MASTER}");
        self.nodes.last_mut().unwrap().wait_for(&command, "+OK");
    }

    /// Sends SIGKILL to the first primary.
    pub fn kill(&mut self) {
        self.nodes[0].server.kill();
    }

    /// Starts the first primary again on its port and data, and returns when it serves.
    pub fn restart(&mut self) {
        self.nodes[0].server.respawn();
        self.nodes[0].wait_for("PING", "+PONG");
        if self.clustered {
            for node in &mut self.nodes {
                node.wait_for("CLUSTER INFO", "cluster_state:ok");
            }
        }
    }
}

impl Node {
    fn plain(config: &str, args: &[&str]) -> Node {
        let port = free_port();
        Node::start(temp_dir("valkey"), port, &format!("port {port}\n{config}"), args)
    }

    fn start(dir: TempDir, port: u16, config: &str, args: &[&str]) -> Node {
        // The fixture uses the socket file, which needs no TLS.
        let config = format!("bind 127.0.0.1\nunixsocket valkey.sock\n{config}\n");
        let file = dir.path().join("valkey.conf");
        fs::write(&file, config).unwrap();
        let mut command = Command::new(tool("valkey-server"));
        command.arg(file).args(args);
        let server = Server::spawn(command, dir.path());
        let mut node = Node { server, port, dir };
        node.wait_for("PING", "+PONG");
        node
    }

    fn order(&self, command: &str) {
        let reply = ask(&self.socket(), command);
        let accepted = reply.as_ref().is_some_and(|reply| reply.starts_with("+OK"));
        assert!(accepted, "{command}: {reply:?}");
    }

    fn wait_for(&mut self, command: &str, expected: &str) {
        let socket = self.socket();
        let answers = || ask(&socket, command).is_some_and(|reply| reply.contains(expected));
        let what = format!("Valkey answers {command} with {expected}");
        self.server.wait_until(&what, answers);
    }

    fn socket(&self) -> PathBuf {
        self.dir.path().join("valkey.sock")
    }
}

/// The raw reply to `command`.
fn ask(socket: &Path, command: &str) -> Option<String> {
    let mut stream = UnixStream::connect(socket).ok()?;
    stream.set_read_timeout(Some(PROBE_LIMIT)).ok()?;
    // An open server refuses the login and carries on, so one request fits both kinds.
    let request = format!("AUTH {USER} {PASSWORD}\r\n{command}\r\n");
    stream.write_all(request.as_bytes()).ok()?;
    stream.shutdown(Shutdown::Write).ok()?;
    let mut replies = String::new();
    stream.read_to_string(&mut replies).ok()?;
    let (_login, reply) = replies.split_once("\r\n")?;
    Some(reply.to_owned())
}

fn urls(nodes: &[Node]) -> String {
    let url = |node: &Node| format!("redis://127.0.0.1:{}", node.port);
    nodes.iter().map(url).collect::<Vec<_>>().join(",")
}
