//! What every sink must do, tested below the pipeline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use hookbus::internals::{
    Clock, Confirmed, Destination, Destinations, Event, Facts, KeySet, Loader, Message, Miss,
    PublishError, Secrets, Sink, now_ms,
};

use crate::fakes::{self, BrokerKind, Process, Reach};
use crate::harness::*;

macro_rules! contract {
    ($($test:ident),+ $(,)?) => {
        on_each!([file, nats, kafka, rabbitmq] [$($test),+]);

        mod simulated {
            use super::*;
            $(#[test] fn $test() {
                let window = Duration::from_secs(120);
                [BrokerKind::Log, BrokerKind::Stream(window), BrokerKind::Queue].into_iter().for_each(super::$test);
            })+
        }
    };
}

contract![
    delivers_the_body_and_every_attribute,
    never_confirms_while_the_broker_is_down_and_mends_itself,
    confirms_many_at_once,
    finds_what_landed_and_nothing_else,
    refuses_what_is_too_large_and_goes_on,
    holds_again_what_was_removed_from_quarantine,
    knows_its_bus_and_whether_that_is_new,
];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Real(BusKind),
    Simulated(BrokerKind),
}

impl From<BusKind> for Kind {
    fn from(kind: BusKind) -> Self {
        Self::Real(kind)
    }
}

impl From<BrokerKind> for Kind {
    fn from(kind: BrokerKind) -> Self {
        Self::Simulated(kind)
    }
}

impl Kind {
    fn is_a_queue(self) -> bool {
        matches!(self, Self::Real(BusKind::RabbitMq) | Self::Simulated(BrokerKind::Queue))
    }
}

struct Subject {
    sink: Arc<dyn Sink>,
    destinations: Destinations,
    /// Never started. It has the config and the data folder.
    bridge: Bridge,
    server: Server,
}

enum Server {
    Real(Box<Bus>),
    Simulated(fakes::Broker),
}

fn event(id: &str, body: impl Into<bytes::Bytes>) -> Event {
    Event {
        source_name: "code".into(),
        source: "/code".into(),
        id: id.into(),
        sender: "github".into(),
        event_type: "push".into(),
        received_at: "2026-01-02T03:04:05.678Z".parse().unwrap(),
        facts: Facts::default(),
        headers: Vec::new(),
        fingerprint: None,
        traceparent: None,
        recovered: false,
        is_json: true,
        body: body.into(),
    }
}

fn destination() -> Destination {
    Destination { quarantine: false, name: "code".into() }
}

impl Subject {
    fn start(kind: impl Into<Kind>, config: &str) -> Self {
        let server = match kind.into() {
            Kind::Real(kind) => Server::Real(Bus::start(kind).into()),
            Kind::Simulated(kind) => Server::Simulated(fakes::Broker::new(1, kind, 1 << 20)),
        };
        Self::on(server, config)
    }

    fn on(server: Server, config: &str) -> Self {
        let sink = if let Server::Real(bus) = &server { bus.config() } else { String::new() };
        let bridge = Bridge::new(&format!("{sink}ledger.lease = '10s'\n{config}")).only(&["code"]);
        std::fs::create_dir(bridge.data_dir()).unwrap();
        let (sink, destinations) = Self::connect(&server, &bridge);
        let subject = Self { sink, destinations, bridge, server };
        eventually("the sink is prepared", 30, || subject.prepare());
        subject
    }

    fn connect(server: &Server, bridge: &Bridge) -> (Arc<dyn Sink>, Destinations) {
        let settings = Loader::new(&bridge.path("hookbus.toml"), Secrets::Services).load().unwrap();
        let sink = match server {
            Server::Real(_) => settings.sink.open(),
            Server::Simulated(broker) => broker.connect(&Process::new(1, Clock::system())),
        };
        (sink, settings.sources.destinations())
    }

    fn set_running(&mut self, is_running: bool) {
        match &mut self.server {
            Server::Real(bus) if is_running => bus.resume(&self.bridge),
            Server::Real(bus) => bus.stop(&self.bridge),
            Server::Simulated(broker) => {
                broker.set_reach(if is_running { Reach::Up } else { Reach::Down })
            }
        }
    }

    fn events(&mut self) -> Vec<Seen> {
        let seen = |fakes::StoredMessage { message, .. }| Seen {
            destination: message.destination,
            key: None,
            partition: None,
            attributes: message.attributes.into_iter().chain(message.headers).collect(),
            body: message.body.into(),
        };
        match &mut self.server {
            Server::Real(bus) => bus.events(&self.bridge),
            Server::Simulated(broker) => {
                broker.messages(false, |_| true).into_iter().map(seen).collect()
            }
        }
    }

