//! `BULK_UPDATE_SAMPLE_SENSITIVE`: each row changes or erases one sensitive field of a case.

use super::case_change::CaseEvent;
use super::contract::JobType;
use super::field_update::{self, FieldEvent, Fields};

const EVENT: CaseEvent = CaseEvent {
    event: "updateSampleSensitive",
    detail: "sampleSensitive",
};

pub const JOB_TYPE: JobType = JobType {
    name: "BULK_UPDATE_SAMPLE_SENSITIVE",
    default_topic: "event_update-sample-sensitive",
    topic_variable: "QUEUECONFIG_UPDATE_SAMPLE_SENSITIVE_TOPIC",
    layout: field_update::LAYOUT,
    validator: |survey| field_update::validator(survey, Fields::Sensitive),
    transformer: |_, _| Ok(Box::new(FieldEvent(EVENT))),
};
