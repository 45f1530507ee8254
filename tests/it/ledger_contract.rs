//! What every ledger store must do.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use hookbus::internals::{
    BusId, Entry, Key, Lease, LedgerSettings, Loader, Position, Record, Secrets, State, Store,
    Stored, Swap, now_ms,
};

use crate::harness::*;
use crate::servers::{Broker, BrokerKind, Certificates, SENTINEL_MASTER, USER, Valkey};

const REPLICA: u64 = 7;

pub fn settings(bridge: &Bridge) -> LedgerSettings {
    let mut loader = Loader::new(&bridge.path("hookbus.toml"), Secrets::Services);
    loader.environment.insert("PASSWORD".into(), crate::servers::PASSWORD.into());
    loader.load().unwrap().ledger
}

pub fn open(settings: &LedgerSettings, replica: u64) -> Arc<dyn Store> {
    let store = settings.open(replica);
    eventually("the ledger answers", 30, || {
        block_on(store.prepare()).inspect_err(|error| eprintln!("{error:#}")).ok()
    });
    store
}

pub fn key(name: &str) -> Key {
    Key::of_delivery("/code", name)
}

fn place() -> Position {
    Position { log: "webhooks.code".into(), partition: 3, offset: u64::MAX - 1 }
}

pub fn done(lives_ms: u64) -> Entry {
    Record::new(State::Done(place()), BusId(1), now_ms() + lives_ms).encode()
}

pub fn pending(nonce: u32) -> Entry {
    let lease = Lease {
        replica: REPLICA,
        nonce,
        until_ms: now_ms() + 4000,
        place: place(),
        to_quarantine: true,
    };
    Record::new(State::Claimed(lease), BusId(1), now_ms() + 600_000).encode()
}

pub fn write(store: &dyn Store, key: Key, expected: Option<&Stored>, entry: Entry) -> Stored {
    match block_on(store.swap(key, expected, entry)).unwrap() {
        Swap::Written(stored) => stored,
        conflict => panic!("{conflict:?}"),
    }
}

pub fn pending_keys(store: &dyn Store) -> Vec<Key> {
    block_on(store.pending()).unwrap().into_iter().map(|(key, _)| key).collect()
}

fn writes_only_over_what_was_expected(store: &dyn Store) {
    let key = key("swapped");
    assert_eq!(block_on(store.get(key)).unwrap(), None);
    let first = write(store, key, None, pending(1));
    assert_eq!(block_on(store.get(key)).unwrap().as_ref(), Some(&first));
    assert_eq!(
        block_on(store.swap(key, None, pending(2))).unwrap(),
        Swap::Conflict(Some(first.clone()))
    );
    let second = write(store, key, Some(&first), done(600_000));
    assert_eq!(
        block_on(store.swap(key, Some(&first), pending(3))).unwrap(),
        Swap::Conflict(Some(second))
    );
}

fn gives_a_contested_key_to_exactly_one(store: &Arc<dyn Store>) {
    for round in 0..20 {
        let key = key(&format!("contested-{round}"));
        let contender = |nonce| {
            let store = store.clone();
            tokio::spawn(async move { store.swap(key, None, pending(nonce)).await.unwrap() })
        };
        let results = block_on(async { join_all((0..20).map(contender)).await });
        let mut winners: Vec<_> = results
            .into_iter()
            .filter_map(
                |swap| if let Swap::Written(won) = swap.unwrap() { Some(won) } else { None },
            )
            .collect();
        assert_eq!(winners.len(), 1);
        write(&**store, key, winners.pop().as_ref(), done(600_000));
    }
}

fn forgets_each_entry_at_its_own_time(store: &dyn Store) {
    write(store, key("brief"), None, done(1000));
    write(store, key("lasting"), None, done(600_000));
    eventually("the entry expires", 10, || {
        block_on(store.get(key("brief"))).unwrap().is_none().then_some(())
    });
    assert!(block_on(store.get(key("lasting"))).unwrap().is_some());
    write(store, key("brief"), None, done(600_000));
}

