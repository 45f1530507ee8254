//! Bounds the work of explaining why a body fits no branch of an `anyOf` or a `oneOf`.
//!
//! The library collects every error of every branch, which takes exponential time where choices
//! nest. So each choice becomes the condition of an `if`, which is only ever answered yes or no.
//! Its `else` always fails, and names the first error of the branch that was most likely meant.

use std::collections::{BTreeSet, HashMap};

use jsonschema::json::{JsonText, JsonTextNode};
use jsonschema::paths::Location;
use jsonschema::{Draft, Keyword, ValidationError};
use serde_json::{Map, Value, json};

use super::bundle::Bundle;
use super::long_required::{self, Compiled};
use super::shared::home_of;
use super::walk::{free_name, require_also, subschemas};

/// No value passes it. Its own value is the rule to report, or null to leave that to what follows.
pub const KEYWORD: &str = "hookbus:fails";

/// How many `$ref`s and choices are followed to learn what a branch looks like.
const DEEPEST_LOOK: usize = 4;

/// Ways to tell which branch was meant, from the surest to the weakest.
#[derive(Clone, Copy, PartialEq)]
enum Sign {
    /// Its type and its constant members fit, and all that it requires is there.
    HasRequired,
    /// Its type and its constant members fit, and it names every member that is there.
    NamesAll,
    Constants,
    Type,
}

struct Rewriter<'a> {
    /// The definitions as they were.
    originals: &'a Map<String, Value>,
    /// The new definitions, by their home and their text.
    added: HashMap<(String, String), (String, Draft, Value)>,
}

impl Bundle {
    pub(super) fn bound_explanations(&mut self) {
        let mut rewriter = Rewriter { originals: &self.schemas, added: HashMap::new() };
        let mut changed = Vec::new();
        for (name, original) in &self.schemas {
            let mut schema = original.clone();
            rewriter.rewrite(&mut schema, self.drafts[name]);
            changed.extend((schema != *original).then(|| (name.clone(), schema)));
        }
        for (name, draft, schema) in rewriter.added.into_values() {
            self.drafts.insert(name.clone(), draft);
            changed.push((name, schema));
        }
        self.schemas.extend(changed);
    }
}

/// Whether its errors are few, because it looks at nothing inside the value.
fn is_flat(schema: &Value) -> bool {
    schema.get("$ref").is_none() && subschemas(&mut schema.clone()).is_empty()
}

impl<'a> Rewriter<'a> {
    fn rewrite(&mut self, schema: &mut Value, draft: Draft) {
        for keyword in ["anyOf", "oneOf"] {
            let is_deep = |branches: &Vec<Value>| !branches.iter().all(is_flat);
            if schema[keyword].as_array().is_some_and(is_deep)
                && let Some(Value::Array(branches)) =
                    schema.as_object_mut().and_then(|it| it.shift_remove(keyword))
            {
                let choice = self.choice(keyword, branches, draft);
                require_also(schema, choice);
            }
        }
        subschemas(schema).into_iter().for_each(|(_, inner)| self.rewrite(inner, draft));
    }

    /// Gives a reference to it.
    fn define(&mut self, schema: Value, draft: Draft) -> Value {
        let (home, number) = (home_of(draft).unwrap_or_default(), self.added.len());
        let name = || free_name(&format!("choice.{number}"), |it| self.originals.contains_key(it));
        let key = (home.clone(), schema.to_string());
        let (name, ..) = self.added.entry(key).or_insert_with(|| (name(), draft, schema));
        json!({ "$ref": format!("{home}/{name}") })
    }