    fn ids(&mut self) -> Vec<String> {
        let mut ids: Vec<_> = self.events().iter().map(|seen| seen.id().to_owned()).collect();
        ids.sort();
        ids
    }

    fn prepare(&self) -> Option<()> {
        let findings = block_on(self.sink.prepare(&self.destinations)).ok()?;
        findings.iter().all(|finding| !finding.blocks).then_some(())
    }

    async fn publish(&self, message: &Message<'_>) -> Result<Confirmed, PublishError> {
        self.sink.publish(message, &self.sink.place(message)?).await
    }

    fn publish_now(&self, event: &Event) -> Result<Confirmed, PublishError> {
        block_on(self.publish(&Message::new(event, &destination())))
    }
}

fn delivers_the_body_and_every_attribute(kind: impl Into<Kind> + Copy) {
    let mut subject = Subject::start(kind, "");
    let facts = Facts {
        subject: Some("a \"b\" é%".into()),
        tenant: Some("t".into()),
        livemode: Some(true),
        api_version: Some("v".into()),
        occurred_at: "2026-01-01T00:00:00Z".parse().ok(),
    };
    let event = Event {
        facts,
        headers: vec![("x-github-event".into(), "push".into())],
        ..event("id-1", " {\"n\": 1.0,\r\n\"s\": \"\\u00e9\"}\n")
    };
    let destination = destination();
    let message = Message {
        schema: Some("hookbus://schemas/a.json"),
        repeat_of: Some("id-0"),
        in_doubt: true,
        ..Message::new(&event, &destination)
    };
    block_on(subject.publish(&message)).unwrap();

    let mut seen = subject.events().pop().unwrap();
    assert_eq!(seen.body, event.body);
    seen.attributes.retain(|name, _| !name.starts_with("Nats-") && !name.starts_with("x-delivery"));
    let expected = [
        ("apiversion", "v"),
        ("datacontenttype", "application/json"),
        ("dataschema", "hookbus://schemas/a.json"),
        ("id", "id-1"),
        ("indoubt", "true"),
        ("livemode", "true"),
        ("occurredat", "2026-01-01T00:00:00Z"),
        ("repeatof", "id-0"),
        ("source", "/code"),
        ("specversion", "1.0"),
        ("subject", "a \"b\" é%"),
        ("tenant", "t"),
        ("time", "2026-01-02T03:04:05.678Z"),
        ("type", "github.push"),
        ("x-github-event", "push"),
    ];
    assert_eq!(
        seen.attributes.iter().map(|(name, value)| (&**name, &**value)).collect::<Vec<_>>(),
        expected
    );
}

fn never_confirms_while_the_broker_is_down_and_mends_itself(kind: impl Into<Kind> + Copy) {
    let mut subject = Subject::start(kind, "");
    subject.publish_now(&event("before", "{}")).unwrap();
    subject.set_running(false);
    assert!(subject.publish_now(&event("during", "{}")).is_err());
    assert!(block_on(subject.sink.ping()).is_err());
    subject.set_running(true);
    eventually("the sink publishes again", 60, || {
        subject.prepare().and_then(|()| subject.publish_now(&event("after", "{}")).ok())
    });
    let ids = subject.ids();
    assert!(ids.contains(&"before".into()) && ids.contains(&"after".into()), "{ids:?}");
}

fn confirms_many_at_once(kind: impl Into<Kind> + Copy) {
    let mut subject = Subject::start(kind, "");
    let (events, destination): (Vec<_>, _) =
        ((0..200).map(|id| event(&format!("{id:03}"), "{}")).collect(), destination());
    let messages: Vec<_> = events.iter().map(|event| Message::new(event, &destination)).collect();
    let confirms = block_on(join_all(messages.iter().map(|message| subject.publish(message))));
    assert_eq!(confirms.iter().filter_map(|confirm| confirm.as_ref().err()).next(), None);
    assert_eq!(subject.ids(), events.iter().map(|event| &*event.id).collect::<Vec<_>>());
}

fn finds_what_landed_and_nothing_else(kind: impl Into<Kind> + Copy) {
    let subject = Subject::start(kind, "sink.partitions = 1");
    subject.publish_now(&event("earlier", "{}")).unwrap();
    let (landed, absent) = (event("landed", "{}"), event("absent", "{}"));
    let other_hook = Event { source: "/code/2".into(), ..absent.clone() };
    let place = subject.sink.place(&Message::new(&landed, &destination())).unwrap();
    subject.publish_now(&other_hook).unwrap();
    let confirmed = subject.publish_now(&landed).unwrap();

    let started = Instant::now();
    let search =
        block_on(subject.sink.search(&place, &KeySet::from([landed.key(), absent.key()]))).unwrap();
    assert!(
        started.elapsed() < Duration::from_secs(20),
        "the search did not stop at the end of the log"
    );
    if kind.into().is_a_queue() {
        assert!(
            search.found.is_empty() && search.miss == Miss::Inconclusive,
            "a queue cannot tell, and must say so"
        );
        return;
    }
    assert_eq!(search.found.into_iter().collect::<Vec<_>>(), [(landed.key(), confirmed.position)]);
    assert!(matches!(search.miss, Miss::ConclusiveAfter(_)));
    let beyond_the_end = hookbus::internals::Position { offset: 1 << 40, ..place };
    assert_eq!(
        block_on(subject.sink.search(&beyond_the_end, &KeySet::from([absent.key()]))).unwrap().miss,
        Miss::Inconclusive
    );
}

