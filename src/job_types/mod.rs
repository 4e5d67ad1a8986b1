//! What each kind of job checks and sends. A job type is one file here, and one line in [`BUILT_IN`].

mod bulk_invalid;
mod bulk_refusal;
mod bulk_update_sample;
mod bulk_update_sensitive;
mod case_change;
mod contract;
mod field_update;
mod judge;
mod sample;

pub use contract::{JobType, Layout, RowValidator, Transformer};
pub use judge::{Judge, ReadRow};

const BUILT_IN: &[JobType] = &[
    sample::JOB_TYPE,
    bulk_refusal::JOB_TYPE,
    bulk_invalid::JOB_TYPE,
    bulk_update_sample::JOB_TYPE,
    bulk_update_sensitive::JOB_TYPE,
];

/// The registry of job types.
pub struct JobTypeHelper;

impl JobTypeHelper {
    pub fn all() -> &'static [JobType] {
        BUILT_IN
    }

    pub fn get(name: &str) -> Option<&'static JobType> {
        BUILT_IN.iter().find(|job_type| job_type.name == name)
    }

    pub fn changes_cases(name: &str) -> bool {
        Self::get(name).is_some_and(JobType::changes_cases)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_registration_hides_another() {
        let names = BUILT_IN
            .iter()
            .flat_map(|kind| [kind.name, kind.default_topic, kind.topic_variable]);
        assert_eq!(names.collect::<HashSet<_>>().len(), 3 * BUILT_IN.len());
    }
}
