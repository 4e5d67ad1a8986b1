//! `SAMPLE`: each row becomes a new case.

use serde::{Serialize, Serializer};
use uuid::Uuid;

use super::contract::{Entry, JobType, Layout, Prepared, RowValidator, Transformer, write_json};
use crate::domain::Row;
use crate::validation::{Cases, ColumnDefinition, ColumnValidator, Failure, SurveyRules, UnusableRules};

pub const JOB_TYPE: JobType = JobType {
    name: "SAMPLE",
    default_topic: "event_new-case",
    topic_variable: "QUEUECONFIG_NEW_CASE_TOPIC",
    layout: Layout::Survey,
    validator,
    transformer,
};

/// Each entry of the survey with its slot, which two entries of one name share.
fn slotted(survey: &SurveyRules) -> Result<Vec<(usize, ColumnDefinition<'_>)>, UnusableRules> {
    let columns = JOB_TYPE.columns(survey)?;
    let entries = survey.columns()?.into_iter();
    Ok(entries.filter_map(|entry| Some((columns.slot(&entry.name)?, entry))).collect())
}

struct SampleValidator(Vec<(usize, ColumnValidator)>);

fn validator(survey: &SurveyRules) -> Prepared<dyn RowValidator> {
    let mut validators = Vec::new();
    for (slot, entry) in slotted(survey)? {
        validators.push((slot, ColumnValidator::new(&entry.name, entry.rules()?)));
    }
    Ok(Box::new(SampleValidator(validators)))
}

impl RowValidator for SampleValidator {
    fn validate<'a>(&'a self, row: &'a Row, _: &Cases, failures: &mut Vec<Failure<'a>>) {
        for (slot, column) in &self.0 {
            column.validate(row.get(*slot), failures);
        }
    }
}

struct NewCaseTransformer {
    exercise: Uuid,
    open: Vec<(usize, String)>,
    sensitive: Vec<(usize, String)>,
}

fn transformer(survey: &SurveyRules, exercise: Uuid) -> Prepared<dyn Transformer> {
    let (mut open, mut sensitive) = (Vec::new(), Vec::new());
    for (slot, entry) in slotted(survey)? {
        let map = if entry.sensitive()? { &mut sensitive } else { &mut open };
        let column = (slot, entry.name);
        if !map.contains(&column) {
            map.push(column);
        }
    }
    Ok(Box::new(NewCaseTransformer { exercise, open, sensitive }))
}

impl Transformer for NewCaseTransformer {
    fn transform<'a>(&self, row_id: Uuid, row: &'a Row, out: &mut Vec<u8>) -> Result<(), Failure<'a>> {
        let new_case = NewCase {
            case_id: row_id,
            collection_exercise_id: self.exercise,
            sample: Cells(&self.open, row),
            sample_sensitive: Cells(&self.sensitive, row),
        };
        write_json(out, &Entry("newCase", new_case));
        Ok(())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NewCase<'a> {
    case_id: Uuid,
    collection_exercise_id: Uuid,
    sample: Cells<'a>,
    sample_sensitive: Cells<'a>,
}

struct Cells<'a>(&'a [(usize, String)], &'a Row<'a>);

impl Serialize for Cells<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(slot, name)| (name, self.1.get(*slot))))
    }
}
