//! How a RabbitMQ node is configured and known to serve.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use super::layout::{Layout, Node};
use super::process::run;
use super::server::{Server, send};
use super::tools::path_with;
use super::{LIMITED_USER, PASSWORD, USER, tool};

// Through the environment, these also reach the short-lived Erlang nodes that RabbitMQ starts.
const ERLANG_FLAGS: &str = "-start_epmd false \
    -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none";

/// Sets up what the nodes need to find each other, above all a port mapper of their own. Left to
/// itself, Erlang starts a shared one that listens on every address and never exits.
pub(super) fn start_epmd(layout: &Layout) -> Server {
    // Erlang's usual resolver is a pair of extra processes for every node.
    let resolver = "{lookup, [file]}.\n{host, {127,0,0,1}, [\"localhost\"]}.\n";
    fs::write(layout.dir().join("inetrc"), resolver).unwrap();
    // Written here, or the nodes would race to make up their own.
    let cookie = layout.dir().join(".erlang.cookie");
    fs::write(&cookie, PASSWORD).unwrap();
    fs::set_permissions(&cookie, Permissions::from_mode(0o400)).unwrap();
    let mut epmd = Server::spawn(erlang(layout, "epmd"), layout.dir());
    epmd.wait_until("epmd listens", || send(layout.epmd_port, b"").is_ok());
    epmd
}

pub(super) fn command(layout: &Layout, node: &Node) -> Command {
    let config = node.write("rabbitmq.conf", &config(layout, node));
    let mut command = erlang(layout, tool("rabbitmq-server"));
    command
        // Makes the start script exec the Erlang VM, so that signals reach the broker itself.
        .env("RUNNING_UNDER_SYSTEMD", "true")
        .env("RABBITMQ_NODENAME", name(node))
        .env("RABBITMQ_DIST_PORT", node.peer_port.to_string())
        .env("RABBITMQ_CONFIG_FILE", config)
        .env("RABBITMQ_CONF_ENV_FILE", node.dir.join("none.conf"))
        .env("RABBITMQ_ADVANCED_CONFIG_FILE", node.dir.join("none.config"))
        .env("RABBITMQ_ENABLED_PLUGINS_FILE", node.write("plugins", "[]."))
        .env("RABBITMQ_MNESIA_BASE", node.dir.join("data"))
        .env("RABBITMQ_LOG_BASE", &node.dir)
        .env("RABBITMQ_LOGS", "-")
        // By default every node pins its schedulers to the same cores.
        .env("RABBITMQ_SCHEDULER_BIND_TYPE", "u");
    command
}

fn config(layout: &Layout, node: &Node) -> String {
    let client_listener = if layout.secured { "ssl" } else { "tcp" };
    let mut lines = vec![
        format!("listeners.{client_listener}.client = 127.0.0.1:{}", node.client_port),
        format!("listeners.tcp.private = 127.0.0.1:{}", node.private_port),
        "distribution.listener.interface = 127.0.0.1".to_owned(),
    ];
    if layout.is_cluster() {
        lines.push("cluster_formation.peer_discovery_backend = classic_config".to_owned());
        for peer in &layout.nodes {
            let (index, name) = (peer.index, name(peer));
            lines.push(format!("cluster_formation.classic_config.nodes.{index} = {name}"));
        }
    }
    if layout.secured {
        let files = [
            ("ssl_options.cacertfile", node.dir.join("ca.pem")),
            ("ssl_options.certfile", node.dir.join("server.pem")),
            ("ssl_options.keyfile", node.dir.join("server.key")),
            ("load_definitions", node.write("users.json", &users())),
        ];
        lines.extend(files.map(|(key, path)| format!("{key} = {}", path.display())));
        lines.push("ssl_options.verify = verify_none".to_owned());
    }
    lines.join("\n") + "\n"
}

/// Loading these also keeps `guest` from being created.
fn users() -> String {
    let user = |name| json!({ "name": name, "password": PASSWORD, "tags": [] });
    let rights = |name, names| json!({ "user": name, "vhost": "/", "configure": names, "write": names, "read": ".*" });
    let definitions = json!({
        "vhosts": [{ "name": "/" }],
        "users": [user(USER), user(LIMITED_USER)],
        "permissions": [rights(USER, ".*"), rights(LIMITED_USER, "^$")],
    });
    definitions.to_string()
}

