//! `SAMPLE`: each row becomes a new case.

use uuid::Uuid;

use super::contract::{JobType, Layout, Prepared, RowValidator, Transformer};
use crate::domain::{ObjectKeys, Row, write_json, write_text};
use crate::validation::{
    Cases, ColumnDefinition, ColumnValidator, Failure, SurveyRules, UnusableRules,
};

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
    Ok(entries
        .filter_map(|entry| Some((columns.slot(&entry.name)?, entry)))
        .collect())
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
    open: Map,
    sensitive: Map,
}

/// One of the event's two maps of cells.
struct Map {
    keys: ObjectKeys,
    slots: Vec<usize>,
}

impl Map {
    fn of(survey: &SurveyRules, sensitive: bool) -> Result<Self, UnusableRules> {
        let (mut names, mut slots) = (Vec::new(), Vec::new());
        for (slot, entry) in slotted(survey)? {
            if entry.sensitive()? == sensitive && !slots.contains(&slot) {
                names.push(entry.name);
                slots.push(slot);
            }
        }
        Ok(Self {
            keys: ObjectKeys::new(&names),
            slots,
        })
    }

    fn write(&self, row: &Row, out: &mut Vec<u8>) {
        self.keys
            .write(out, &self.slots, |out, &slot| match row.get(slot) {
                Some(text) => write_text(out, text),
                None => out.extend_from_slice(b"null"),
            });
    }
}

fn transformer(survey: &SurveyRules, exercise: Uuid) -> Prepared<dyn Transformer> {
    Ok(Box::new(NewCaseTransformer {
        exercise,
        open: Map::of(survey, false)?,
        sensitive: Map::of(survey, true)?,
    }))
}

impl Transformer for NewCaseTransformer {
    fn transform<'a>(
        &self,
        row_id: Uuid,
        row: &'a Row,
        out: &mut Vec<u8>,
    ) -> Result<(), Failure<'a>> {
        out.extend_from_slice(br#"{"newCase":{"caseId":"#);
        write_json(out, &row_id);
        out.extend_from_slice(br#","collectionExerciseId":"#);
        write_json(out, &self.exercise);
        out.extend_from_slice(br#","sample":"#);
        self.open.write(row, out);
        out.extend_from_slice(br#","sampleSensitive":"#);
        self.sensitive.write(row, out);
        out.extend_from_slice(b"}}");
        Ok(())
    }
}
