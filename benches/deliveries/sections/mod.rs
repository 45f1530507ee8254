//! A file for each section of the report.

mod forged;
mod inspector;
mod latency;
mod ledger;
mod peers;
mod postgres;
mod sizes;
pub mod wide;

use crate::plan::Plan;

type Section = (&'static str, fn(&Plan));

pub const ALL: [Section; 8] = [
    ("peers", peers::run),
    ("latency", latency::run),
    ("ledger", ledger::run),
    ("postgres", postgres::run),
    ("forged", forged::run),
    ("sizes", sizes::run),
    ("wide", wide::run),
    ("inspector", inspector::run),
];
