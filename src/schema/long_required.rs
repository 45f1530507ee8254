//! A long `required` list in one pass over the object.
//!
//! The library looks each name up, and in JSON text every look-up walks the members. GitHub's and
//! Stripe's objects have up to 80 of them.

use std::collections::HashSet;

use jsonschema::json::{JsonText, JsonTextNode, Node, Object};
use jsonschema::paths::Location;
use jsonschema::{Keyword, ValidationError};
use serde_json::{Map, Value, json};

pub const KEYWORD: &str = "hookbus:required";

/// Up to this many the library needs one pass too.
const SHORT: usize = 16;
/// And up to this many where no other members are allowed.
const SHORT_IF_CLOSED: usize = 64;

/// The real `required` runs only after the quick one has failed, and says what is missing.
pub fn speed_up(schema: &mut Value) {
    let short = if schema["additionalProperties"] == false { SHORT_IF_CLOSED } else { SHORT };
    // Draft 7 ignores what stands beside a `$ref`, and moving it would change that.
    if schema.get("$ref").is_none()
        && schema["required"].as_array().is_some_and(|names| names.len() > short)
        && let Some(names) = schema.as_object_mut().and_then(|own| own.shift_remove("required"))
    {
        // First, as the library has it: a missing member is the more telling cause.
        let required = json!({ "if": { KEYWORD: names }, "else": { "required": names } });
        *schema = Value::from_iter([("allOf", vec![required, schema.take()])]);
    }
}

struct Names(HashSet<String, foldhash::fast::RandomState>);

pub type Compiled = Box<dyn for<'i> Keyword<'i, JsonText>>;

pub fn compile<'a>(
    _: &'a Map<String, Value>,
    names: &'a Value,
    _: Location,
) -> Result<Compiled, ValidationError<'a>> {
    let names = names.as_array().into_iter().flatten().filter_map(Value::as_str);
    Ok(Box::new(Names(names.map(String::from).collect())))
}

impl<'i> Keyword<'i, JsonText> for Names {
    fn validate(&self, instance: JsonTextNode<'i>) -> Result<(), ValidationError<'i>> {
        self.is_valid(instance).then_some(()).ok_or_else(|| ValidationError::custom("required"))
    }

    /// A name that the text repeats is one member.
    fn is_valid(&self, instance: JsonTextNode<'i>) -> bool {
        instance.as_object().is_none_or(|object| {
            let found = object.members().filter(|(name, _)| self.0.contains(&**name));
            found.count() == self.0.len()
        })
    }
}
