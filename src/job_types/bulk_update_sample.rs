//! `BULK_UPDATE_SAMPLE`: each row changes one ordinary field of a case.

use super::case_change::CaseEvent;
use super::contract::JobType;
use super::field_update::{self, FieldEvent, Fields};

pub const JOB_TYPE: JobType = JobType {
    name: "BULK_UPDATE_SAMPLE",
    default_topic: "event_update-sample",
    topic_variable: "QUEUECONFIG_UPDATE_SAMPLE_TOPIC",
    layout: field_update::LAYOUT,
    validator: |survey| field_update::validator(survey, Fields::Ordinary),
    transformer: |_, _| {
        Ok(Box::new(FieldEvent(CaseEvent {
            event: "updateSample",
            detail: "sample",
        })))
    },
};
