//! How far the Case Processor has got with a job's events.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Following {
    pub applied: u64,
    pub stall: Option<Stall>,
}

/// Why none of a job's waiting rows has been applied for a long time.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(into = "&'static str")]
pub enum Stall {
    ConsumerDown,
    RowsRefused,
    NothingApplied,
}

impl Stall {
    pub const ALL: [Self; 3] = [Self::ConsumerDown, Self::RowsRefused, Self::NothingApplied];

    /// More than this are not bad rows but a general fault, and are never rejected.
    const MOST_ROWS_REFUSED: u64 = 1_000;

    pub fn diagnose(consumer_is_alive: bool, published: u64, waiting: u64) -> Self {
        if !consumer_is_alive {
            Self::ConsumerDown
        } else if published > waiting && waiting <= Self::MOST_ROWS_REFUSED {
            Self::RowsRefused
        } else {
            Self::NothingApplied
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::ConsumerDown => "consumer_down",
            Self::RowsRefused => "rows_refused",
            Self::NothingApplied => "nothing_applied",
        }
    }

    /// What it means, and what to look at.
    pub fn advice(self) -> &'static str {
        match self {
            Self::ConsumerDown => {
                "The Case Processor has no heartbeat. Look at its pods; the job goes on when it is back."
            }
            Self::RowsRefused => {
                "The Case Processor leaves a few rows unapplied. They are sent once more and then \
                 rejected; look for their messageId among its bad messages."
            }
            Self::NothingApplied => {
                "The Case Processor is alive but applies none of the rows. Look at the topic's \
                 subscription, its backlog, and the Case Processor's log."
            }
        }
    }
}

impl From<Stall> for &'static str {
    fn from(stall: Stall) -> Self {
        stall.name()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_few_rows_of_a_job_that_was_partly_applied_count_as_refused() {
        assert_eq!(Stall::diagnose(false, 5000, 2), Stall::ConsumerDown);
        assert_eq!(Stall::diagnose(true, 1001, 1000), Stall::RowsRefused);
        assert_eq!(Stall::diagnose(true, 5000, 1001), Stall::NothingApplied);
        assert_eq!(Stall::diagnose(true, 2, 2), Stall::NothingApplied);
    }
}
