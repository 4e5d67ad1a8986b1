//! What the job types that change an existing case have in common.

use serde::Serialize;
use serde::ser::SerializeMap;
use uuid::Uuid;

use super::contract::{CASE_SLOT, RowValidator, Transformer};
use crate::domain::{Row, write_json};
use crate::validation::{CASE_ID, Cases, ColumnValidator, Failure, parse_case_id};

const DETAIL_SLOT: usize = 1;

/// Checks a row of a case and one more column.
pub struct CaseDetailValidator(pub ColumnValidator);

impl RowValidator for CaseDetailValidator {
    fn validate<'a>(&'a self, row: &'a Row, cases: &Cases, failures: &mut Vec<Failure<'a>>) {
        cases.validate(row.get(CASE_SLOT), failures);
        self.0.validate(row.get(DETAIL_SLOT), failures);
    }
}

/// The payload `{<event>: {"caseId": …, <detail>: …}}`. As a [`Transformer`], it takes the detail
/// from the row's second column.
pub struct CaseEvent {
    pub event: &'static str,
    pub detail: &'static str,
}

impl CaseEvent {
    pub fn write<'a>(
        &self,
        row: &'a Row,
        detail: impl Serialize,
        out: &mut Vec<u8>,
    ) -> Result<(), Failure<'a>> {
        let case_id = parse_case_id(row.get(CASE_SLOT))?;
        write_json(
            out,
            &Entry(self.event, Change(case_id, Entry(self.detail, detail))),
        );
        Ok(())
    }
}

impl Transformer for CaseEvent {
    fn transform<'a>(&self, _: Uuid, row: &'a Row, out: &mut Vec<u8>) -> Result<(), Failure<'a>> {
        let missing = || Failure::of_row("Sendable", format!("Row has no {}", self.detail));
        self.write(row, row.get(DETAIL_SLOT).ok_or_else(missing)?, out)
    }
}

/// A JSON object with one key.
pub struct Entry<'a, T>(pub &'a str, pub T);

impl<T: Serialize> Serialize for Entry<'_, T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([(self.0, &self.1)])
    }
}

struct Change<'a, T>(Uuid, Entry<'a, T>);

impl<T: Serialize> Serialize for Change<'_, T> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(case_id, Entry(key, detail)) = self;
        let mut map = serializer.serialize_map(Some(2))?;
        map.serialize_entry(CASE_ID, case_id)?;
        map.serialize_entry(key, detail)?;
        map.end()
    }
}
