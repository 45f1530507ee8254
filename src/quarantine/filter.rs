//! Chooses among the messages in quarantine.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::census::{Group, event_type};
use crate::event::{Attribute, Received};
use crate::route::matches_any;

/// Which messages in quarantine are meant. Every part that is given has to match.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// Only this source's
    #[arg(long)]
    pub source: Option<String>,
    /// Only this event type, without the sender's name. * stands for any text
    #[arg(long = "type", value_name = "TYPE")]
    pub types: Vec<String>,
    /// Only those whose cause holds this text
    #[arg(long, value_name = "TEXT")]
    pub cause: Option<String>,
    /// Only this delivery ID
    #[arg(long = "id", value_name = "ID")]
    pub ids: Vec<String>,
    /// Exactly one line of a census.
    #[arg(skip)]
    #[serde(skip)]
    pub group: Option<Group>,
    /// Only what had come when that census was taken.
    #[arg(skip)]
    #[serde(skip)]
    pub received_by: Option<Timestamp>,
}

impl Filter {
    pub fn matches(&self, message: &Received) -> bool {
        let text = |attribute| message.attribute(attribute).unwrap_or_default();
        self.source.as_deref().is_none_or(|source| message.source_name() == Some(source))
            && (self.types.is_empty() || matches_any(&self.types, event_type(message)))
            && self
                .cause
                .as_ref()
                .is_none_or(|cause| text(Attribute::QuarantineReason).contains(cause))
            && (self.ids.is_empty() || self.ids.iter().any(|id| id == text(Attribute::Id)))
            && self
                .received_by
                .is_none_or(|by| text(Attribute::Time).parse().is_ok_and(|at: Timestamp| at <= by))
            && self.group.as_ref().is_none_or(|group| *group == Group::of(message))
    }
}
