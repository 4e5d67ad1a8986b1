//! `BULK_INVALID`: each row marks a case as invalid.

use super::case_change::{CaseDetailValidator, CaseEvent};
use super::contract::{JobType, Layout};
use crate::validation::{ColumnValidator, Rule};

pub const JOB_TYPE: JobType = JobType {
    name: "BULK_INVALID",
    default_topic: "event_invalid-case",
    topic_variable: "QUEUECONFIG_INVALID_CASE_EVENT_TOPIC",
    layout: Layout::Case(&["reason"]),
    validator: |_| {
        Ok(Box::new(CaseDetailValidator(ColumnValidator::new(
            "reason",
            vec![Rule::Mandatory],
        ))))
    },
    transformer: |_, _| {
        Ok(Box::new(CaseEvent {
            event: "invalidCase",
            detail: "reason",
        }))
    },
};
