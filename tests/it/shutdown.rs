//! How the process ends.

use crate::harness::*;

/// A bridge with one delivery that waits for a frozen broker, for longer than a shutdown takes.
#[cfg(feature = "nats")]
fn terminated_in_mid_delivery(config: &str) -> (Bus, Bridge, Option<Response>) {
    let mut bus = Bus::start(BusKind::Nats);
    let bridge = bus.bridge(&format!(
        "shutdown.timeout = '4s'\nsources.code.deadline = '60s'\nledger.lease = '60s'\n{config}"
    ));
    bridge.await_quiet();
    bus.broker().signal(0, "STOP");
    let answer = std::thread::scope(|scope| {
        let sender = scope.spawn(|| block_on(Connection::once(bridge.port, &github("last"))).ok());
        let verified = r#"secret_matches_total{source="code",secret="0"}"#;
        bridge.await_metric(verified, 1.0);
        bridge.signal("TERM");
        sender.join().unwrap()
    });
    (bus, bridge, answer)
}

#[cfg(feature = "nats")]
#[test]
fn what_is_in_flight_at_the_end_goes_to_the_spool() {
    let (mut bus, mut bridge, answer) = terminated_in_mid_delivery("");
    assert_eq!(answer.as_ref().map(Response::outcome), Some((503, "spooled")));
    assert!(bridge.await_exit().success());
    // Killed, so that it never reads the first copy from its socket.
    bus.broker().restart(0);
    bridge.restart();
    bridge.await_quiet();
    assert_eq!(bus.ids(&bridge), ["last"]);
}

#[cfg(feature = "nats")]
#[test]
fn it_exits_with_an_error_if_a_delivery_could_not_be_kept() {
    let (_bus, mut bridge, answer) = terminated_in_mid_delivery("spool.max_size = '100B'");
    assert_eq!(bridge.await_exit().code(), Some(1));
    assert_eq!(answer.as_ref().map(Response::outcome), Some((503, "unavailable")));
    assert!(bridge.log().contains("neither published nor spooled"));
}

#[test]
fn a_background_task_that_panics_fails_the_health_check_and_ends_the_process() {
    let mut bridge = Bridge::new("shutdown.grace = '5s'");
    crate::recovery::crash_during(&mut bridge, "confirmed", &github("unsettled"));
    bridge.environment.push(("HOOKBUS_CRASH_BY_PANIC", "1".into()));
    bridge.spawn(Some("settling:1"));
    eventually("it is unhealthy", 30, || {
        bridge.admin("/healthz").filter(|answer| answer.status == 503)
    });
    assert_eq!(bridge.await_exit().code(), Some(1));
    assert!(bridge.log().contains("the settling of claims has failed"));
}
