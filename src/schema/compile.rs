//! Compiles many schemas so that they share the definitions that they refer to.
//!
//! The library compiles a definition again for each validator, and within one `build_map` again
//! for each chain of files that leads to it. So the schemas are first copied into one document
//! for each draft.
//! Without that, Stripe's set takes over a gigabyte.

use jsonschema::json::JsonText;
use jsonschema::{PatternCache, PatternOptions, Registry, ValidationError, Validator};
use serde_json::{Map, json};

use super::bundle::{Bundle, Purpose};
use super::{choices, long_required};

type Compiled = Result<Validator<JsonText>, ValidationError<'static>>;

/// One result for each URI, in order. Patterns run in linear time, unless a schema has one that
/// needs lookaround or a backreference.
pub fn compile_all(uris: &[&str], files: &Registry<'_>) -> Vec<Compiled> {
    let bundled = bundled(uris, files);
    let registry = bundled.as_ref().map_or(files, |(registry, _)| registry);
    let target = |index: usize| bundled.as_ref().map_or(uris[index], |(_, all)| &all[index]);
    let patterns = PatternCache::new();
    let options = || {
        jsonschema::options_for::<JsonText>()
            .offline()
            .with_keyword(long_required::KEYWORD, long_required::compile)
            .with_keyword(choices::KEYWORD, choices::compile)
            .with_registry(registry)
            .with_pattern_cache(patterns.clone())
    };
    let linear = options().with_pattern_options(PatternOptions::regex());
    let backtracking =
        options().with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(100_000));

    let mut validators = vec![None; uris.len()];
    for options in [&linear, &backtracking] {
        let missing: Vec<_> =
            (0..uris.len()).filter(|index| validators[*index].is_none()).collect();
        let entry = |index: &usize| (index.to_string(), json!({ "$ref": target(*index) }));
        let entries: Map<_, _> = missing.iter().map(entry).collect();
        let Ok(compiled) = options.build_map(&json!({ "$defs": entries })) else { continue };
        for index in missing {
            validators[index] = compiled.get(&format!("#/$defs/{index}")).cloned();
        }
    }
    // A map leaves out what does not compile, and does not say why.
    let or_cause = |(validator, uri): (Option<_>, &&str)| {
        validator.map_or_else(|| backtracking.build_at(uri, ""), Ok)
    };
    validators.into_iter().zip(uris).map(or_cause).collect()
}

/// The files and their bundle, and where each URI's schema is now. `None` if they cannot be moved.
fn bundled<'a>(uris: &[&str], files: &'a Registry<'a>) -> Option<(Registry<'a>, Vec<String>)> {
    let say = |error: &anyhow::Error| {
        tracing::warn!(
            cause = format!("{error:#}"),
            "the schemas cannot share their definitions, and take more memory"
        );
    };
    let mut bundle = Bundle::of(files, uris, Purpose::Compiling).inspect_err(say).ok()?;
    bundle.merge_equals();
    bundle.bound_explanations();
    let targets = uris.iter().map(|uri| bundle.references[*uri].clone()).collect();
    Some((files.extend(bundle.into_documents()).ok()?.prepare().ok()?, targets))
}
