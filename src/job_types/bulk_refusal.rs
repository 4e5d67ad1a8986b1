//! `BULK_REFUSAL`: each row records that a case refused to take part.

use super::case_change::{CaseDetailValidator, CaseEvent};
use super::contract::{JobType, Layout};
use crate::validation::{ColumnValidator, Rule};

pub const JOB_TYPE: JobType = JobType {
    name: "BULK_REFUSAL",
    default_topic: "event_refusal",
    topic_variable: "QUEUECONFIG_REFUSAL_EVENT_TOPIC",
    layout: Layout::Case(&["refusalType"]),
    validator: |_| {
        let rules = vec![
            Rule::in_set(&["HARD_REFUSAL", "EXTRAORDINARY_REFUSAL"]),
            Rule::Mandatory,
        ];
        Ok(Box::new(CaseDetailValidator(ColumnValidator::new(
            "refusalType",
            rules,
        ))))
    },
    transformer: |_, _| {
        Ok(Box::new(CaseEvent {
            event: "refusal",
            detail: "type",
        }))
    },
};