    fn choice(&mut self, keyword: &str, originals: Vec<Value>, draft: Draft) -> Value {
        let mut branches = Vec::new();
        for original in &originals {
            let mut branch = original.clone();
            let is_reference =
                branch.as_object().is_some_and(|it| it.len() == 1 && it.contains_key("$ref"));
            self.rewrite(&mut branch, draft);
            branches.push(if is_reference { branch } else { self.define(branch, draft) });
        }
        let mut reasons = vec![json!({ KEYWORD: null })];
        if keyword == "oneOf" {
            reasons.push(json!({ "if": { "anyOf": branches }, "then": { KEYWORD: keyword } }));
        }
        // Among those that have what they require, the one that requires the most is the likeliest.
        let mut order: Vec<_> = originals.iter().zip(&branches).collect();
        order.sort_by_key(|(original, _)| {
            std::cmp::Reverse(
                self.parts(original, DEEPEST_LOOK).into_iter().flat_map(required).count(),
            )
        });
        let is_open_question = originals.iter().filter(|it| !is_flat(it)).count() > 1;
        let signs = [Sign::HasRequired, Sign::NamesAll, Sign::Constants, Sign::Type];
        for sign in signs.into_iter().filter(|sign| is_open_question || *sign == Sign::Type) {
            for (original, branch) in &order {
                let look = self.look_of(original, sign, DEEPEST_LOOK);
                reasons.push(json!({ "if": self.define(look, Draft::Draft7), "then": branch }));
            }
        }
        reasons.extend([branches[0].clone(), json!({ KEYWORD: keyword })]);
        // Earlier drafts have no `if`. Only a later one passes on which members were evaluated.
        let draft = if draft == Draft::Draft202012 { draft } else { Draft::Draft7 };
        self.define(json!({ "if": { keyword: branches }, "else": { "allOf": reasons } }), draft)
    }

    /// A schema and those that have to hold with it.
    fn parts<'s>(&self, schema: &'s Value, depth: usize) -> Vec<&'s Value>
    where
        'a: 's,
    {
        let target =
            schema["$ref"].as_str().and_then(|it| self.originals.get(it.rsplit('/').next()?));
        let others = target.into_iter().chain(schema["allOf"].as_array().into_iter().flatten());
        let others = others.filter(|_| depth > 0).flat_map(|other| self.parts(other, depth - 1));
        std::iter::once(schema).chain(others).collect()
    }

    /// A schema that looks no deeper than the value's own members. It only chooses among errors,
    /// so a wrong guess cannot change whether a body passes.
    fn look_of(&self, branch: &Value, sign: Sign, depth: usize) -> Value {
        let parts = self.parts(branch, DEEPEST_LOOK);
        let inner =
            parts.iter().find_map(|part| part["oneOf"].as_array().or(part["anyOf"].as_array()));
        if let Some(inner) = inner.filter(|_| depth > DEEPEST_LOOK / 2) {
            let mut looks: Vec<_> =
                inner.iter().map(|it| self.look_of(it, sign, depth - 1)).collect();
            looks.dedup();
            return json!({ "anyOf": looks });
        }
        let mut look = json!({});
        if let Some(types) = parts.iter().find_map(|part| part.get("type")) {
            look["type"] = types.clone();
        }
        let members = parts.iter().flat_map(|part| part["properties"].as_object()).flatten();
        for (name, member) in members.clone().filter(|_| sign != Sign::Type) {
            let constant = |part: &Value| match part["enum"].as_array() {
                Some(values) if values.len() == 1 => Some(values[0].clone()),
                _ => part.get("const").cloned(),
            };
            if let Some(constant) = self.parts(member, DEEPEST_LOOK).into_iter().find_map(constant)
            {
                look["properties"][name] = json!({ "const": constant });
            }
        }
        let distinct = |names: Vec<&str>| json!(BTreeSet::from_iter(names));
        match sign {
            Sign::HasRequired => {
                look[long_required::KEYWORD] =
                    distinct(parts.iter().copied().flat_map(required).collect())
            }
            Sign::NamesAll if members.clone().next().is_some() => {
                look["propertyNames"]["enum"] =
                    distinct(members.map(|(name, _)| &**name).collect());
            }
            _ => {}
        }
        look
    }
}