fn refuses_what_is_too_large_and_goes_on(kind: impl Into<Kind> + Copy) {
    // RabbitMQ's own limit of 16 MiB is below what it is told here, so the broker has to refuse.
    let limit = if kind.into() == Kind::Real(BusKind::File) { "1MiB" } else { "64MiB" };
    let mut subject = Subject::start(
        kind,
        &format!("limits.max_body = '2MiB'\nsink.max_message_size = '{limit}'"),
    );
    assert_eq!(
        subject.publish_now(&event("large", vec![b'1'; 17 << 20])),
        Err(PublishError::TooLarge)
    );
    subject.publish_now(&event("small", "{}")).unwrap();
    assert_eq!(subject.ids(), ["small"]);
}

fn holds_again_what_was_removed_from_quarantine(kind: impl Into<Kind> + Copy) {
    let subject = Subject::start(kind, "");
    let (event, quarantine) =
        (event("held", "{}"), Destination { quarantine: true, ..destination() });
    let remove_all = async || {
        let (mut held, mut count) =
            (subject.sink.quarantine(&subject.destinations, None).await.unwrap(), 0);
        while let Some((position, _)) = held.next().await.unwrap() {
            held.remove(&position).await.unwrap();
            count += 1;
        }
        held.close().await.unwrap();
        count
    };
    for _ in 0..2 {
        block_on(subject.publish(&Message::new(&event, &quarantine))).unwrap();
        assert_eq!((block_on(remove_all()), block_on(remove_all())), (1, 0));
    }
}

fn knows_its_bus_and_whether_that_is_new(kind: impl Into<Kind> + Copy) {
    let mut subject = Subject::start(kind, "");
    let (id, an_hour_ago) = (subject.sink.bus_id().unwrap(), now_ms() - 3_600_000);
    let has_messages =
        |subject: &Subject| block_on(subject.sink.has_messages_since(an_hour_ago)).unwrap();
    assert!(!has_messages(&subject));
    subject.publish_now(&event("first", "{}")).unwrap();
    assert_eq!(has_messages(&subject), !kind.into().is_a_queue());

    subject.set_running(false);
    subject.set_running(true);
    subject.sink = Subject::connect(&subject.server, &subject.bridge).0;
    eventually("the sink is prepared again", 60, || subject.prepare());
    assert_eq!(subject.sink.bus_id(), Some(id));
}

#[cfg(feature = "kafka")]
#[test]
fn a_miss_means_nothing_while_kafka_is_short_of_replicas() {
    let bus = Bus::start_with(BusKind::Kafka, crate::servers::Broker::cluster);
    let subject = Subject::on(Server::Real(bus.into()), "sink.partitions = 1");
    let Server::Real(bus) = &subject.server else { unreachable!() };
    let (broker, hidden) = (bus.server.as_ref().unwrap(), event("hidden", "{}"));
    subject.publish_now(&event("warm", "{}")).unwrap();
    let place = subject.sink.place(&Message::new(&hidden, &destination())).unwrap();
    let search = || block_on(subject.sink.search(&place, &KeySet::from([hidden.key()]))).ok();
    let is_conclusive = |miss| matches!(miss, Miss::ConclusiveAfter(_));
    eventually("a miss is conclusive", 60, || search().filter(|it| is_conclusive(it.miss)));

    let leader = broker.leader_of("webhooks.code");
    let signal_followers =
        |name| (0..3).filter(|node| *node != leader).for_each(|it| broker.signal(it, name));
    signal_followers("STOP");
    assert!(matches!(subject.publish_now(&hidden), Err(PublishError::InDoubt(_))));
    // The leader answers, and still lists the other two as in sync.
    let missed = eventually("the leader answers a search", 120, search);
    assert!(missed.found.is_empty() && missed.miss == Miss::NotYet, "{missed:?}");
    signal_followers("CONT");
    let settled = |it: &hookbus::internals::Search| !it.found.is_empty() || is_conclusive(it.miss);
    eventually("a search can tell again", 120, || search().filter(settled));
}