pub(super) fn url(layout: &Layout, port: u16) -> String {
    if layout.secured {
        format!("amqps://localhost:{port}")
    } else {
        format!("amqp://127.0.0.1:{port}")
    }
}

pub(super) fn admin_url(layout: &Layout, node: &Node) -> String {
    if layout.secured {
        format!("amqp://{USER}:{PASSWORD}@127.0.0.1:{}", node.private_port)
    } else {
        url(layout, node.private_port)
    }
}

pub(super) fn serves(layout: &Layout, node: &Node, nodes_up: usize) -> bool {
    let greeting = send(node.private_port, b"AMQP\x00\x00\x09\x01");
    if greeting.and_then(|mut reply| reply.read_exact(&mut [0])).is_err() {
        return false;
    }
    // Listeners open one by one, shortly before the boot ends.
    let mut question = "Call(rabbit, is_serving, [])".to_owned();
    if layout.is_cluster() {
        question += &format!(" and (length(Call(rabbit_nodes, list_running, [])) >= {nodes_up})");
    }
    ask(layout, node, &question).is_ok_and(|answer| answer == "true")
}

/// Asks `node` who leads a quorum queue, which AMQP 0-9-1 has no way to say.
pub(super) fn leader(layout: &Layout, node: &Node, queue: &str) -> Result<usize, String> {
    let question = format!(
        r#"{{ok, Queue}} = Call(rabbit_amqqueue, lookup, [{{resource, <<"/">>, queue, <<{queue:?}>>}}]),
        {{Group, _}} = Call(amqqueue, get_pid, [Queue]),
        {{ok, _, {{_, Leader}}}} = Call(ra, members, [{{Group, Node}}]),
        Leader"#
    );
    let answer = ask(layout, node, &question)?;
    let leader = layout.nodes.iter().position(|node| name(node) == answer);
    leader.ok_or(answer)
}

/// RabbitMQ 4.2 saves its list of quorum queues lazily, so a node that is killed just after a
/// queue was declared comes back with that queue empty and leaderless. No client can prevent that.
/// This saves the list, and no messages.
pub(super) fn save_queue_list(layout: &Layout, node: &Node) {
    let order = "#{names := #{directory_rev := List}} = Call(ra_system, fetch, [quorum_queues]),
        Call(dets, sync, [List])";
    // A node that is still booting has no list to save.
    let _ = ask(layout, node, order);
}

pub(super) fn limit_deliveries(layout: &Layout, node: &Node, limit: u32) {
    let order = format!(
        r#"Call(rabbit_policy, set, [<<"/">>, <<"limit">>, <<".*">>, [{{<<"delivery-limit">>, {limit}}}],
        0, <<"queues">>, <<"test">>])"#
    );
    assert_eq!(ask(layout, node, &order).unwrap(), "ok");
}

/// Evaluates Erlang in which `Call(Module, Function, Args)` runs on `Node`. This starts several
/// times faster than `rabbitmqctl eval`, and opens no port.
fn ask(layout: &Layout, node: &Node, question: &str) -> Result<String, String> {
    let program = format!(
        r#"Node = '{}',
        Call = fun(Module, Function, Args) -> erpc:call(Node, Module, Function, Args, 10000) end,
        try io:format("~w", [begin {question} end]) of _ -> halt(0)
        catch _:Reason -> io:format(standard_error, "~p", [Reason]), halt(1) end."#,
        name(node)
    );
    let mut erl = erlang(layout, "erl");
    static ASKED: AtomicUsize = AtomicUsize::new(0);
    let own_name = format!("asker{}@localhost", ASKED.fetch_add(1, Ordering::Relaxed));
    erl.args(["-sname", &own_name, "-dist_listen", "false"]);
    erl.args(["-noinput", "-eval", &program]);
    run(erl, b"").map(|answer| String::from_utf8_lossy(&answer).into_owned())
}

fn name(node: &Node) -> String {
    format!("node{}@localhost", node.index)
}

fn erlang(layout: &Layout, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(layout.dir())
        .env("PATH", path_with("rabbitmq-server"))
        .env("HOME", layout.dir())
        .env("ERL_EPMD_ADDRESS", "127.0.0.1")
        .env("ERL_EPMD_PORT", layout.epmd_port.to_string())
        .env("ERL_INETRC", layout.dir().join("inetrc"))
        .env("ERL_FLAGS", ERLANG_FLAGS)
        .env("ERL_CRASH_DUMP_SECONDS", "0");
    command
}
