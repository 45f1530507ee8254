//! How a delivery ended, in the closed sets of words that answers, logs and metric labels share.

use tokio::time::Instant;

use crate::event::Position;

/// What became of a delivery.
#[derive(Debug, Clone)]
pub struct Report {
    pub outcome: Outcome,
    pub cause: Option<String>,
    pub position: Option<Position>,
    pub claimed_at: Option<Instant>,
    pub confirmed_at: Option<Instant>,
}

impl From<Outcome> for Report {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, cause: None, position: None, claimed_at: None, confirmed_at: None }
    }
}

/// Ordered so that a batch's outcome is the greatest of its elements'.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Handshake,
    Ignored,
    Duplicate,
    Published,
    Quarantined,
    Spooled,
    Unavailable,
    Rejected,
}

impl Outcome {
    pub const ALL: [Self; 8] = [
        Self::Handshake,
        Self::Ignored,
        Self::Duplicate,
        Self::Published,
        Self::Quarantined,
        Self::Spooled,
        Self::Unavailable,
        Self::Rejected,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Handshake => "handshake",
            Self::Ignored => "ignored",
            Self::Duplicate => "duplicate",
            Self::Published => "published",
            Self::Quarantined => "quarantined",
            Self::Spooled => "spooled",
            Self::Unavailable => "unavailable",
            Self::Rejected => "rejected",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rejection {
    MissingSignature,
    MalformedSignature,
    WrongSignature,
    StaleTimestamp,
    AddressNotAllowed,
    MethodNotAllowed,
    /// The body came too slowly, or broke off.
    IncompleteBody,
    BodyTooLarge,
}

impl Rejection {
    pub const ALL: [Self; 8] = [
        Self::MissingSignature,
        Self::MalformedSignature,
        Self::WrongSignature,
        Self::StaleTimestamp,
        Self::AddressNotAllowed,
        Self::MethodNotAllowed,
        Self::IncompleteBody,
        Self::BodyTooLarge,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::MissingSignature => "missing_signature",
            Self::MalformedSignature => "malformed_signature",
            Self::WrongSignature => "wrong_signature",
            Self::StaleTimestamp => "stale_timestamp",
            Self::AddressNotAllowed => "address_not_allowed",
            Self::MethodNotAllowed => "method_not_allowed",
            Self::IncompleteBody => "incomplete_body",
            Self::BodyTooLarge => "body_too_large",
        }
    }
}
