//! Stripe's event lists.

use serde_json::{Value, json};

use super::stand_ins::stripe::{OWN, Stripe, snapshot, thin};
use super::stand_ins::{Answer, Api};
use super::*;

fn section(api: &Api<Stripe>, more: &str) -> String {
    api.section("billing", &format!("token = {{ env = 'PASSWORD' }}\n{more}"))
}

fn polling(api: &Api<Stripe>, config: &str) -> Bridge {
    let bridge = Bridge::new(config).only(&["billing"]).started();
    api.await_calls(1);
    bridge
}

fn id(n: usize) -> String {
    format!("evt_{n}")
}

fn paid(n: usize, created: i64) -> Value {
    snapshot(&id(n), "invoice.paid", created)
}

#[test]
fn stripes_own_sdk_reads_the_stand_in() {
    let api = Api::start(Stripe { has_empty_pages: true, ..Stripe::default() });
    for n in 0..250 {
        let stripe = &mut api.state().sender;
        stripe.add(&format!("acct_{}", n + 1), paid(9000 + n, 999));
        stripe.add("acct_1", paid(n, 1000 + n as i64));
        stripe.add("acct_1", snapshot(&id(1000 + n), "invoice.created", 2000));
        stripe.add("acct_1", thin(&id(2000 + n), 1000 + n as i64));
    }
    let read = api.read_with_sdk("stripe");
    assert_eq!(read["accounts"].as_array().unwrap().len(), 250);
    assert_eq!(read["snapshots"], json!((0..250).rev().map(id).collect::<Vec<_>>()));
    assert_eq!(read["thin"], json!((2000..2250).rev().map(id).collect::<Vec<_>>()));
}

#[test]
fn ten_thousand_events_end_on_the_bus_once() {
    let api = Api::start(Stripe::default());
    let bridge = polling(&api, &section(&api, ""));
    let created = now();
    send_all(
        &[bridge.port],
        |n| stripe(&paid(n, created)),
        |n| api.state().sender.add(OWN, paid(n, now())),
    );
    let events = settled(EVENTS, || bridge.events());
    assert_each_once(&events, id);
    for seen in &events {
        let way = way_of(seen.id()["evt_".len()..].parse().unwrap());
        assert!(way == Way::Both || seen.get("recovered").is_some() == (way == Way::NoWebhook));
        assert_eq!((seen.get("type"), seen.get("repeatof")), (Some("stripe.invoice.paid"), None));
    }
}

#[cfg(feature = "nats")]
#[test]
fn so_they_do_through_kills_late_events_and_a_failing_api() {
    let api = Api::start(Stripe { has_empty_pages: true, ..Stripe::default() });
    api.state().sender.accounts.insert("acct_1".into(), Vec::new());
    let more = format!(
        "accounts = ['own', 'connected']\npayloads = ['snapshot', 'thin']\nbudget = 36000\nsince = '{}'",
        rfc3339(now() - 3600)
    );
    let (mut bus, mut replicas) = replicas(&section(&api, &more), "billing");
    api.state().faults_every = Some(40);
    let (ports, is_late) =
        (replicas.each_ref().map(|replica| replica.port), |n: &usize| n % 100 == 1);
    let event = |n: usize, at| if n.is_multiple_of(3) { thin(&id(n), at) } else { paid(n, at) };
    let offer = |n: usize, at| api.state().sender.add([OWN, "acct_1"][n % 7 % 2], event(n, at));
    // The second replica needs something left to recover, however fast the first one is.
    let is_held_back = |n: &usize| n % 100 == 2;
    std::thread::scope(|scope| {
        scope.spawn(|| kill_each_poller(&mut replicas, "billing"));
        send_all(
            &ports,
            |n| stripe(&event(n, now())),
            |n| {
                if !is_late(&n) && !is_held_back(&n) {
                    offer(n, now());
                }
            },
        );
        for n in (0..EVENTS).filter(is_held_back) {
            offer(n, now());
            std::thread::sleep(Duration::from_millis(100));
        }
    });
    settled(EVENTS - EVENTS / 100, || bus.read("WEBHOOKS"));
    api.state().next_answers.push_back(Answer::json(&json!({ "data": [], "has_more": true })));
    (0..EVENTS).filter(is_late).for_each(|n| offer(n, now() - 600));
    assert_each_once(&settled(EVENTS, || bus.read("WEBHOOKS")), id);
    let statuses: BTreeSet<_> = api.state().calls.iter().map(|call| call.status).collect();
    assert!(statuses.is_superset(&[403, 429, 500, 502].into()), "{statuses:?}");
}

