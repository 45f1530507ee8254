//! A message broker of any kind, as one node or three, and the faults that a test can give it.

use std::process::Command;

use super::layout::{Access, Layout, Node};
use super::nkey::NKEY;
use super::process::{output, run};
use super::server::{Server, patiently};
use super::tools::client;
use super::{Certificates, LIMITED_USER, Proxy, StoredMessage, kafka, nats, rabbitmq};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokerKind {
    Nats,
    Kafka,
    RabbitMq,
}

impl BrokerKind {
    pub fn name(self) -> &'static str {
        match self {
            BrokerKind::Nats => "nats",
            BrokerKind::Kafka => "kafka",
            BrokerKind::RabbitMq => "rabbitmq",
        }
    }
}

pub struct Broker {
    kind: BrokerKind,
    // Fields drop in this order: the nodes end before their port mapper and their folders go.
    servers: Vec<Server>,
    _epmd: Option<Server>,
    layout: Layout,
}

impl Broker {
    pub fn start(kind: BrokerKind) -> Broker {
        Broker::launch(kind, 1, Access::Open)
    }

    pub fn cluster(kind: BrokerKind) -> Broker {
        Broker::launch(kind, 3, Access::Open)
    }

    /// One node, with `url()` going through a [`Proxy`].
    pub fn proxied(kind: BrokerKind) -> Broker {
        Broker::launch(kind, 1, Access::Proxied)
    }

    /// One node that demands TLS and a login, as `USER` or [`LIMITED_USER`]. Kafka takes SASL PLAIN
    /// and SCRAM-SHA-512.
    pub fn secured(kind: BrokerKind, certificates: &Certificates) -> Broker {
        let broker = Broker::launch(kind, 1, Access::Secured(certificates));
        if kind == BrokerKind::Kafka {
            broker.admin(&["allow-describe", LIMITED_USER]);
        }
        broker
    }

    /// The seed of a user with all rights on every secured NATS server.
    pub fn nkey_seed() -> String {
        NKEY.seed.clone()
    }