fn lists_every_entry(store: &dyn Store) {
    let names: Vec<_> = (0..2500).map(|number| key(&format!("listed-{number}"))).collect();
    for (index, part) in names.chunks(500).enumerate() {
        let writes = part.iter().map(|name| store.swap(*name, None, done(600_000)));
        block_on(futures_util::future::try_join_all(writes)).unwrap();
        if index == 1 {
            // The embedded store moves what it has so far to its tree.
            block_on(store.close()).unwrap();
        }
    }
    let listed: HashMap<_, _> = block_on(async { store.entries().try_collect().await }).unwrap();
    assert!(names.iter().all(|name| listed.contains_key(name)));
    eventually("the entries are counted", 70, || {
        let usage = block_on(store.usage()).unwrap();
        (usage.entries >= 2500 && usage.bytes > 2500 * 40).then_some(())
    });
    assert_eq!(listed.get(&key("lasting")), block_on(store.get(key("lasting"))).unwrap().as_ref());
}

/// Gives the store that the next process would open.
fn lists_claims_that_outlive_their_process(
    store: Arc<dyn Store>,
    reopen: impl FnOnce() -> Arc<dyn Store>,
) -> Arc<dyn Store> {
    let claim = write(&*store, key("abandoned"), None, pending(1));
    write(&*store, key("later"), None, done(600_000));
    block_on(store.maintain()).unwrap();
    assert_eq!(pending_keys(&*store), [key("abandoned")]);
    block_on(async { drop(store) });
    let store = reopen();
    eventually("the claim is listed", 15, || {
        (pending_keys(&*store) == [key("abandoned")]).then_some(())
    });
    write(&*store, key("abandoned"), Some(&claim), done(600_000));
    assert_eq!(pending_keys(&*store), []);
    store
}

fn conforms(config: &str) -> Arc<dyn Store> {
    let bridge = Bridge::new(&format!("ledger.lease = '4s'\n{config}"));
    let settings = settings(&bridge);
    let successor = if config.is_empty() { REPLICA } else { REPLICA + 1 };
    holds_to_the_contract(open(&settings, REPLICA), || open(&settings, successor))
}

fn holds_to_the_contract(
    store: Arc<dyn Store>,
    reopen: impl FnOnce() -> Arc<dyn Store>,
) -> Arc<dyn Store> {
    writes_only_over_what_was_expected(&*store);
    gives_a_contested_key_to_exactly_one(&store);
    forgets_each_entry_at_its_own_time(&*store);
    lists_every_entry(&*store);
    lists_claims_that_outlive_their_process(store, reopen)
}

fn keeps_its_entries_after_a_failure(store: &dyn Store) {
    let works = || {
        block_on(async {
            store.prepare().await.and(store.swap(Key(rand::random()), None, done(1000)).await)
        })
        .ok()
    };
    eventually("the ledger takes writes again", 60, works);
    assert!(block_on(store.get(key("lasting"))).unwrap().is_some());
}

#[test]
fn simulated() {
    let ledger = crate::fakes::Ledger::default();
    let connect =
        || ledger.connect(&crate::fakes::Process::new(1, hookbus::internals::Clock::system()));
    holds_to_the_contract(connect(), connect);
}

#[test]
fn embedded() {
    conforms("");
}

#[cfg(feature = "postgres")]
mod postgres {
    use super::*;
    use crate::postgres::postgres_ledger;
    use crate::servers::{PgBouncer, Postgres};

    #[test]
    fn alone_and_through_a_crash() {
        let mut postgres = Postgres::start();
        let store = conforms(&postgres_ledger(&postgres.url()));
        postgres.kill();
        assert!(block_on(store.swap(key("while down"), None, done(1000))).is_err());
        postgres.restart();
        keeps_its_entries_after_a_failure(&*store);
    }

