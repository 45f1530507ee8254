//! What a body may have been before something on its way wrote it anew.

use std::fmt::Write;
use std::io::Read;

use crate::event::text::without_bom;
use crate::json_text::{self, Kind, Layout};

/// Each guess costs a pass over the body.
pub const MAX_BYTES: usize = 1 << 20;

const LAYOUTS: [Layout; 5] =
    [Layout::AsItIs, Layout::Compact, Layout::Indented(2), Layout::Indented(4), Layout::Spaced];

/// What JSON writers escape though they need not: nothing, or as Python, PHP and Go do.
const ESCAPES: [fn(char) -> bool; 4] = [
    |_| false,
    |c| !c.is_ascii(),
    |c| !c.is_ascii() || c == '/',
    |c| matches!(c, '<' | '>' | '&' | '\u{2028}' | '\u{2029}'),
];

pub fn inflated(body: &[u8]) -> Option<Vec<u8>> {
    let (mut bytes, gzip) = (Vec::new(), flate2::bufread::MultiGzDecoder::new(body));
    gzip.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).ok()?;
    (!bytes.is_empty() && bytes.len() <= MAX_BYTES).then_some(bytes)
}

/// The guesses, each with what would have been done to it.
pub fn originals(body: &[u8]) -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    let text = str::from_utf8(body).ok().filter(|_| body.len() <= MAX_BYTES);
    let edits = text.into_iter().flat_map(|text| {
        [
            ("added a line break to the body", text.trim_end_matches(['\r', '\n']).into()),
            ("took the final line break off the body", format!("{text}\n")),
            ("changed the body's line endings", text.replace("\r\n", "\n")),
            ("changed the body's line endings", text.replace('\n', "\r\n")),
            ("put a byte order mark before the body", without_bom(text).into()),
        ]
    });
    let json = text.into_iter().filter(|text| json_text::looks_like_json(text.as_bytes()));
    let rewritten = json.flat_map(|text| {
        let escapes = [None].into_iter().chain(ESCAPES.map(Some));
        escapes
            .flat_map(move |escapes| LAYOUTS.map(|layout| rewrite(text, layout, escapes)))
            .flat_map(|json| [format!("{json}\n"), json])
            .map(|json| ("re-encoded the JSON", json))
    });
    let texts = edits.chain(rewritten).map(|(change, text)| (change, text.into_bytes()));
    inflated(body).map(|bytes| ("compressed the body", bytes)).into_iter().chain(texts)
}

fn rewrite(json: &str, layout: Layout, escapes: Option<fn(char) -> bool>) -> String {
    let mut out = String::with_capacity(json.len());
    for (gap, token) in json_text::laid_out(json.as_bytes(), layout) {
        // Indenting a forged body could make it 65 times as long.
        if out.len() > 4 * MAX_BYTES {
            break;
        }
        let written = json.get(token.span).unwrap_or_default();
        out += gap;
        match escapes.filter(|_| token.kind == Kind::Text) {
            Some(escapes) => push_string(&mut out, written, escapes),
            None => out += written,
        }
    }
    out
}

fn push_string(out: &mut String, written: &str, escapes: fn(char) -> bool) {
    let plainest = serde_json::from_str::<serde_json::Value>(written).map(|text| text.to_string());
    for c in plainest.as_deref().unwrap_or(written).chars() {
        match c {
            _ if !escapes(c) => out.push(c),
            '/' => *out += "\\/",
            _ => c.encode_utf16(&mut [0; 2]).iter().for_each(|unit| {
                let _ = write!(out, "\\u{unit:04x}");
            }),
        }
    }
}
