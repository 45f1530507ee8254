//! The kinds of message that a source publishes, and where each may go.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::event::Destination;
use crate::route::matches_any;
use crate::schema::{DEFAULT, Schema};
use crate::source::{Source, SourceConfig};

pub struct Kind<'a> {
    pub source: &'a Source,
    pub covers: Covers<'a>,
    /// `None` where a body need not pass any.
    pub schema: Option<&'a Arc<Schema>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Covers<'a> {
    /// This event type, and the longer ones that have no schema of their own.
    Type(&'a str),
    OtherTypes,
    /// Events that failed a schema which only observes.
    Observed,
    Quarantined,
}

impl<'a> Kind<'a> {
    pub fn all_of(source: &'a Source, config: &SourceConfig) -> Vec<Self> {
        let schemas = &source.schemas;
        // A file in the source's own folder may hide one in its sender's.
        let applies =
            |name, schema| schemas.find(name).is_some_and(|found| Arc::ptr_eq(found, schema));
        let files = schemas.folders.iter().flat_map(|folder| folder.iter());
        let types: BTreeSet<_> = files
            .filter(|(name, schema)| applies(name.as_str(), *schema))
            .map(|(name, _)| name.as_str())
            .filter(|name| *name != DEFAULT && !source.routes.ignores(name))
            .collect();
        let kind = |covers, schema| Self { source, covers, schema };
        let mut kinds: Vec<_> =
            types.into_iter().map(|name| kind(Covers::Type(name), schemas.find(name))).collect();
        let envelope = (!config.require_schema).then_some(&schemas.envelope);
        if let Some(schema) = schemas.find(DEFAULT).or(envelope) {
            kinds.push(kind(Covers::OtherTypes, Some(schema)));
        }
        if !config.observe.is_empty() {
            kinds.push(kind(Covers::Observed, None));
        }
        kinds.push(kind(Covers::Quarantined, None));
        kinds
    }

    pub fn name(&self) -> String {
        let last = match self.covers {
            Covers::Type(name) => name,
            Covers::OtherTypes => "_other",
            Covers::Observed => "_observed",
            Covers::Quarantined => "_quarantined",
        };
        format!("{}.{last}", self.source.name)
    }

    /// The URI of its schema, if that is in the schemas folder.
    pub fn file(&self) -> Option<&'a str> {
        let schema =
            self.schema.filter(|schema| !Arc::ptr_eq(schema, &self.source.schemas.envelope));
        schema.map(|schema| &*schema.uri)
    }

    /// Errs towards too many: a route's pattern may match a type that never occurs.
    pub fn destinations(&self) -> Vec<&'a Destination> {
        let routes = &self.source.routes;
        let name = match self.covers {
            Covers::Type(name) => name,
            Covers::Quarantined => return vec![&routes.quarantine],
            _ => return routes.reachable().map(|route| &route.destination).collect(),
        };
        let longer = format!("{name}.");
        let may_match_longer = |pattern: &String| match pattern.split_once('*') {
            Some((start, _)) => longer.starts_with(start) || start.starts_with(&longer),
            None => pattern.starts_with(&longer),
        };
        let mut found = vec![&routes.find(name).destination];
        for route in routes.reachable() {
            if route.types.iter().any(may_match_longer) {
                found.push(&route.destination);
            }
            // Only a star matches a star, so this route leaves no longer type to the next.
            if matches_any(&route.types, &format!("{longer}*")) {
                break;
            }
        }
        found
    }
}
