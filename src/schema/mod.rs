//! JSON Schemas: which one applies to an event, and whether the event passes it.

mod bundle;
mod choices;
mod compile;
mod failure;
pub mod import;
mod infer;
mod load;
mod locate;
mod long_required;
mod shared;
mod store;
mod walk;

use std::collections::HashMap;
use std::sync::Arc;

use jsonschema::Validator;
use jsonschema::json::{JsonText, JsonTextNode};
use serde_json::Value;

pub use bundle::bundle;
pub use infer::Shape;
pub use load::Library;
pub use store::{Files, is_file_name, store};
pub use walk::free_name;

pub const DEFAULT: &str = "_default";

/// The draft of the schemas that hookbus writes.
const DIALECT: &str = "https://json-schema.org/draft/2020-12/schema";

pub struct Schema {
    /// The `dataschema` of a message that passed.
    pub uri: Arc<str>,
    validator: Validator<JsonText>,
}

impl Schema {
    /// A sender's built-in schema.
    pub fn envelope(sender: &str, schema: &Value) -> Arc<Self> {
        let validator = jsonschema::options_for::<JsonText>()
            .offline()
            .build(schema)
            .expect("the tests compile every envelope");
        Arc::new(Self { uri: format!("hookbus://built-in/{sender}.json").into(), validator })
    }

    /// The error is the place and rule that failed, and never holds a value.
    pub fn validate(&self, body: JsonTextNode<'_>) -> Result<(), String> {
        if self.validator.is_valid(body) {
            return Ok(());
        }
        self.validator.validate(body).map_err(|error| failure::describe(&error, body))
    }
}

/// The schemas of one folder, by event type.
pub type Folder = HashMap<String, Arc<Schema>>;

/// The schemas of one source.
pub struct Schemas {
    /// The source's own folder, then its sender's.
    pub folders: Vec<Arc<Folder>>,
    pub envelope: Arc<Schema>,
}

impl Schemas {
    /// `None` if only the envelope covers this type. No file is opened: the type is outside text.
    pub fn find(&self, event_type: &str) -> Option<&Arc<Schema>> {
        let prefixes =
            std::iter::successors(Some(event_type), |name| Some(name.rsplit_once('.')?.0));
        self.folders
            .iter()
            .find_map(|folder| prefixes.clone().chain([DEFAULT]).find_map(|name| folder.get(name)))
    }
}
