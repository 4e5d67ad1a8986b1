//! The verdict on a row, whether it comes from the database or straight from a file.

use std::collections::HashSet;

use uuid::Uuid;

use super::{JobType, RowValidator};
use crate::domain::{Columns, Row, UnreadableRow};
use crate::validation::{Cases, Failure, SurveyRules, UnusableRules};

pub struct Judge {
    pub job_type: &'static JobType,
    pub columns: Columns,
    validator: Box<dyn RowValidator>,
    exercise_name: String,
}

pub type ReadRow<'a> = Result<Row<'a>, UnreadableRow>;

impl Judge {
    pub fn new(
        job_type: &'static JobType,
        rules: &SurveyRules,
        exercise_name: &str,
    ) -> Result<Self, UnusableRules> {
        Ok(Self {
            job_type,
            validator: (job_type.validator)(rules)?,
            columns: job_type.columns(rules)?,
            exercise_name: exercise_name.to_owned(),
        })
    }

    /// The cases to look up before these rows can be judged, in the order of the index.
    pub fn cases_named(&self, rows: &[ReadRow]) -> Vec<Uuid> {
        let named = (rows.iter().flatten()).filter_map(|row| self.job_type.case_in(row));
        let mut ids = Vec::from_iter(named);
        ids.sort_unstable();
        ids
    }

    /// Every reason to reject the row. Without the `existing` cases, any case may exist.
    pub fn failures<'a>(
        &'a self,
        row: &'a ReadRow,
        existing: Option<&HashSet<Uuid>>,
    ) -> Vec<Failure<'a>> {
        let cases = existing.map_or(Cases::NotLookedUp, |ids| Cases::Existing {
            ids,
            exercise_name: &self.exercise_name,
        });
        let mut failures = Vec::new();
        match row {
            Ok(row) => self.validator.validate(row, &cases, &mut failures),
            Err(unreadable) => failures.push((*unreadable).into()),
        }
        failures
    }
}
