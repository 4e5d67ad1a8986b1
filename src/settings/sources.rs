//! Finds each setting's text, and remembers where it came from.

use std::collections::BTreeMap;
use std::path::Path;

use config::{Config, File, FileFormat, Source};

use super::environment::{is_service_link, relaxed, vet};
use super::sections::RIVALS;
use super::values::Parsed;
use super::{Setting, catalogue};

pub const DEFAULT_FILE: &str = "config/job-processor.toml";

/// Names a setting and the fault, never the value, which may be a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingError(String);

pub struct Sources(BTreeMap<String, Found>);

struct Found {
    setting: Setting,
    text: String,
    origin: String,
    /// Which of the setting's variables gave the text, the strongest being 0.
    rank: usize,
}

impl Sources {
    /// A named `file` must exist; the default one need not.
    pub fn load(file: Option<&Path>) -> Result<Self, SettingError> {
        let environment = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let mut sources = Self::defaults();
        sources.read_file(file.unwrap_or(DEFAULT_FILE.as_ref()), file.is_some())?;
        sources.with_variables(environment)
    }

    pub fn defaults() -> Self {
        let found = |setting: Setting| Found {
            text: setting.default.into(),
            origin: "default".into(),
            rank: usize::MAX,
            setting,
        };
        Self(
            catalogue()
                .into_iter()
                .map(|setting| (setting.key.clone(), found(setting)))
                .collect(),
        )
    }

    fn read_file(&mut self, path: &Path, required: bool) -> Result<(), SettingError> {
        let origin = path.display().to_string();
        let fault = |cause: String| SettingError(format!("{origin}: {cause}"));
        let file = Config::builder()
            .add_source(File::from(path).format(FileFormat::Toml).required(required));
        // The library's errors quote the file, except for the first line of a syntax error.
        let sections = file.build().and_then(|file| file.collect());
        for (section, values) in
            sections.map_err(|error| fault(error.to_string().lines().take(1).collect()))?
        {
            let misplaced =
                |key: &str| fault(format!("{key} is not a plain value under a [section]"));
            for (name, value) in values.into_table().map_err(|_| misplaced(&section))? {
                let key = format!("{section}.{name}");
                let text = value.into_string().map_err(|_| misplaced(&key))?;
                let found = self
                    .0
                    .get_mut(&key)
                    .ok_or(fault(format!("{key} is not a setting")))?;
                (found.text, found.origin) = (text, origin.clone());
            }
        }
        Ok(())
    }

    pub fn with_variables(
        mut self,
        variables: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, SettingError> {
        let (settings, mut given) = (catalogue(), BTreeMap::new());
        for (name, text) in variables {
            if !text.is_empty() && !is_service_link(&name, &text) {
                vet(&name, &text, &settings).map_err(SettingError)?;
                given.insert(relaxed(&name), (text, name));
            }
        }
        for found in self.0.values_mut() {
            for (rank, name) in found.setting.variables().iter().enumerate().rev() {
                if let Some((text, origin)) = given.remove(&relaxed(name)) {
                    (found.text, found.origin, found.rank) = (text, origin, rank);
                }
            }
        }
        self.drop_weaker_rival();
        Ok(self)
    }

    fn drop_weaker_rival(&mut self) {
        let mut rivals = RIVALS;
        rivals.sort_by_key(|&key| self.0[key].rank);
        if rivals.iter().all(|&key| !self.0[key].text.is_empty()) {
            let weaker = self.0.get_mut(rivals[1]).expect("a setting");
            weaker.text.clear();
            weaker.origin += &format!(", outranked by {}", rivals[0]);
        }
    }

    /// Each setting's key, value and origin, with secrets hidden.
    pub fn effective(&self) -> impl Iterator<Item = [String; 3]> {
        self.0.iter().map(|(key, found)| {
            let shown = match found.setting.shown {
                Some(show) if !found.text.is_empty() => show(&found.text),
                _ => Some(found.text.clone()),
            };
            let shown = shown.unwrap_or("(hidden)".into());
            [key.clone(), shown, found.origin.clone()]
        })
    }

    pub(super) fn parse<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Parsed<T>,
    ) -> Result<T, SettingError> {
        let found = &self.0[key];
        parse(&found.text).map_err(|fault| {
            SettingError(if found.text.is_empty() {
                let variables = found.setting.variables().join(" or ");
                format!("{key} is missing: set {variables}")
            } else {
                format!("{key} (from {}) {fault}", found.origin)
            })
        })
    }
}
