//! Measures hookbus against its targets, on real brokers, and prints a Markdown table for each
//! section. `cargo bench -- --help` says how to pick sections and sizes.

mod chart;
mod corpus;
mod distance;
#[allow(unused, reason = "shared with the tests")]
#[path = "../../tests/it/harness/mod.rs"]
mod harness;
mod load;
mod plan;
mod program;
mod relay;
mod rounds;
mod sections;
#[allow(unused, reason = "shared with the tests")]
#[path = "../../tests/it/servers/mod.rs"]
mod servers;
mod signer;
mod stage;
#[allow(unused, reason = "shared with the tests")]
#[path = "../../tests/it/pull/stand_ins/mod.rs"]
mod stand_ins;
mod table;
mod usage;

use std::process::ExitCode;
use std::time::Instant;

use plan::Plan;

// The same as hookbus's, so that the relay is not the slower for it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> anyhow::Result<ExitCode> {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if let [flag, threads, broker, url, port] = &words[..]
        && flag == relay::FLAG
    {
        relay::run(threads, broker, url, port.parse()?)?;
        return Ok(ExitCode::SUCCESS);
    }
    if words.iter().any(|word| word == "--help") {
        println!("{}", plan::help());
        return Ok(ExitCode::SUCCESS);
    }
    let plan = Plan::new(words)?;

    if plan.is_smoke || cfg!(debug_assertions) {
        println!("Tiny sizes or a debug build: these figures only show that the benchmark runs.\n");
    }
    for (name, run) in sections::ALL {
        if plan.picks(name) {
            let started = Instant::now();
            println!("## {name}\n");
            if let Err(failure) = table::attempt(|| run(&plan)) {
                println!("{failure}\n");
            }
            eprintln!("{name} took {:.0?}", started.elapsed());
        }
    }
    Ok(if table::anything_failed() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
