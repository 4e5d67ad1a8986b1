//! Watches a job until the daemon is done with it.

use std::time::{Duration, Instant};

use tokio::time::sleep;
use uuid::Uuid;

use super::{Jobs, Report};
use crate::error::Error;

/// Looks come often at first, as a small job is soon over.
const FIRST_INTERVAL: Duration = Duration::from_millis(20);
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);
/// A failover takes less; the job goes on regardless.
const OUTAGE_TO_RIDE_OUT: Duration = Duration::from_secs(120);

impl Jobs {
    pub async fn until_settled(
        &self,
        id: Uuid,
        mut on_progress: impl FnMut(&Report),
    ) -> anyhow::Result<Report> {
        let (began, mut answered) = (Instant::now(), None::<Instant>);
        loop {
            match async { anyhow::Ok(self.glance(self.get(id).await?).await?) }.await {
                Ok(report) if report.job.job_status.is_settled() => {
                    return Ok(self.report(report.job).await?);
                }
                Ok(report) => {
                    answered = Some(Instant::now());
                    on_progress(&report);
                }
                Err(error)
                    if error.is::<Error>()
                        && answered.is_some_and(|at| at.elapsed() < OUTAGE_TO_RIDE_OUT) => {}
                Err(error) => return Err(error),
            }
            sleep((began.elapsed() / 50).clamp(FIRST_INTERVAL, LONGEST_INTERVAL)).await;
        }
    }
}
