//! What the two update job types have in common.

use std::collections::HashMap;

use uuid::Uuid;

use super::case_change::{CaseEvent, Entry};
use super::contract::{CASE_SLOT, Layout, Prepared, RowValidator, Transformer};
use crate::domain::Row;
use crate::validation::{Cases, ColumnValidator, Failure, Rule, SurveyRules, UnusableRules};

const FIELD: &str = "fieldToUpdate";
const NEW_VALUE: &str = "newValue";
const FIELD_SLOT: usize = 1;
const NEW_VALUE_SLOT: usize = 2;

pub const LAYOUT: Layout = Layout::Case(&[FIELD, NEW_VALUE]);

/// The survey's columns that a job may update.
#[derive(Clone, Copy, PartialEq)]
pub enum Fields {
    Ordinary,
    Sensitive,
}

struct FieldValidator(HashMap<String, Field>);

struct Field {
    /// Whether an empty value erases it, whatever its rules say.
    erasable: bool,
    /// Unusable rules reject only the rows that need them.
    column: Result<ColumnValidator, UnusableRules>,
}

pub fn validator(survey: &SurveyRules, kind: Fields) -> Prepared<dyn RowValidator> {
    let entries: Vec<_> = survey.entries()?.flatten().collect();
    let mut fields = HashMap::new();
    for entry in entries
        .iter()
        .filter(|entry| entry.sensitive() != Ok(kind != Fields::Sensitive))
    {
        let namesakes = entries.iter().filter(|other| other.name == entry.name);
        let rules: Result<Vec<Vec<Rule>>, _> = namesakes.map(|entry| entry.rules()).collect();
        let column = rules
            .map(|rules| ColumnValidator::new(NEW_VALUE, rules.into_iter().flatten().collect()));
        fields.insert(
            entry.name.clone(),
            Field {
                erasable: entry.sensitive() == Ok(true),
                column,
            },
        );
    }
    Ok(Box::new(FieldValidator(fields)))
}

impl RowValidator for FieldValidator {
    fn validate<'a>(&'a self, row: &'a Row, cases: &Cases, failures: &mut Vec<Failure<'a>>) {
        let field = row.get(FIELD_SLOT);
        let Some(Field { erasable, column }) = field.and_then(|field| self.0.get(field)) else {
            return failures.push(no_such_field(field));
        };
        cases.validate(row.get(CASE_SLOT), failures);
        match (row.get(NEW_VALUE_SLOT), column) {
            (Some(""), _) if *erasable => {}
            (value, Ok(column)) => column.validate(value, failures),
            (_, Err(unusable)) => failures.push(Failure::plain(
                NEW_VALUE,
                "UsableRules",
                unusable.to_string(),
            )),
        }
    }
}

fn no_such_field(field: Option<&str>) -> Failure<'static> {
    let message = format!("{FIELD} column {} does not exist", field.unwrap_or("null"));
    Failure::plain(FIELD, "FieldExists", message)
}

/// A [`CaseEvent`] whose detail is `{<field>: <new value>}`.
pub struct FieldEvent(pub CaseEvent);

impl Transformer for FieldEvent {
    fn transform<'a>(&self, _: Uuid, row: &'a Row, out: &mut Vec<u8>) -> Result<(), Failure<'a>> {
        let field = row.get(FIELD_SLOT).ok_or_else(|| no_such_field(None))?;
        self.0
            .write(row, Entry(field, row.get(NEW_VALUE_SLOT)), out)
    }
}
