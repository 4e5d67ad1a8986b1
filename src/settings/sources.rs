//! Finds each setting's text, and remembers where it came from.

use std::collections::BTreeMap;
use std::path::Path;

use config::{Config, File, FileFormat, Source};

use super::catalogue::{OWN_PREFIX, Setting, catalogue};
use super::jdbc_url::JdbcUrl;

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
        let mut variables: BTreeMap<_, _> = variables
            .into_iter()
            .map(|(name, text)| (relaxed(&name), (name, text)))
            .collect();
        for found in self.0.values_mut() {
            for name in found.setting.variables().iter().rev() {
                if let Some((name, text)) = variables
                    .remove(&relaxed(name))
                    .filter(|(_, text)| !text.is_empty())
                {
                    (found.text, found.origin) = (text, name);
                }
            }
        }
        match variables
            .values()
            .find(|(name, _)| self.looks_like_ours(name))
        {
            Some((name, _)) => Err(SettingError(format!("{name} is not a setting"))),
            None => Ok(self),
        }
    }

    /// Kubernetes adds `<SERVICE>_PORT…` and `<SERVICE>_SERVICE_…`, which may share our prefix.
    fn looks_like_ours(&self, variable: &str) -> bool {
        let section = variable
            .strip_prefix(OWN_PREFIX)
            .and_then(|rest| rest.split_once('_'));
        section.is_some_and(|(section, name)| {
            let section = format!("{}.", section.to_lowercase());
            self.0.keys().any(|key| key.starts_with(&section))
                && !name.contains("PORT")
                && !name.contains("SERVICE")
        })
    }

    /// Each setting's key, value and origin, with secrets hidden.
    pub fn effective(&self) -> impl Iterator<Item = [String; 3]> {
        self.0.iter().map(|(key, Found { text, origin, .. })| {
            let shown = match key.as_str() {
                "database.password" if !text.is_empty() => "(hidden)".into(),
                "database.url" => {
                    JdbcUrl::parse(text).map_or("(hidden)".into(), |url| url.to_string())
                }
                _ => text.clone(),
            };
            [key.clone(), shown, origin.clone()]
        })
    }

    pub(super) fn optional<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, SettingError> {
        let Found { text, origin, .. } = &self.0[key];
        let parsed = (!text.is_empty()).then(|| parse(text)).transpose();
        parsed.map_err(|fault| SettingError(format!("{key} (from {origin}) {fault}")))
    }

    pub(super) fn required<T>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, SettingError> {
        self.optional(key, parse)?.ok_or_else(|| {
            SettingError(format!(
                "{key} is missing: set {}",
                self.0[key].setting.variables().join(" or ")
            ))
        })
    }
}

/// Spring ignores case and these separators in a variable's name.
fn relaxed(name: &str) -> String {
    name.replace(['-', '_', '.'], "").to_uppercase()
}
