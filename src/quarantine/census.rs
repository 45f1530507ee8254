//! Counts what is in quarantine by source, type and cause.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::event::text::printable;
use crate::event::{Attribute, Received};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub source: String,
    #[serde(rename = "type")]
    pub event_type: String,
    pub cause: String,
}

#[derive(Serialize)]
pub struct Tally {
    #[serde(flatten)]
    pub group: Group,
    pub count: usize,
    pub first_id: String,
}

#[derive(Default)]
pub struct Census(BTreeMap<Group, (usize, String)>);

pub fn event_type(message: &Received) -> &str {
    message
        .attribute(Attribute::Type)
        .and_then(|full| full.split_once('.'))
        .map_or("", |(_, event_type)| event_type)
}

/// One cause in different elements of an array, or at different columns, is one cause.
pub fn general(cause: &str) -> String {
    let (place, rule) =
        cause.split(" at line ").next().unwrap_or(cause).split_once(": ").unwrap_or((cause, ""));
    let tokens: Vec<_> = place
        .split('/')
        .map(|token| if token.parse::<u32>().is_ok() { "*" } else { token })
        .collect();
    let cause =
        if rule.is_empty() { cause.into() } else { format!("{}: {rule}", tokens.join("/")) };
    printable(&cause, usize::MAX).into()
}

fn text(text: Option<&str>) -> String {
    printable(text.unwrap_or("-"), usize::MAX).into()
}

impl Group {
    pub fn of(message: &Received) -> Self {
        let cause = message.attribute(Attribute::QuarantineReason).unwrap_or("no cause given");
        Self {
            source: text(message.source_name()),
            event_type: text(Some(event_type(message))),
            cause: general(cause),
        }
    }
}

impl Census {
    pub fn add(&mut self, message: &Received) {
        let first = || (0, text(message.attribute(Attribute::Id)));
        self.0.entry(Group::of(message)).or_insert_with(first).0 += 1;
    }

    /// In order of source, type and cause.
    pub fn into_tallies(self) -> impl Iterator<Item = Tally> {
        self.0.into_iter().map(|(group, (count, first_id))| Tally { group, count, first_id })
    }
}
