//! A request to a known source, and the trail that it leaves.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use jiff::Timestamp;
use tokio::time::Instant;

use super::Front;
use super::answer::Answer;
use crate::capture::{FlatHead, Handled, Record, Times};
use crate::outcome::{Outcome, Report};
use crate::sender::Head;
use crate::source::{Delivery, Source};

pub struct Visit {
    pub source: Arc<Source>,
    pub parts: Parts,
    pub peer: IpAddr,
    pub started: Instant,
    pub received_at: Timestamp,
}

/// How far a request has come.
#[derive(Default)]
pub struct Trail {
    pub times: Times,
    pub body_bytes: Option<usize>,
    /// Only while bodies are captured, since it holds a share of the memory budget.
    pub body: Option<Bytes>,
}

impl Visit {
    pub fn head(&self) -> Head<'_> {
        self.source.head(&self.parts)
    }

    /// For a request that gives no deliveries.
    pub fn end(&self, front: &Front, answer: Answer, trail: Trail) -> Answer {
        self.end_because(front, answer, None, trail)
    }

    pub fn end_unavailable(&self, front: &Front, cause: String, trail: Trail) -> Answer {
        self.end_because(front, Answer::Handled(Outcome::Unavailable), Some(cause), trail)
    }

    fn end_because(
        &self,
        front: &Front,
        answer: Answer,
        cause: Option<String>,
        trail: Trail,
    ) -> Answer {
        let (report, now) = (Report { cause, ..answer.outcome().into() }, Instant::now());
        answer.account(&self.source, None, &report, now - self.started);
        if front.services.capture.is_on() {
            let record = Record { cause: report.cause, ..self.record(&answer, trail, now) };
            front.services.capture.keep(record);
        }
        answer
    }

    pub fn end_with(
        &self,
        front: &Front,
        reports: Vec<(Arc<Delivery>, Report)>,
        trail: Trail,
    ) -> Answer {
        let worst = reports.iter().map(|(_, report)| report.outcome).max();
        let (answer, now) =
            (Answer::Handled(worst.unwrap_or(Outcome::Unavailable)), Instant::now());
        for (delivery, report) in &reports {
            answer.account(&self.source, Some(delivery.event()), report, now - self.started);
            front.tracer.finish(
                delivery.event(),
                report.outcome,
                report.position.as_ref(),
                answer.status(&self.source).as_u16(),
            );
        }
        if front.services.capture.is_on() {
            front.services.capture.keep(Record {
                delivery_count: reports.len(),
                deliveries: reports
                    .into_iter()
                    .map(|(it, report)| Handled::of(it, report))
                    .collect(),
                ..self.record(&answer, trail, now)
            });
        }
        answer
    }

    fn record(&self, answer: &Answer, trail: Trail, ended: Instant) -> Record {
        Record {
            source: self.source.name.clone(),
            sender: self.source.sender,
            head: FlatHead::of(&self.parts),
            peer: Some(self.peer),
            received_at: self.received_at,
            started: self.started,
            times: trail.times,
            ended,
            status: Some(answer.status(&self.source)),
            outcome: answer.outcome(),
            rejection: if let Answer::Rejected(rejection) = answer {
                Some(*rejection)
            } else {
                None
            },
            cause: None,
            body_bytes: trail.body_bytes,
            body: trail.body,
            is_too_big: false,
            deliveries: Vec::new(),
            delivery_count: 0,
        }
    }
}