    fn launch(kind: BrokerKind, nodes: usize, access: Access) -> Broker {
        let layout = Layout::new(kind.name(), nodes, access);
        let epmd = (kind == BrokerKind::RabbitMq).then(|| rabbitmq::start_epmd(&layout));
        let command = match kind {
            BrokerKind::Nats => nats::command,
            BrokerKind::Kafka => kafka::command,
            BrokerKind::RabbitMq => rabbitmq::command,
        };
        let spawn = |node: &Node| Server::spawn(command(&layout, node), &node.dir);
        let mut broker =
            Broker { kind, servers: layout.nodes.iter().map(spawn).collect(), _epmd: epmd, layout };
        broker.wait_until_serving();
        if kind == BrokerKind::Nats && broker.layout.is_cluster() {
            // A healthy cluster still refuses three replicas until its leader has heard from all.
            let create = ["create", "PROBE", r#"{"num_replicas":3}"#];
            patiently(|| run(broker.script(&create), b""));
            broker.admin(&["delete", "PROBE"]);
        }
        broker
    }

    fn wait_until_serving(&mut self) {
        let (kind, layout) = (self.kind, &self.layout);
        let nodes_up = self.nodes_up().count();
        for (server, node) in self.servers.iter_mut().zip(&layout.nodes) {
            if !server.is_up() {
                continue;
            }
            let what = format!("{} node {} serves", kind.name(), node.index);
            server.wait_until(&what, || match kind {
                BrokerKind::Nats => nats::serves(node),
                BrokerKind::Kafka => kafka::serves(node, nodes_up),
                BrokerKind::RabbitMq => rabbitmq::serves(layout, node, nodes_up),
            });
        }
    }

    pub fn kind(&self) -> BrokerKind {
        self.kind
    }

    pub fn nodes(&self) -> usize {
        self.servers.len()
    }

    /// What a client is given: an address per node, separated by commas, without credentials.
    pub fn url(&self) -> String {
        self.layout.list(|node| self.url_of(node.public_port()))
    }

    /// The listener of a secured Kafka that asks for the client certificate instead of a login.
    pub fn mtls_url(&self) -> String {
        let has_listener = self.kind == BrokerKind::Kafka && self.layout.secured;
        assert!(has_listener, "only a secured Kafka has this listener");
        self.layout.list(|node| self.url_of(node.mtls_port))
    }

    fn url_of(&self, port: u16) -> String {
        match self.kind {
            BrokerKind::Nats => nats::url(&self.layout, port),
            BrokerKind::Kafka => kafka::url(&self.layout, port),
            BrokerKind::RabbitMq => rabbitmq::url(&self.layout, port),
        }
    }

    /// Where a node keeps its data.
    pub fn data_folder(&self, node: usize) -> std::path::PathBuf {
        self.layout.nodes[node].dir.join("data")
    }

    /// RabbitMQ: sets a policy on every queue.
    pub fn limit_deliveries(&self, limit: u32) {
        rabbitmq::limit_deliveries(&self.layout, &self.layout.nodes[0], limit);
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self, node: usize) {
        if self.kind == BrokerKind::RabbitMq && self.servers[node].is_up() {
            rabbitmq::save_queue_list(&self.layout, &self.layout.nodes[node]);
        }
        self.servers[node].kill();
    }

    /// Starts a node again on its ports and data, and returns when it serves. No node serves while
    /// most are down, so then the wait falls to the restart that brings back the majority.
    pub fn restart(&mut self, node: usize) {
        self.kill(node);
        self.servers[node].respawn();
        if self.nodes_up().count() > self.nodes() / 2 {
            self.wait_until_serving();
        }
    }

    pub fn signal(&self, node: usize, name: &str) {
        self.servers[node].signal(name);
    }

    /// See [`Proxy::cut_replies`].
    pub fn cut_replies(&self, on: bool) {
        self.proxies().for_each(|proxy| proxy.cut_replies(on));
    }

    pub fn drop_connections(&self) {
        self.proxies().for_each(Proxy::drop_connections);
    }

    fn proxies(&self) -> impl Iterator<Item = &Proxy> {
        let nodes = self.layout.nodes.iter();
        nodes.map(|node| node.proxy.as_ref().expect("the broker is not proxied"))
    }

    /// The node that leads a stream, partition 0 of a topic, or a quorum queue. If the leader was
    /// killed or frozen, this waits for its successor.
    pub fn leader_of(&self, name: &str) -> usize {
        patiently(|| {
            let leader = if self.kind == BrokerKind::RabbitMq {
                let node = self.nodes_up().next().expect("every node is down");
                rabbitmq::leader(&self.layout, node, name)?
            } else {
                let answer = run(self.script(&["leader", name]), b"")?;
                serde_json::from_slice(&answer).unwrap()
            };
            if !self.servers[leader].is_up() {
                return Err(format!("{name} is still led by node {leader}, which is down"));
            }
            Ok(leader)
        })
    }

    /// Everything in a stream, topic or queue; nothing if it is missing. This empties a queue.
    pub fn read_all(&self, name: &str) -> Vec<StoredMessage> {
        self.read(&["read", name])
    }

    /// Like `read_all`, with empty bodies.
    pub fn read_headers(&self, name: &str) -> Vec<StoredMessage> {
        self.read(&["read", name, "--no-bodies"])
    }

    fn read(&self, args: &[&str]) -> Vec<StoredMessage> {
        let lines = match self.kind {
            // A second try would hide the messages that the first one consumed.
            BrokerKind::RabbitMq => self.admin(args),
            BrokerKind::Nats | BrokerKind::Kafka => patiently(|| run(self.script(args), b"")),
        };
        let messages = serde_json::Deserializer::from_slice(&lines).into_iter();
        messages.map(Result::unwrap).collect()
    }

    /// Runs a command of `tests/clients/broker.py` with all rights, and gives its stdout.
    pub fn admin(&self, args: &[&str]) -> Vec<u8> {
        output(self.script(args), b"")
    }

    fn script(&self, args: &[&str]) -> Command {
        let url = |node| match self.kind {
            BrokerKind::Nats => nats::admin_url(&self.layout, node),
            BrokerKind::Kafka => kafka::admin_url(node),
            BrokerKind::RabbitMq => rabbitmq::admin_url(&self.layout, node),
        };
        let urls: Vec<String> = self.nodes_up().map(url).collect();
        assert!(!urls.is_empty(), "every node is down");
        let mut command = client("python", "broker.py");
        command.arg(self.kind.name()).arg(urls.join(",")).args(args);
        if self.layout.secured {
            command.env("SSL_CERT_FILE", self.layout.nodes[0].dir.join("ca.pem"));
        }
        command
    }

    fn nodes_up(&self) -> impl Iterator<Item = &Node> {
        let nodes = self.layout.nodes.iter();
        nodes.filter(|node| self.servers[node.index].is_up())
    }
}
