//! Says why a body failed its schema, without quoting any value.

use jsonschema::JsonType;
use jsonschema::ValidationError;
use jsonschema::error::{TypeKind, ValidationErrorKind as Kind};
use jsonschema::json::{JsonTextNode, Node};

use crate::event::json::{Json, pointer_to};
use crate::event::text::printable;

pub fn describe(error: &ValidationError<'_>, body: JsonTextNode<'_>) -> String {
    let error = telling(error);
    let mut pointer = error.instance_path().to_string();
    let mut member = |name: &str| pointer = pointer_to(&pointer, name);
    let rule = match error.kind() {
        Kind::Required { property } => {
            member(property.as_str().unwrap_or_default());
            "required, but missing".into()
        }
        Kind::AdditionalProperties { unexpected } | Kind::UnevaluatedProperties { unexpected } => {
            member(unexpected.first().map_or("", String::as_str));
            format!("not allowed by {}", error.kind().keyword())
        }
        Kind::Type { kind } => {
            let wanted: Vec<_> = match kind {
                TypeKind::Single(wanted) => vec![named(*wanted)],
                TypeKind::Multiple(wanted) => wanted.iter().map(named).collect(),
            };
            // The error's own copy of the value would be built whole, however large it is.
            let value = Json(Some(body)).at(error.instance_path().as_str()).0;
            let found = value.map_or_else(|| "it".into(), |value| named(type_of(value)));
            format!("{found} is not {} (type)", wanted.join(" or "))
        }
        Kind::Format { format } => format!("not in the format {format}"),
        Kind::Custom { message, .. } => format!("fails {message}"),
        other => format!("fails {}", other.keyword()),
    };
    let pointer = if pointer.is_empty() { "(root)".into() } else { printable(&pointer, 160) };
    format!("{pointer}: {}", printable(&rule, 90))
}

/// Of the branches of a `oneOf` or `anyOf`, the one that the body most nearly fits.
fn telling<'e, 'a>(error: &'e ValidationError<'a>) -> &'e ValidationError<'a> {
    let (Kind::AnyOf { context } | Kind::OneOfNotValid { context }) = error.kind() else {
        return error;
    };
    let depth = |error: &ValidationError<'_>| error.instance_path().as_str().matches('/').count();
    let here = depth(error);
    // A branch of another type, or for another value of a member such as `action`, was not meant.
    let rules_out = |error: &ValidationError<'_>| match error.kind() {
        Kind::Type { .. } => depth(error) == here,
        Kind::Constant { .. } | Kind::Enum { .. } => depth(error) == here + 1,
        _ => false,
    };
    let nearest = context.iter().min_by_key(|branch| (branch.iter().any(rules_out), branch.len()));
    nearest.and_then(|branch| branch.first()).map_or(error, |inner| telling(inner))
}

fn type_of(value: JsonTextNode<'_>) -> JsonType {
    match value.as_number() {
        Some(number) if !number.is_f64() => JsonType::Integer,
        _ => value.json_type(),
    }
}

fn named(json_type: JsonType) -> String {
    match json_type {
        JsonType::Null => "null".into(),
        JsonType::Array | JsonType::Integer | JsonType::Object => format!("an {json_type}"),
        _ => format!("a {json_type}"),
    }
}