#[test]
fn with_no_endpoint_it_takes_the_listed_types_of_each_account() {
    let api = Api::start(Stripe::default());
    api.state().sender.add("acct_1", paid(0, now() - 60));
    let more = "accounts = ['acct_1', 'acct_gone']\npayloads = ['snapshot', 'thin']\nbudget = 36000\n\
        types = ['invoice.paid', 'invoice.voided', 'v2.core.account.updated']";
    let own = "sources.billing.secrets = []\nsources.billing.ignore = ['*.voided']\n";
    let mut bridge = polling(&api, &(own.to_owned() + &section(&api, more)));
    for event in [
        paid(1, now()),
        thin(&id(2), now()),
        snapshot(&id(3), "invoice.voided", now()),
        snapshot(&id(4), "charge.failed", now()),
    ] {
        api.state().sender.add("acct_1", event);
    }
    api.state().sender.add(OWN, paid(5, now()));
    let events = settled(2, || bridge.events());
    let found: BTreeSet<_> = events
        .iter()
        .map(|seen| (seen.id(), seen.get("tenant").unwrap(), seen.get("subject").unwrap()))
        .collect();
    assert_eq!(found, [("evt_1", "acct_1", "in_evt_1"), ("evt_2", "acct_1", "acct_1")].into());
    assert!(api.state().calls.iter().all(|call| call.query.contains_key("types[0]")));
    bridge.await_log("of acct_gone: the sender refuses the token (403");

    bridge.configure("sources.billing.reconcile.types = ['charge.*']");
    assert_eq!(
        settled(3, || bridge.events()).iter().skip(2).map(Seen::id).collect::<Vec<_>>(),
        ["evt_4"]
    );
}

#[test]
fn while_the_connected_accounts_cannot_be_listed_the_own_is_polled_and_nothing_is_lost() {
    let api = Api::start(Stripe { hides_accounts: true, ..Stripe::default() });
    let more = "accounts = ['own', 'connected']\nbudget = 36000\noverlap = '1s'";
    let bridge = polling(&api, &section(&api, more));
    api.state().sender.add(OWN, paid(1, now()));
    api.state().sender.add("acct_1", paid(2, now()));
    assert_eq!(settled(1, || bridge.events())[0].id(), id(1));
    bridge.await_log("v1/accounts: the sender refuses the token (403");
    api.await_calls(6);
    api.state().sender.hides_accounts = false;
    assert_eq!(settled(2, || bridge.events())[1].id(), id(2));
}

#[cfg(feature = "redis")]
#[test]
fn a_ledger_that_is_emptied_within_a_round_causes_no_second_copy() {
    let (api, valkey) = (Api::start(Stripe::default()), crate::servers::Valkey::start());
    let ledger = format!("ledger = {{ kind = 'redis', url = '{}' }}\n", valkey.url());
    // The budget leaves two seconds between the accounts.
    let more =
        format!("accounts = ['own', 'acct_1']\nbudget = 1800\nsince = '{}'", rfc3339(now() - 3600));
    api.state().sender.add(OWN, paid(1, now() - 10));
    api.state().sender.add("acct_1", paid(2, now() - 10));
    let bridge = polling(&api, &(ledger + &section(&api, &more)));
    settled(2, || bridge.events());
    while api.await_calls(1)[0].header("stripe-account").is_some() {}
    std::thread::sleep(Duration::from_millis(500));
    let mut connection = redis::Client::open(valkey.url()).unwrap().get_connection().unwrap();
    redis::cmd("FLUSHALL").exec(&mut connection).unwrap();
    bridge.await_log("the ledger has lost its checkpoints");
    api.await_calls(3);
    assert_eq!(bridge.events().len(), 2);
}

#[test]
fn a_thousand_accounts_stay_within_the_budget() {
    const BUDGET: u32 = 60_000;
    let api = Api::start(Stripe::default());
    for n in 0..1000 {
        api.state().sender.add(&format!("acct_{n:04}"), paid(n, now() - 20_000));
    }
    let bridge = polling(
        &api,
        &section(
            &api,
            &format!(
                "accounts = ['connected']\nbudget = {BUDGET}\nsince = '{}'",
                rfc3339(now() - 10_800)
            ),
        ),
    );
    api.state().sender.add("acct_0999", paid(1000, now()));
    // An account that is connected meanwhile joins the next round, without its history.
    eventually("the accounts are listed", 60, || (api.state().calls.len() > 10).then_some(()));
    api.state().sender.add("acct_new", paid(1001, now()));
    api.state().sender.add("acct_new", paid(1002, now() - 7200));
    let round =
        eventually("a whole round", 300, || api.state().calls.get(..1011).map(<[_]>::to_vec));
    let (listings, polls) = round[..1010].split_at(10);
    assert!(listings.iter().chain(&round[1010..]).all(|call| call.path == "/v1/accounts"));
    let accounts: BTreeSet<_> =
        polls.iter().map(|call| call.header("stripe-account").unwrap()).collect();
    assert_eq!(accounts.len(), 1000, "one request an account");
    assert!(round[1010].at - round[1].at >= Duration::from_secs(3600) / BUDGET * 1008);
    let ids: BTreeSet<_> =
        settled(2, || bridge.events()).iter().map(|seen| seen.id().to_owned()).collect();
    assert_eq!(ids, [id(1000), id(1001)].into());
}
