//! Runs the real binary, posts to it, and reads its bus back with other people's clients.

mod bridge;
mod bus;
mod http;
mod signing;
mod stand_in;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;

pub use bridge::{Bridge, Output, PUBLIC_URL};
pub use bus::{Bus, BusKind, Seen};
pub use http::{Connection, Request, Response};
pub use signing::{
    SECRET, SOURCES, STANDARD_SECRET, github, github_body, mac, now, rfc3339, signed, stripe,
};
pub use stand_in::{StandIn, serve_on_loopback};

pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    &RUNTIME
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    runtime().block_on(future)
}

/// Runs even when the test fails.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Waits for `look` to give something.
#[track_caller]
pub fn eventually<T>(what: &str, seconds: u64, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(seconds);
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "not within {seconds} s: {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// `HOOKBUS_TEST_SIZE=full` runs the long tests at the size that the docs report.
pub fn sized<T>(short: T, full: T) -> T {
    if std::env::var("HOOKBUS_TEST_SIZE").is_ok_and(|size| size == "full") { full } else { short }
}

/// Makes a test of each function for each kind of bus.
macro_rules! on_each {
    ([$($module:ident),+] $tests:tt) => { $($crate::harness::on_each!(@module $module $tests);)+ };
    (@module file $tests:tt) => { $crate::harness::on_each!(@tests file File $tests); };
    (@module nats $tests:tt) => { #[cfg(feature = "nats")] $crate::harness::on_each!(@tests nats Nats $tests); };
    (@module kafka $tests:tt) => { #[cfg(feature = "kafka")] $crate::harness::on_each!(@tests kafka Kafka $tests); };
    (@module rabbitmq $tests:tt) => { #[cfg(feature = "rabbitmq")] $crate::harness::on_each!(@tests rabbitmq RabbitMq $tests); };
    (@tests $module:ident $kind:ident [$($test:ident),+ $(,)?]) => {
        mod $module {
            $(#[test] fn $test() { super::$test($crate::harness::BusKind::$kind) })+
        }
    };
}
pub(crate) use on_each;
