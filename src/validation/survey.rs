//! Reads `survey.sample_validation_rules`, as far as a job needs it and no further.

use std::collections::HashSet;
use std::fmt::Display;

use serde_json::{Map, Value};

use super::Rule;
use crate::domain::Job;

const PACKAGE: &str = "uk.gov.ons.ssdc.common.validation.";

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("{prefix}{0}", prefix = Self::PREFIX)]
pub struct UnusableRules(String);

impl UnusableRules {
    /// How the `fatal_error_description` of a job that failed this way starts.
    const PREFIX: &str = "Survey rules unusable: ";

    pub fn failed(job: &Job) -> bool {
        let description = job.fatal_error_description.as_deref();
        description.is_some_and(|cause| cause.starts_with(Self::PREFIX.trim_end()))
    }

    fn in_column(name: &str, cause: impl Display) -> Self {
        Self(format!("column '{name}': {cause}"))
    }
}

/// A survey's rules, not yet interpreted: one broken column must not stop a job that has no use
/// for it.
#[derive(Debug, Clone)]
pub struct SurveyRules(pub Value);

impl SurveyRules {
    /// For work without a survey. A job type that needs rules finds these unusable.
    pub const NONE: Self = Self(Value::Null);

    /// Each entry of the list, or why it cannot even be named.
    pub fn entries(
        &self,
    ) -> Result<impl Iterator<Item = Result<ColumnDefinition<'_>, UnusableRules>>, UnusableRules>
    {
        let entries = self
            .0
            .as_array()
            .ok_or(UnusableRules("they are not a list of columns".into()))?;
        Ok(entries.iter().zip(1..).map(|(entry, number)| {
            match (entry.get("columnName").and_then(text), entry.as_object()) {
                (Some(name), Some(entry)) => Ok(ColumnDefinition { name, entry }),
                _ => Err(UnusableRules(format!("entry {number} has no columnName"))),
            }
        }))
    }

    pub fn columns(&self) -> Result<Vec<ColumnDefinition<'_>>, UnusableRules> {
        self.entries()?.collect()
    }
}

pub struct ColumnDefinition<'a> {
    pub name: String,
    entry: &'a Map<String, Value>,
}

impl ColumnDefinition<'_> {
    pub fn sensitive(&self) -> Result<bool, UnusableRules> {
        property(self.entry, "sensitive", flag)
            .map(Option::unwrap_or_default)
            .map_err(|cause| UnusableRules::in_column(&self.name, cause))
    }

    pub fn rules(&self) -> Result<Vec<Rule>, UnusableRules> {
        self.sensitive()?;
        only(self.entry, &["columnName", "sensitive", "rules"])
            .and_then(|()| required(self.entry, "rules", Value::as_array))
            .and_then(|rules| rules.iter().map(rule).collect())
            .map_err(|cause| UnusableRules::in_column(&self.name, cause))
    }
}

fn rule(definition: &Value) -> Result<Rule, String> {
    let definition = definition.as_object().ok_or("a rule is not an object")?;
    let class = required(definition, "className", Value::as_str)?;
    let (rule, properties): (_, &[&str]) = match class.strip_prefix(PACKAGE) {
        Some("MandatoryRule") => (Rule::Mandatory, &[]),
        Some("NumericRule") => (Rule::Numeric, &[]),
        Some("ISODateRule") => (Rule::IsoDate, &[]),
        Some("ISODateTimeRule") => (Rule::IsoDateTime, &[]),
        Some("UUIDRule") => (Rule::Uuid, &[]),
        Some("LengthRule") => {
            let max = property(definition, "maxLength", integer)?;
            (Rule::length(max.unwrap_or(0)), &["maxLength"])
        }
        Some("EmailRule") => {
            let mandatory = property(definition, "mandatory", flag)?.unwrap_or(false);
            (Rule::Email { mandatory }, &["mandatory"])
        }
        Some("InSetRule") => {
            let texts = |set: &Value| set.as_array()?.iter().map(text).collect::<Option<Vec<_>>>();
            let members = required(definition, "set", texts)?;
            let members: Vec<&str> = members.iter().map(String::as_str).collect();
            if members.iter().collect::<HashSet<_>>().len() < members.len() {
                return Err("a set has a member twice".into());
            }
            (Rule::in_set(&members), &["set"])
        }
        Some("RegexRule") => {
            let expression = required(definition, "expression", text)?;
            let friendly_error = property(definition, "userFriendlyError", text)?;
            let rule = Rule::regex(&expression, friendly_error.as_deref());
            (
                rule.map_err(|error| error.to_string())?,
                &["expression", "userFriendlyError"],
            )
        }
        _ => return Err(format!("unknown rule class {class}")),
    };
    only(definition, &[&["className"], properties].concat())?;
    Ok(rule)
}

fn only(object: &Map<String, Value>, known: &[&str]) -> Result<(), String> {
    match object.keys().find(|key| !known.contains(&key.as_str())) {
        Some(key) => Err(format!("unknown property {key}")),
        None => Ok(()),
    }
}

fn property<'a, T>(
    object: &'a Map<String, Value>,
    name: &str,
    read: impl Fn(&'a Value) -> Option<T>,
) -> Result<Option<T>, String> {
    let value = object.get(name).filter(|value| !value.is_null());
    value
        .map(|value| read(value).ok_or_else(|| format!("{name} has an invalid value")))
        .transpose()
}

fn required<'a, T>(
    object: &'a Map<String, Value>,
    name: &str,
    read: impl Fn(&'a Value) -> Option<T>,
) -> Result<T, String> {
    property(object, name, read)?.ok_or_else(|| format!("{name} is missing"))
}

// Java's JSON reader converts between scalars, so stored rules may rely on these three.

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        // A fraction is refused: its spelling, which Java keeps, is lost by now.
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

fn flag(value: &Value) -> Option<bool> {
    value
        .as_i64()
        .map(|number| number != 0)
        .or_else(|| text(value)?.parse().ok())
}

fn integer(value: &Value) -> Option<i32> {
    match value.as_f64() {
        Some(number) => i32::try_from(number as i64).ok(),
        None => value.as_str()?.parse().ok(),
    }
}
