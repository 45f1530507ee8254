//! How a Kafka node (broker and KRaft controller in one) is configured and known to serve.

use std::fs;
use std::io::{self, Read};
use std::process::Command;

use super::layout::{Layout, Node};
use super::process::output;
use super::server::send;
use super::{LIMITED_USER, PASSWORD, USER, tool};

/// Formats the node's storage, and gives the command that starts it.
pub(super) fn command(layout: &Layout, node: &Node) -> Command {
    let config = node.write("server.properties", &properties(layout, node));

    let mut format = java("kafka.tools.StorageTool");
    // The first node's port is unique among the clusters that run at one time.
    let cluster_id = format!("cluster-of-port-{:05}A", layout.nodes[0].peer_port);
    format.args(["format", "-t", &cluster_id, "-c"]).arg(&config);
    if layout.secured {
        for user in [USER, LIMITED_USER] {
            format.arg("--add-scram");
            format.arg(format!("SCRAM-SHA-512=[name={user},password={PASSWORD}]"));
        }
    }
    output(format, b"");

    let mut command = java("kafka.Kafka");
    command.arg(config);
    command
}

fn java(main_class: &str) -> Command {
    let mut command = Command::new(tool("java"));
    // The quick compiler and the single-threaded collector leave the cores to the tests.
    command.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]);
    command.args(["-Xms128m", "-Xmx768m"]);
    // A killed JVM would leave its statistics file behind.
    command.arg("-XX:-UsePerfData");
    command.arg("-Djava.net.preferIPv4Stack=true");
    command.arg("-cp").arg(tool("kafka-jars").join("*"));
    command.arg(main_class);
    command
}

fn properties(layout: &Layout, node: &Node) -> String {
    let id = node.index;
    let data = node.dir.join("data");
    let data = data.display();
    let replicas = layout.nodes.len();
    let voters = layout.list(|peer| format!("{}@127.0.0.1:{}", peer.index, peer.peer_port));

    let mut others = format!(
        "PRIVATE://127.0.0.1:{},CONTROLLER://127.0.0.1:{}",
        node.private_port, node.peer_port
    );
    let (mut host, mut protocol, mut security) = ("127.0.0.1", "PLAINTEXT", String::new());
    if layout.secured {
        others += &format!(",MTLS://127.0.0.1:{}", node.mtls_port);
        (host, protocol, security) = ("localhost", "SASL_SSL", security_properties(node));
    }
    let (client_port, public_port) = (node.client_port, node.public_port());

    format!(
        "process.roles=broker,controller
node.id={id}
log.dirs={data}
controller.quorum.voters={voters}
controller.listener.names=CONTROLLER
inter.broker.listener.name=PRIVATE
listeners=CLIENT://127.0.0.1:{client_port},{others}
advertised.listeners=CLIENT://{host}:{public_port},{others}
listener.security.protocol.map=CLIENT:{protocol},MTLS:SSL,PRIVATE:PLAINTEXT,CONTROLLER:PLAINTEXT
# A topic must exist only because someone created it.
auto.create.topics.enable=false
offsets.topic.replication.factor={replicas}
offsets.topic.num.partitions=1
transaction.state.log.replication.factor={replicas}
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
# A killed node loses its partitions, and may rejoin, only once its session has lapsed.
broker.session.timeout.ms=4000
broker.heartbeat.interval.ms=500
num.network.threads=1
num.io.threads=4
background.threads=2
log.cleaner.dedupe.buffer.size=4194304
{security}"
    )
}

fn security_properties(node: &Node) -> String {
    let read = |name| fs::read_to_string(node.dir.join(name)).unwrap();
    let keystore = node.write("keystore.pem", &(read("server.key") + &read("server.pem")));
    let keystore = keystore.display();
    let ca = node.dir.join("ca.pem");
    let ca = ca.display();
    format!(
        r#"ssl.keystore.type=PEM
ssl.keystore.location={keystore}
ssl.truststore.type=PEM
ssl.truststore.location={ca}
listener.name.mtls.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512,OAUTHBEARER
# Takes any unsigned JWT, and makes its client log in again when that expires.
listener.name.client.oauthbearer.sasl.jaas.config=\
  org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
  unsecuredLoginStringClaim_sub="broker";
listener.name.client.oauthbearer.connections.max.reauth.ms=60000
listener.name.client.plain.sasl.jaas.config=\
  org.apache.kafka.common.security.plain.PlainLoginModule required \
  user_{USER}="{PASSWORD}" user_{LIMITED_USER}="{PASSWORD}";
listener.name.client.scram-sha-512.sasl.jaas.config=\
  org.apache.kafka.common.security.scram.ScramLoginModule required;
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
# ANONYMOUS is whoever uses the plain listeners: the node itself and the fixture.
super.users=User:{USER};User:CN={USER};User:ANONYMOUS
"#
    )
}

pub(super) fn url(layout: &Layout, port: u16) -> String {
    let host = if layout.secured { "localhost" } else { "127.0.0.1" };
    format!("{host}:{port}")
}

pub(super) fn admin_url(node: &Node) -> String {
    format!("127.0.0.1:{}", node.private_port)
}

/// The port opens long before the node serves, so this asks how many brokers it knows of.
pub(super) fn serves(node: &Node, nodes_up: usize) -> bool {
    known_brokers(node.private_port).is_ok_and(|known| known >= nodes_up)
}

fn known_brokers(port: u16) -> io::Result<usize> {
    let request: [&[u8]; 5] = [
        &14_i32.to_be_bytes(),   // length of the rest
        &[0, 3, 0, 1],           // Metadata, version 1
        &0_i32.to_be_bytes(),    // correlation ID
        &(-1_i16).to_be_bytes(), // no client ID
        &0_i32.to_be_bytes(),    // no topics
    ];
    // The reply starts with its length, the correlation ID and the number of brokers.
    let mut start = [0; 12];
    send(port, &request.concat())?.read_exact(&mut start)?;
    Ok(u32::from_be_bytes(start[8..].try_into().unwrap()) as usize)
}
