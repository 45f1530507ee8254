//! A captured body, a part at a time, so that the page does the same work for any size.

use std::ops::Range;

use axum::Json;
use axum::extract::State;
use axum::response::IntoResponse;
use bytes::Bytes;
use http::StatusCode;
use http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Answer, Named, Query, Refusal, mask};
use crate::admin::Admin;
use crate::capture::{Handled, Record};
use crate::json_text::{self, Layout};
use crate::outcome::Outcome;
use crate::source::Verdict;

const PART_BYTES: usize = 32 << 10;

/// The error says why it is not there, and what to do about that.
pub fn of(admin: &Admin, record: &Record) -> Result<Bytes, &'static str> {
    record.body.clone().filter(|_| admin.inspector.capture.keeps_bodies()).ok_or(match record.body_bytes {
        None => "The body was not read: the request was answered without it.",
        _ if record.outcome == Outcome::Handshake => {
            "A handshake's body is not kept, since it may bring a secret."
        }
        _ if record.is_too_big => {
            "The body is too big to keep. Raise `inspector.memory` to over four times its size."
        }
        _ if admin.inspector.capture.keeps_bodies() => {
            "Bodies were not captured yet when this came. Have it sent again."
        }
        _ => {
            "Bodies are not captured. Set `bodies = true` under `[inspector]`, which needs no restart, and have it sent again."
        }
    })
}

pub fn schema_error(handled: &Handled) -> Option<&str> {
    if let Verdict::Quarantine { reason } = &handled.verdict { Some(reason) } else { None }
}

pub fn delivery_at(record: &Record, index: usize) -> Result<&Handled, Refusal> {
    let none = Refusal::new(StatusCode::NOT_FOUND, "the request has no such delivery");
    record.deliveries.get(index).ok_or(none)
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wanted {
    view: View,
    delivery: usize,
    part: Option<usize>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum View {
    /// The JSON that is published, indented.
    #[default]
    Formatted,
    /// The bytes that arrived.
    Raw,
}

pub async fn part(
    State(admin): State<Admin>,
    Named { record, .. }: Named,
    Query(wanted): Query<Wanted>,
) -> Answer {
    let raw = of(&admin, &record).map_err(Refusal::conflict)?;
    let handled = (!record.deliveries.is_empty()).then(|| delivery_at(&record, wanted.delivery));
    let handled = handled.transpose()?;
    let content = handled.map_or(&raw, |handled| &handled.event.body);
    let body = if wanted.view == View::Raw { &raw } else { content }.clone();
    // An error's place is in the content, which a form or a batch does not equal.
    let error = handled.and_then(schema_error).filter(|_| body.len() == content.len());
    let (error, record) = (error.map(String::from), record.clone());
    let render = move || {
        let body = mask::body(&record, body);
        let is_indented = wanted.view == View::Formatted && json_text::looks_like_json(&body);
        let layout = if is_indented { Layout::Indented(2) } else { Layout::AsItIs };
        render(&body, layout, wanted.part, error.and_then(|error| place_of(&body, &error)))
    };
    Ok(Json(admin.inspector.work(render).await?))
}

/// Where a quarantine reason points: a JSON pointer, or a syntax error's line and column.
fn place_of(body: &[u8], reason: &str) -> Option<Range<usize>> {
    if let Some(syntax) = reason.strip_prefix("not JSON: ") {
        let (line, column) = syntax.rsplit_once(" at line ")?.1.split_once(" column ")?;
        let (line, column) = (line.parse::<usize>().ok()?, column.parse::<usize>().ok()?);
        let before = body.split_inclusive(|byte| *byte == b'\n').take(line.saturating_sub(1));
        let offset = before.map(<[u8]>::len).sum::<usize>() + column.saturating_sub(1);
        let offset = offset.min(body.trim_ascii_end().len().checked_sub(1)?);
        return Some(offset..offset + 1);
    }
    match reason.rsplit_once(": ")?.0 {
        "(root)" => json_text::find(body, ""),
        pointer => json_text::find(body, Some(pointer).filter(|it| it.starts_with('/'))?),
    }
}

fn render(body: &[u8], layout: Layout, part: Option<usize>, mark: Option<Range<usize>>) -> Value {
    let parts = body.len().div_ceil(PART_BYTES).max(1);
    let marked_part = mark.as_ref().map(|mark| mark.start / PART_BYTES);
    let part = part.or(marked_part).unwrap_or(0).min(parts - 1);
    // Not in the middle of a character.
    let boundary = |offset: usize| {
        let is_start = |at: &usize| body.get(*at).is_none_or(|byte| byte & 0xc0 != 0x80);
        (offset..offset + 4).find(is_start).unwrap_or(offset).min(body.len())
    };
    let (from, to) = (boundary(part * PART_BYTES), boundary((part + 1) * PART_BYTES));
    let mark = mark.unwrap_or(usize::MAX..usize::MAX);
    let mut pieces = [Vec::new(), Vec::new(), Vec::new()];
    let tokens = json_text::laid_out(body, layout).skip_while(|(_, token)| token.span.end <= from);
    for (gap, token) in tokens.take_while(|(_, token)| token.span.start < to) {
        let piece =
            usize::from(token.span.end > mark.start) + usize::from(token.span.start >= mark.end);
        if token.span.start >= from {
            pieces[if piece == 1 { 0 } else { piece }].extend(gap.bytes());
        }
        pieces[piece].extend(&body[token.span.start.max(from)..token.span.end.min(to)]);
    }
    let is_text = pieces.iter().all(|piece| str::from_utf8(piece).is_ok());
    let [before, marked, after] = pieces.each_ref().map(|piece| String::from_utf8_lossy(piece));
    json!({
        "bytes": body.len(),
        "part": part,
        "parts": parts,
        "marked_part": marked_part,
        "is_text": is_text,
        "before": before,
        "marked": marked,
        "after": after,
    })
}

pub async fn download(
    State(admin): State<Admin>,
    Named { record, .. }: Named,
) -> Result<impl IntoResponse, Refusal> {
    let body = of(&admin, &record).map_err(Refusal::conflict)?;
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (CONTENT_DISPOSITION, "attachment; filename=body.bin"),
    ];
    Ok((headers, admin.inspector.work(move || mask::body(&record, body)).await?))
}
