//! A file for each section of the report.

mod forged;
mod inspector;
mod latency;
mod ledger;
mod neighbours;
mod peers;
mod postgres;
mod sizes;
pub mod wide;

use crate::plan::Plan;

type Section = (&'static str, fn(&Plan));

pub const ALL: [Section; 9] = [
    ("peers", peers::run),
    ("latency", latency::run),
    ("ledger", ledger::run),
    ("postgres", postgres::run),
    ("neighbours", neighbours::run),
    ("forged", forged::run),
    ("sizes", sizes::run),
    ("wide", wide::run),
    ("inspector", inspector::run),
];
