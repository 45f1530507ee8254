//! An outcome as an HTTP response, a log line and a count.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderName, HeaderValue, StatusCode};
use http_body_util::Full;

use crate::event::Event;
use crate::outcome::{Outcome, Rejection, Report};
use crate::sender::Reply;
use crate::source::Source;

pub type Response = http::Response<Full<Bytes>>;

const OUTCOME: HeaderName = HeaderName::from_static("hookbus-outcome");

/// Zendesk retries only if this is short.
const RETRY_AFTER_SECONDS: &str = "10";

pub enum Answer {
    Handshake(Reply),
    /// The worst outcome among the request's deliveries.
    Handled(Outcome),
    Rejected(Rejection),
}

impl Answer {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Handshake(_) => Outcome::Handshake,
            Self::Handled(outcome) => *outcome,
            Self::Rejected(_) => Outcome::Rejected,
        }
    }

    pub fn status(&self, source: &Source) -> StatusCode {
        use {Outcome::*, Rejection::*};
        match self {
            Self::Handshake(reply) => reply.status,
            Self::Handled(Handshake | Ignored | Duplicate | Published | Quarantined) => {
                source.sender.profile().success.status
            }
            Self::Handled(Spooled | Unavailable) => StatusCode::SERVICE_UNAVAILABLE,
            // One reply for all causes, so that a forger learns nothing.
            Self::Handled(Rejected)
            | Self::Rejected(
                MissingSignature | MalformedSignature | WrongSignature | StaleTimestamp,
            ) => StatusCode::UNAUTHORIZED,
            Self::Rejected(AddressNotAllowed) => StatusCode::FORBIDDEN,
            Self::Rejected(MethodNotAllowed) => StatusCode::METHOD_NOT_ALLOWED,
            Self::Rejected(IncompleteBody) => StatusCode::REQUEST_TIMEOUT,
            Self::Rejected(BodyTooLarge) => StatusCode::PAYLOAD_TOO_LARGE,
        }
    }

    pub fn into_response(self, source: &Source) -> Response {
        let (status, outcome) = (self.status(source), self.outcome());
        let reply = match self {
            Self::Handshake(reply) => reply,
            _ if status.is_success() => source.sender.profile().success.clone(),
            _ => Reply::EMPTY,
        };
        let mut response = with_status(status, reply.body);
        let headers = [
            Some((OUTCOME, outcome.name())),
            reply.content_type.map(|content_type| (CONTENT_TYPE, content_type)),
            (status == StatusCode::SERVICE_UNAVAILABLE)
                .then_some((RETRY_AFTER, RETRY_AFTER_SECONDS)),
            (status == StatusCode::METHOD_NOT_ALLOWED)
                .then_some((ALLOW, source.sender.profile().methods)),
        ];
        let own =
            reply.headers.into_iter().map(|(name, value)| (HeaderName::from_static(name), value));
        for (name, value) in headers.into_iter().flatten().chain(own) {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    }

    /// One line and one count, for each of a request's deliveries or else for the request.
    pub fn account(
        &self,
        source: &Source,
        about: Option<&Event>,
        report: &Report,
        latency: Duration,
    ) {
        let cause = match self {
            Self::Rejected(rejection) => {
                source.metrics.rejected(*rejection);
                Some(rejection.name())
            }
            _ => {
                source.metrics.answered(report.outcome, latency);
                report.cause.as_deref()
            }
        };
        crate::telemetry::log::of_outcome!(
            report.outcome,
            source = &*source.name,
            id = about.map(|event| event.id.as_str()),
            r#type = about.map(|event| event.event_type.as_str()),
            outcome = report.outcome.name(),
            status = self.status(source).as_u16(),
            latency_ms = latency.as_micros() as f64 / 1000.0,
            cause,
            "delivery"
        );
    }
}

pub fn with_status(status: StatusCode, body: Bytes) -> Response {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response
}