/// Also where a long list has been moved under its own keyword.
fn required(schema: &Value) -> impl Iterator<Item = &str> {
    let names = schema["required"].as_array().or(schema["if"][long_required::KEYWORD].as_array());
    names.into_iter().flatten().filter_map(Value::as_str)
}

struct Fails(Option<String>);

pub fn compile<'a>(
    _: &'a Map<String, Value>,
    rule: &'a Value,
    _: Location,
) -> Result<Compiled, ValidationError<'a>> {
    Ok(Box::new(Fails(rule.as_str().map(String::from))))
}

impl<'i> Keyword<'i, JsonText> for Fails {
    fn validate(&self, _: JsonTextNode<'i>) -> Result<(), ValidationError<'i>> {
        self.0.as_ref().map_or(Ok(()), |rule| Err(ValidationError::custom(rule)))
    }

    /// So the search for a reason, which follows it, is skipped when only a yes or no is wanted.
    fn is_valid(&self, _: JsonTextNode<'i>) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use jsonschema::Registry;
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::event::json::scan;
    use crate::schema::compile::compile_all;

    fn value(random: &mut StdRng, depth: usize) -> Value {
        match random.random_range(0..if depth == 0 { 3 } else { 7 }) {
            0 => json!(null),
            1 => json!(random.random_range(0..2)),
            2 => json!("text"),
            3 => (0..random.random_range(0..3)).map(|_| value(random, depth - 1)).collect(),
            _ => {
                let names: Vec<_> = ["a", "b"].into_iter().filter(|_| random.random()).collect();
                names.into_iter().map(|name| (name, value(random, depth - 1))).collect()
            }
        }
    }

    fn schema(random: &mut StdRng, depth: usize) -> Value {
        let mut keywords = Map::new();
        for _ in 0..random.random_range(0..3) {
            let name = *["a", "b"].choose(random).unwrap();
            let (keyword, content) = match random.random_range(0..if depth == 0 { 4 } else { 13 }) {
                0 => ("type", json!(["object", "array", "integer", "null"].choose(random))),
                1 => ("required", json!([name])),
                2 => ("enum", json!([value(random, 0)])),
                3 => ("unevaluatedProperties", json!(false)),
                4 => ("items", json!({ "$ref": "#" })),
                5 => ("not", schema(random, depth - 1)),
                6 | 7 => ("properties", json!({ name: schema(random, depth - 1) })),
                _ => {
                    let branches =
                        (0..random.random_range(1..4)).map(|_| schema(random, depth - 1));
                    let branches = branches.collect();
                    (*["anyOf", "oneOf", "allOf"].choose(random).unwrap(), branches)
                }
            };
            keywords.insert(keyword.into(), content);
        }
        keywords.into()
    }

    #[test]
    fn the_same_bodies_pass_as_before_and_each_that_fails_has_a_reason() {
        let dialects = [
            super::super::DIALECT,
            "http://json-schema.org/draft-07/schema#",
            "http://json-schema.org/draft-04/schema#",
        ];
        for seed in 0..1500 {
            let (random, uri) = (&mut StdRng::seed_from_u64(seed), "hookbus://schemas/a.json");
            let mut original = schema(random, 3);
            original["$schema"] = dialects[seed as usize % 3].into();
            let files = Registry::new().extend([(uri, &original)]).unwrap().prepare().unwrap();
            let rewritten = compile_all(&[uri], &files).remove(0).unwrap();
            let plain = jsonschema::validator_for(&original).unwrap();
            for body in (0..20).map(|_| value(random, 3)) {
                let text = body.to_string();
                let document = scan(text.as_bytes()).unwrap();
                let verdicts = [
                    rewritten.is_valid(document.root()),
                    rewritten.validate(document.root()).is_ok(),
                ];
                assert_eq!(verdicts, [plain.is_valid(&body); 2], "{body} against {original}");
            }
        }
    }
}
