//! Lets the fault campaign kill the process at a chosen step. Release builds leave it out.

/// With `HOOKBUS_CRASH_AT=<step>:<n>`, the n-th pass through that step is a kill -9. With
/// `HOOKBUS_CRASH_BY_PANIC` set as well, it is a panic.
#[cfg(any(debug_assertions, feature = "fault-injection"))]
pub fn pass(step: &str) {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    use rustix::process::{Signal, getpid, kill_process};

    static PLAN: LazyLock<Option<(String, AtomicU64)>> = LazyLock::new(|| {
        let plan = std::env::var("HOOKBUS_CRASH_AT").ok()?;
        let (step, passes) = plan.split_once(':')?;
        Some((step.to_owned(), AtomicU64::new(passes.parse().ok()?)))
    });

    if let Some((planned, passes_left)) = &*PLAN
        && planned == step
        && passes_left.fetch_sub(1, Ordering::Relaxed) == 1
    {
        assert!(std::env::var_os("HOOKBUS_CRASH_BY_PANIC").is_none(), "told to panic at {step}");
        let _ = kill_process(getpid(), Signal::KILL);
    }
}

#[cfg(not(any(debug_assertions, feature = "fault-injection")))]
pub fn pass(_step: &str) {}
