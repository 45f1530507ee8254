//! The faults. Each one ends with what it broke running again.

use std::thread::sleep;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;

use super::{LedgerKind, Site};
use crate::harness::*;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    KillReplica,
    /// kill -9 at a step of the pipeline.
    CrashAt(&'static str),
    KillBroker,
    KillLeader,
    /// SIGSTOP, for longer than the lease.
    FreezeReplica,
    /// Requests reach the broker, and its replies are lost.
    CutReplies,
    DropConnections,
    RestartLedger,
    /// kill -9 of PostgreSQL's primary, and then the promotion of its synchronous standby.
    PromoteStandby,
    /// kill -9 of a replica whose `data_dir` is then deleted.
    DeletePod,
    /// While the broker is away, all replicas but one leave with their `data_dir`.
    ScaleDownInOutage,
    FillDisk,
    /// SIGTERM, and a new start.
    Terminate,
    /// Every replica takes up another retention and another record key.
    Reload,
    /// The schemas are mended for a moment, and what is held is released.
    Release,
}

fn await_death(replica: &mut Bridge) {
    eventually("the replica dies at its crash point", 90, || replica.has_exited().then_some(()));
}

impl Fault {
    pub fn fits(self, site: &Site) -> bool {
        match self {
            Self::KillBroker
            | Self::CutReplies
            | Self::DropConnections
            | Self::CrashAt("spooled" | "drained") => site.bus.server.is_some(),
            // The other ledgers restart with their replica or their broker.
            Self::RestartLedger => matches!(site.ledger, LedgerKind::Redis | LedgerKind::Postgres),
            _ => true,
        }
    }

    /// As opposed to what an operator does on an ordinary day.
    pub fn justifies_marks(self) -> bool {
        !matches!(self, Self::Terminate | Self::Reload | Self::Release)
    }

    /// For spreading the load over all faults.
    pub fn usual_time(self) -> Duration {
        Duration::from_secs(match self {
            Self::FreezeReplica
            | Self::KillLeader
            | Self::PromoteStandby
            | Self::ScaleDownInOutage => 9,
            Self::KillBroker
            | Self::CutReplies
            | Self::RestartLedger
            | Self::CrashAt("spooled" | "drained") => 4,
            Self::FillDisk => 3,
            _ => 1,
        })
    }

    pub fn inject(self, site: &mut Site, random: &mut StdRng) {
        let chosen = random.random_range(0..site.replicas.len());
        let pause = Duration::from_millis(random.random_range(0..1000));
        let pass: u32 = random.random_range(1..30);
        let replica = &mut site.replicas[chosen];
        match self {
            Self::KillReplica => {
                replica.kill();
                // Now and then for longer than the lease, so that the other replica takes over.
                sleep(if pass.is_multiple_of(5) && site.ledger != LedgerKind::Embedded {
                    Duration::from_secs(8)
                } else {
                    pause / 2
                });
                replica.restart();
            }
            Self::CrashAt(step @ ("spooled" | "drained")) => {
                site.bus.broker().kill(0);
                let passes = pass / 10 + 1;
                replica.spawn(Some(&format!("{step}:{passes}")));
                let series = match site.ledger {
                    LedgerKind::Postgres => "hookbus_shared_spool_deliveries ",
                    _ => "hookbus_spool_deliveries ",
                };
                let spooled = |replica: &Bridge| {
                    let page = replica.admin("/metrics")?.body;
                    page.lines().find_map(|line| line.strip_prefix(series)?.parse().ok())
                };
                // What an earlier fault left in the spool can be drained, but not spooled again.
                eventually("enough is spooled", 60, || {
                    let can_drain = step == "drained" && spooled(replica) >= Some(passes);
                    (can_drain || replica.has_exited()).then_some(())
                });
                sleep(Duration::from_secs(1));
                // Any other replica might drain a shared spool before this one has begun.
                let is_shared = site.ledger == LedgerKind::Postgres;
                let others = (0..site.replicas.len()).filter(|other| is_shared && *other != chosen);
                others.clone().for_each(|other| site.replicas[other].kill());
                site.bus.broker().restart(0);
                await_death(&mut site.replicas[chosen]);
                others.chain([chosen]).for_each(|index| site.replicas[index].restart());
            }
            Self::CrashAt(step) => {
                if step == "settling" {
                    // Leaves a claim to be settled.
                    replica.spawn(Some("confirmed:20"));
                    await_death(replica);
                }
                replica
                    .spawn(Some(&format!("{step}:{}", if step == "settling" { 1 } else { pass })));
                await_death(replica);
                replica.restart();
            }
            Self::Terminate => {
                replica.stop();
                replica.restart();
            }
            Self::Reload => {
                let key = ["id", "type"][pass as usize % 2];
                for replica in &mut site.replicas {
                    let days = 7 + pass;
                    replica.configure(&format!(
                        "[sources.code]\nretention = '{days}d'\nroutes = [{{ key = '{key}' }}]"
                    ));
                    replica.reload();
                }
            }
            Self::Release => site.release(chosen),
            Self::KillBroker | Self::KillLeader => {
                let name = site.bus.name_for("code");
                let broker = site.bus.broker();
                let (node, down_for) = if self == Self::KillLeader {
                    (broker.leader_of(&name), Duration::from_secs(5))
                } else {
                    (0, pause * 2)
                };
                broker.kill(node);
                sleep(down_for + pause);
                broker.restart(node);
            }
            Self::FreezeReplica => {
                replica.signal("STOP");
                sleep(Duration::from_millis(8500) + pause);
                replica.signal("CONT");
            }
            Self::CutReplies => {
                site.bus.broker().cut_replies(true);
                sleep(Duration::from_secs(1) + pause * 5);
                site.bus.broker().cut_replies(false);
            }
            Self::DropConnections => {
                site.bus.broker().drop_connections();
                sleep(Duration::from_millis(200));
            }
            Self::DeletePod => {
                replica.kill_and_delete_data();
                sleep(pause);
                replica.restart();
            }
            Self::ScaleDownInOutage => {
                site.bus.broker().kill(0);
                sleep(Duration::from_secs(3) + pause);
                site.replicas.swap(0, chosen);
                site.replicas[1..].iter().for_each(|replica| replica.signal("TERM"));
                for replica in &mut site.replicas[1..] {
                    assert!(replica.await_exit().success());
                    replica.kill_and_delete_data();
                }
                site.bus.broker().restart(0);
                site.replicas[0].await_quiet();
                site.replicas[1..].iter_mut().for_each(Bridge::restart);
            }
            Self::PromoteStandby => {
                drop(site.postgres.remove(0));
                sleep(pause * 4);
                site.postgres[0].promote();
            }
            Self::RestartLedger if site.ledger == LedgerKind::Postgres => {
                site.postgres[0].kill();
                sleep(pause * 6);
                site.postgres[0].restart();
            }
            Self::RestartLedger => {
                let valkey = site.valkey.as_mut().unwrap();
                valkey.kill();
                sleep(pause * 6);
                valkey.restart();
            }
            Self::FillDisk => {
                site.disk.fill();
                // With a shared ledger only the spool writes, so it has to be needed.
                let needs_outage = site.ledger != LedgerKind::Embedded;
                site.bus.server.iter().for_each(|broker| broker.cut_replies(needs_outage));
                sleep(Duration::from_millis(2500) + pause);
                site.bus.server.iter().for_each(|broker| broker.cut_replies(false));
                site.disk.free();
            }
        }
    }
}
