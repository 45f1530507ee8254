//! The configs that an operator switches between. Each is loaded once, by the real loader.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use hookbus::internals::{Loader, Secrets, Sources};

pub const LEASE: Duration = Duration::from_secs(4);
pub const SHORT_RETENTION: Duration = Duration::from_secs(60);

/// `holds` keeps repeats in quarantine, and `optional` can be removed from the config.
pub const SOURCES: [&str; 3] = ["marks", "holds", "optional"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Config {
    pub has_short_retention: bool,
    /// Whether the schema lets `size` be null. It never lets it be a string.
    pub is_mended: bool,
    pub is_rerouted: bool,
    pub has_optional_source: bool,
}

impl Config {
    pub fn sources(self) -> Sources {
        static ALL: LazyLock<BTreeMap<Config, Sources>> = LazyLock::new(|| {
            let configs = (0..16).map(|bits| Config {
                has_short_retention: bits & 1 != 0,
                is_mended: bits & 2 != 0,
                is_rerouted: bits & 4 != 0,
                has_optional_source: bits & 8 != 0,
            });
            configs.map(|config| (config, config.load())).collect()
        });
        ALL[&self].clone()
    }

    fn load(self) -> Sources {
        let folder = tempfile::tempdir().unwrap();
        let retention = if self.has_short_retention { SHORT_RETENTION.as_secs() } else { 86_400 };
        let mut text = String::new();
        for name in
            SOURCES.into_iter().filter(|name| *name != "optional" || self.has_optional_source)
        {
            let repeats = if name == "holds" { "quarantine" } else { "mark" };
            let to = if self.is_rerouted { "elsewhere" } else { name };
            text += &format!(
                "[sources.{name}]\nsender = 'github'\nsecrets = [{{ env = 'UNUSED' }}]\n\
                 retention = '{retention}s'\nrepeats = '{repeats}'\nroutes = [{{ to = '{to}' }}]\n"
            );
        }
        let types = if self.is_mended { r#"["integer", "null"]"# } else { r#""integer""# };
        let schema = format!(r#"{{"properties": {{"size": {{"type": {types}}}}}}}"#);
        std::fs::create_dir_all(folder.path().join("schemas/github")).unwrap();
        std::fs::write(folder.path().join("schemas/github/push.json"), schema).unwrap();
        std::fs::write(folder.path().join("hookbus.toml"), text).unwrap();
        Loader::new(&folder.path().join("hookbus.toml"), Secrets::None).load().unwrap().sources
    }
}
