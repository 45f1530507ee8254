//! The docs' tables that are made from the code. `HOOKBUS_UPDATE_GENERATED=1` rewrites them.

use std::fmt::Write;

use serde_json::Value;

const MARK: &str = "<!-- The rest of this page is generated. -->\n";

fn assert_current(page: &str, generated: &str) {
    let path = format!("{}/docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).unwrap();
    let expected = format!("{}{MARK}{generated}", text.split_once(MARK).unwrap().0);
    if std::env::var_os("HOOKBUS_UPDATE_GENERATED").is_some() {
        return std::fs::write(path, expected).unwrap();
    }
    assert!(
        text == expected,
        "docs/{page} is stale; run this test with HOOKBUS_UPDATE_GENERATED=1"
    );
}

/// Follows references, and passes over the `null` of an optional setting.
fn resolve<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    match (schema["$ref"].as_str(), schema["anyOf"].as_array()) {
        (Some(reference), _) => resolve(root, root.pointer(&reference[1..]).unwrap()),
        (_, Some(choices)) => resolve(root, &choices[0]),
        _ => schema,
    }
}

fn describe_table(root: &Value, title: &str, table: &Value, page: &mut String) {
    writeln!(
        page,
        "\n### {}\n\n| Key | Meaning |\n|---|---|",
        if title.is_empty() { "Top level".into() } else { format!("`{title}`") }
    )
    .unwrap();
    let mut below = Vec::new();
    for (key, schema) in table["properties"].as_object().unwrap() {
        let own = resolve(root, schema);
        let (suffix, inner) = match (
            own.get("items"),
            own.get("additionalProperties").filter(|values| values.is_object()),
        ) {
            (Some(items), _) => ("[]", resolve(root, items)),
            (_, Some(values)) => (".<name>", resolve(root, values)),
            _ => ("", own),
        };
        let descriptions =
            [schema, own, inner].into_iter().filter_map(|schema| schema["description"].as_str());
        let mut meaning =
            descriptions.take(1).collect::<String>().replace('\n', " ").replace('|', "\\|");
        assert!(!meaning.is_empty(), "{title}.{key} has no description");
        if let Some(values) = own["enum"].as_array() {
            write!(
                meaning,
                " One of {}.",
                values
                    .iter()
                    .map(|value| format!("`{}`", value.as_str().unwrap()))
                    .collect::<Vec<_>>()
                    .join(", ")
            )
            .unwrap();
        }
        let is_reference =
            inner["properties"].as_object().is_some_and(|keys| keys.keys().eq(["env", "file"]));
        if is_reference {
            meaning += " From `env` or `file`.";
        } else if inner.get("properties").is_some() {
            below
                .push((format!("{title}.{key}{suffix}").trim_start_matches('.').to_owned(), inner));
        }
        let is_required = table["required"]
            .as_array()
            .is_some_and(|required| required.contains(&key.as_str().into()));
        writeln!(page, "| `{key}` | {meaning}{} |", if is_required { " Required." } else { "" })
            .unwrap();
    }
    below.into_iter().for_each(|(title, table)| describe_table(root, &title, table, page));
}

#[test]
fn the_config_reference_is_current() {
    let (schema, mut page) =
        (schemars::schema_for!(hookbus::internals::Config).to_value(), String::new());
    describe_table(&schema, "", &schema, &mut page);
    assert_current("configuration.md", &page);
}

#[test]
fn the_list_of_senders_is_current() {
    let entries = hookbus::internals::catalogue();
    let mut page = String::from("\n| Name | Sender | Evidence |\n|---|---|---|\n");
    for entry in entries {
        let (name, about) = (entry.sender.profile().name, &entry.about);
        writeln!(page, "| [`{name}`](#{name}) | {} | {} |", about.title, about.evidence.name())
            .unwrap();
    }
    for entry in entries {
        write!(page, "\n### {}\n\n{}", entry.sender.profile().name, entry.facts()).unwrap();
    }
    assert_current("senders.md", &page);
}

#[test]
fn the_list_of_metrics_is_current() {
    let metrics = hookbus::internals::Metrics::default();
    metrics.for_source("a", 1).answered(hookbus::internals::Outcome::Published, Default::default());
    let (text, mut page) =
        (metrics.render(), String::from("\n| Metric | Labels | Meaning |\n|---|---|---|\n"));
    for family in text.split("# HELP ").skip(1) {
        let [help, kind, sample] = family.lines().take(3).collect::<Vec<_>>()[..] else {
            panic!("{family}")
        };
        let (name, meaning) = help.split_once(' ').unwrap();
        let labels: Vec<_> = sample
            .split(['{', ','])
            .filter_map(|label| Some(label.split_once('=')?.0))
            .filter(|label| *label != "le")
            .collect();
        writeln!(
            page,
            "| `{name}{}` | {} | {meaning} |",
            if kind.ends_with("counter") { "_total" } else { "" },
            labels.join(", ")
        )
        .unwrap();
    }
    assert_current("operations.md", &page);
}
