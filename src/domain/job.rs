use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// One uploaded file and its progress: a row of the `job` table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    pub id: Uuid,
    pub collection_exercise_id: Uuid,
    pub job_type: String,
    pub job_status: JobStatus,
    pub file_id: Uuid,
    pub file_name: String,
    pub staging_row_number: u64,
    pub validating_row_number: u64,
    pub processing_row_number: u64,
    pub error_row_count: u64,
    pub fatal_error_description: Option<String>,
    pub created_at: Option<DateTime<Utc>>,
    pub created_by: String,
    pub processed_at: Option<DateTime<Utc>>,
    pub processed_by: Option<String>,
    pub cancelled_at: Option<DateTime<Utc>>,
    pub cancelled_by: Option<String>,
}

impl Job {
    /// Rows done and rows in all, by the counters. The stagers' count can be wrong, so this may
    /// size work and draw progress, but never decides that a job is finished.
    pub fn progress(&self, phase: Phase) -> (u64, u64) {
        let (done, total) = match phase {
            Phase::Validation => (self.validating_row_number, self.staging_row_number),
            Phase::Publishing => (
                self.processing_row_number,
                self.validating_row_number
                    .saturating_sub(self.error_row_count),
            ),
        };
        (done, total.max(done))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum JobStatus {
    FileUploaded,
    StagingInProgress,
    ValidationInProgress,
    ValidatedOk,
    ValidatedWithErrors,
    ValidatedTotalFailure,
    ProcessingInProgress,
    Processed,
    Cancelled,
}

impl JobStatus {
    pub fn is_being_staged(self) -> bool {
        matches!(self, Self::FileUploaded | Self::StagingInProgress)
    }

    /// The phase in which the daemon works on a job of this status, if it does.
    pub fn phase(self) -> Option<Phase> {
        Phase::ALL.into_iter().find(|phase| phase.status() == self)
    }
}

impl fmt::Display for JobStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The two stretches of a job's life that belong to the daemon.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Phase {
    Validation,
    Publishing,
}

impl Phase {
    pub const ALL: [Self; 2] = [Self::Validation, Self::Publishing];

    pub fn name(self) -> &'static str {
        match self {
            Self::Validation => "validation",
            Self::Publishing => "publishing",
        }
    }

    /// The status of a job that waits for, or is in, this phase.
    pub fn status(self) -> JobStatus {
        match self {
            Self::Validation => JobStatus::ValidationInProgress,
            Self::Publishing => JobStatus::ProcessingInProgress,
        }
    }

    /// The status of a job that has no rows left for this phase.
    pub fn outcome(self, has_rejected_rows: bool) -> JobStatus {
        match self {
            Self::Validation if has_rejected_rows => JobStatus::ValidatedWithErrors,
            Self::Validation => JobStatus::ValidatedOk,
            Self::Publishing => JobStatus::Processed,
        }
    }
}
