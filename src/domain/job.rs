use std::fmt;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The automatic loader claims jobs by file name, so ours must never equal one that it watches for.
const LOAD_SUFFIX: &str = " (job-processor load)";
const NAME_CHARS: usize = 255;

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

    /// The rows that the counters promised the phase and those that it found, if it found fewer.
    /// Only a job that has been through the phase can tell.
    pub fn shortfall(&self, phase: Phase) -> Option<(u64, u64)> {
        let (found, expected) = self.progress(phase);
        (found < expected).then_some((expected, found))
    }

    /// The Support Tool can process or cancel a job in this status, and no loader does so by itself.
    pub fn is_paused(&self) -> bool {
        self.job_status == JobStatus::PAUSED
            && self.processed_at.is_some()
            && self.cancelled_at.is_none()
    }

    /// The `file_name` of a job that `load` makes from this file.
    pub fn name_for_load(file: &str) -> String {
        String::from_iter(file.chars().take(NAME_CHARS - LOAD_SUFFIX.len())) + LOAD_SUFFIX
    }

    /// Whether `load` is writing it, or was killed while it did.
    pub fn is_unfinished_load(&self) -> bool {
        self.job_status == JobStatus::StagingInProgress && self.file_name.ends_with(LOAD_SUFFIX)
    }

    /// Whether it has published rows of that file, or still may.
    pub fn has_rows_of(&self, file_id: Uuid) -> bool {
        let is_over = self.is_cancelled() || self.job_status == JobStatus::ValidatedTotalFailure;
        self.file_id == file_id && (self.processing_row_number > 0 || !is_over)
    }

    /// Whether it will never send another event.
    pub fn is_cancelled(&self) -> bool {
        self.job_status == JobStatus::Cancelled || self.cancelled_at.is_some()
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
    pub const VALIDATED: [Self; 2] = [Self::ValidatedOk, Self::ValidatedWithErrors];
    /// See [`Job::is_paused`].
    pub const PAUSED: Self = Self::ValidatedWithErrors;

    /// Whether it stays so until someone acts.
    pub fn is_settled(self) -> bool {
        self.phase().is_none() && !matches!(self, Self::FileUploaded | Self::StagingInProgress)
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
