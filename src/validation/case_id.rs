//! The check that a bulk row names a case of its job's collection exercise.

use std::collections::HashSet;

use uuid::Uuid;

use super::{Failure, java};

pub const CASE_ID: &str = "caseId";

/// What the caller found out about the cases that a chunk names.
pub enum Cases<'a> {
    /// Only the spelling of an ID is checked.
    NotLookedUp,
    Existing {
        ids: &'a HashSet<Uuid>,
        exercise_name: &'a str,
    },
}

impl Cases<'_> {
    pub fn validate<'a>(&self, value: Option<&'a str>, failures: &mut Vec<Failure<'a>>) {
        match (parse_case_id(value), self) {
            (Err(failure), _) => failures.push(failure),
            (Ok(id), Self::Existing { ids, exercise_name }) if !ids.contains(&id) => {
                let message =
                    format!("Case Id {id} does not exist in collection exercise {exercise_name}");
                failures.push(Failure::of_cell(CASE_ID, "CaseExists", value, message));
            }
            _ => {}
        }
    }
}

pub fn parse_case_id(value: Option<&str>) -> Result<Uuid, Failure<'_>> {
    value.and_then(java::parse_uuid).ok_or_else(|| {
        let message = format!(
            "Case Id \"{}\" is not a valid UUID format",
            value.unwrap_or("null")
        );
        Failure::of_cell(CASE_ID, "UUID", value, message)
    })
}