    #[test]
    fn through_pgbouncer() {
        let postgres = Postgres::start();
        let pooler = PgBouncer::before(&postgres);
        conforms(&postgres_ledger(&pooler.url()));
    }

    #[test]
    fn through_a_failover() {
        let mut primary = Postgres::start();
        let standby = primary.add_standby();
        let both = primary.url().replace('@', &format!("@127.0.0.1:{},", standby.port));
        let store = conforms(&postgres_ledger(&both));
        let incarnation = store.incarnation();
        primary.kill();
        assert!(block_on(store.prepare()).is_err(), "a standby counts as away");
        standby.promote();
        keeps_its_entries_after_a_failure(&*store);
        assert_ne!(store.incarnation(), incarnation);
    }
}

#[cfg(feature = "redis")]
mod redis {
    use super::*;

    fn config(valkey: &Valkey, more: &str) -> String {
        format!("ledger.kind = 'redis'\nledger.url = '{}'\n{more}", valkey.url())
    }

    #[test]
    fn alone_and_through_a_restart() {
        let mut valkey = Valkey::with_args(&["--appendfsync", "always"]);
        let store = conforms(&config(&valkey, ""));
        valkey.kill();
        assert!(block_on(store.swap(key("while down"), None, done(1000))).is_err());
        valkey.restart();
        keeps_its_entries_after_a_failure(&*store);
    }

    #[test]
    fn with_tls_and_a_login() {
        let certificates = Certificates::generate();
        let valkey = Valkey::secured(&certificates);
        let login = format!(
            "ledger.tls.ca = '{}'\nledger.username = '{USER}'\n",
            certificates.ca.display()
        );
        conforms(&config(&valkey, &format!("{login}ledger.password.env = 'PASSWORD'")));
        let wrong =
            Bridge::new(&config(&valkey, &format!("{login}ledger.password.env = 'SECRET'")));
        assert!(
            !wrong
                .run(&["check", "--connect"])
                .expect(false, &["Redis at localhost", "invalid username-password pair"])
                .text
                .contains(SECRET)
        );
    }

    #[test]
    fn behind_sentinel_and_through_a_failover() {
        let mut valkey = Valkey::sentinel();
        let store =
            conforms(&config(&valkey, &format!("ledger.sentinel_master = '{SENTINEL_MASTER}'")));
        std::thread::sleep(Duration::from_millis(200));
        valkey.kill();
        keeps_its_entries_after_a_failure(&*store);
    }

    #[test]
    fn as_a_cluster() {
        let valkey = Valkey::cluster();
        conforms(&config(&valkey, "ledger.cluster = true"));
    }

    #[test]
    fn settings_that_forget_are_reported() {
        let valkey = Valkey::with_args(&[
            "--appendonly",
            "no",
            "--maxmemory",
            "64mb",
            "--maxmemory-policy",
            "allkeys-lru",
        ]);
        Bridge::new(&config(&valkey, ""))
            .run(&["check", "--connect"])
            .expect(true, &["maxmemory-policy noeviction", "appendonly yes"]);
        let sound = Valkey::start();
        assert!(
            !Bridge::new(&config(&sound, ""))
                .run(&["check", "--connect"])
                .expect(true, &[])
                .text
                .contains("warning")
        );
    }
}

#[cfg(feature = "nats")]
mod nats {
    use super::*;

    #[test]
    fn alone() {
        let broker = Broker::start(BrokerKind::Nats);
        conforms(&format!("ledger.kind = 'nats'\nledger.url = '{}'", broker.url()));
    }

    #[test]
    fn as_a_cluster_and_through_its_leaders_death() {
        let mut broker = Broker::cluster(BrokerKind::Nats);
        let store = conforms(&format!("ledger.kind = 'nats'\nledger.url = '{}'", broker.url()));
        broker.kill(broker.leader_of("KV_webhooks-ledger"));
        keeps_its_entries_after_a_failure(&*store);
    }
}
