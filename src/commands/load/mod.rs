//! Turns a file into a validated job, unless that would make a household a case twice.

mod admission;
mod parts;
mod writers;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use admission::{OnOverlap, Overlapping};

use super::comparison::{Comparison, Overlap};
use super::examiner::{CaseLookup, Examiner};
use crate::db::{Connection, Connector};
use crate::domain::{Job, JobStatus, Phase};
use crate::error::interruptible;
use crate::files::{Dialect, Reader, input};
use crate::job_types::{JobType, Judge};
use crate::store::jobs::{self, Remark};
use crate::store::leftovers::Unwanted;
use crate::store::staging::{self, NewJob, RowEncoder, Staged};
use crate::store::surveys::CollectionExercise;
use parts::{Content, LoadPart, Purpose};
use writers::Writers;

/// A smaller file takes well under a second on one connection.
const FEWEST_ROWS_TO_SHARE: u64 = 20_000;
const CONNECTIONS: usize = 4;

pub struct Load<'a> {
    pub connector: &'a Connector,
    pub path: &'a Path,
    pub dialect: Dialect,
    pub job_type: &'static JobType,
    pub exercise: &'a CollectionExercise,
    pub user: &'a str,
    pub on_overlap: OnOverlap,
    /// The column that identifies a household, in place of all of them.
    pub key: Option<&'a str>,
    pub on_step: &'a dyn Fn(Step),
}

/// What a load is doing, for whoever watches.
pub enum Step<'a> {
    WaitingForAnotherLoad,
    Replaced(Uuid),
    Comparing,
    SkippedTitles(&'a [u64]),
    Reading { rows: u64 },
    Writing { rows: u64, of: Option<u64> },
    Ended,
}

pub struct Loaded {
    /// `None` if no row was new.
    pub job: Option<Uuid>,
    pub left_out: Overlap,
}

impl Load<'_> {
    pub async fn run(&self, stop: &CancellationToken) -> anyhow::Result<Loaded> {
        let job = NewJob {
            id: Uuid::new_v4(),
            exercise: self.exercise.id,
            job_type: self.job_type.name,
            file_name: Job::name_for_load(
                &self.path.file_name().unwrap_or_default().to_string_lossy(),
            ),
            user: self.user,
        };
        let loaded = interruptible(stop, self.load(&job)).await;
        (self.on_step)(Step::Ended);
        if loaded.is_err() {
            // If this fails too, the next load does it.
            if let Ok(mut db) = self.connector.connect().await {
                _ = self.cancel(&mut db, job.id).await;
            }
        }
        loaded
    }

    async fn load(&self, job: &NewJob<'_>) -> anyhow::Result<Loaded> {
        let mut db = self.connector.connect().await?;
        db.without_deadlines().await?;
        staging::take_turn(&mut db, job, || (self.on_step)(Step::WaitingForAnotherLoad)).await?;
        self.replace_killed_loads(&mut db).await?;
        let mut comparison = self.comparison(&mut db).await?;
        if !input::can_be_read_twice(self.path) {
            return self.write(db, job, comparison, None).await;
        }

        // A file that can be read twice is refused in seconds, not after minutes of writing.
        let version = input::version(self.path)?;
        let content = self.look(comparison.clone()).await?;
        self.admit(&mut db, &content, comparison.as_deref()).await?;
        if content.new_rows() == 0 {
            return Ok(Loaded {
                job: None,
                left_out: content.overlap,
            });
        }
        comparison.take_if(|_| content.overlap.rows() == 0);
        comparison.iter().for_each(|it| it.start_over());
        self.write(db, job, comparison, Some((content, version)))
            .await
    }

    /// Nobody else is loading, so an unfinished load was killed.
    async fn replace_killed_loads(&self, db: &mut Connection) -> anyhow::Result<()> {
        let jobs = jobs::of_exercise(db, self.exercise.id, self.job_type.name).await?;
        for killed in jobs.iter().filter(|job| job.is_unfinished_load()) {
            self.cancel(db, killed.id).await?;
            let rows = Unwanted {
                all_of: vec![killed.id],
                ..Unwanted::default()
            };
            rows.delete(db, |_, _| ()).await?;
            db.without_deadlines().await?;
            (self.on_step)(Step::Replaced(killed.id));
        }
        Ok(())
    }

    async fn cancel(&self, db: &mut Connection, job: Uuid) -> crate::error::Result<()> {
        let (from, by) = (
            [JobStatus::StagingInProgress],
            Remark::CancelledBy(self.user),
        );
        (jobs::transition(db, job, &from, JobStatus::Cancelled, by).await).map(drop)
    }

    async fn comparison(&self, db: &mut Connection) -> anyhow::Result<Option<Arc<Comparison>>> {
        if self.job_type.changes_cases() {
            return Ok(None);
        }
        let columns = self.job_type.columns(&self.exercise.survey.rules)?;
        let mut comparison = Comparison::new(&columns, self.key)?;
        if self.on_overlap != OnOverlap::LoadAgain {
            (self.on_step)(Step::Comparing);
            comparison
                .learn(db, self.exercise.id, self.job_type)
                .await?;
        }
        Ok(comparison.has_work().then(|| Arc::new(comparison)))
    }

    async fn open(&self) -> anyhow::Result<Reader> {
        let columns = self.job_type.columns(&self.exercise.survey.rules)?;
        (Reader::open(self.path, columns, self.dialect).await)
            .with_context(|| input::name(self.path))
    }

    /// Reads the file, and writes nothing.
    async fn look(&self, comparison: Option<Arc<Comparison>>) -> anyhow::Result<Content> {
        let examiner = Examiner {
            comparison,
            ..Examiner::default()
        };
        let purpose = Purpose {
            fingerprints: true,
            encoder: None,
            judges: false,
        };
        let mut parts = examiner.parts(self.open().await?, LoadPart::maker(purpose));
        let mut content = Content::default();
        while let Some(part) = (parts.try_next().await).with_context(|| input::name(self.path))? {
            content.merge(part.content);
            (self.on_step)(Step::Reading { rows: content.rows });
        }
        Ok(content)
    }

    async fn write(
        &self,
        db: Connection,
        job: &NewJob<'_>,
        comparison: Option<Arc<Comparison>>,
        admitted: Option<(Content, input::Version)>,
    ) -> anyhow::Result<Loaded> {
        let (reader, exercise) = (self.open().await?, self.exercise);
        (self.on_step)(Step::SkippedTitles(reader.title_lines()));
        // With unusable rules the rows are only staged. The daemon fails the job, which can be retried.
        let examiner = Examiner {
            judge: Judge::new(self.job_type, &exercise.survey.rules, &exercise.name).ok(),
            cases: Some(CaseLookup::new(self.connector, exercise.id)),
            comparison: comparison.clone(),
        };
        let judges = examiner.judge.is_some();
        let purpose = Purpose {
            fingerprints: admitted.is_none(),
            encoder: Some(RowEncoder::new(job.id, reader.columns())),
            judges,
        };

        let (mut content, of) = (Content::default(), admitted.as_ref().map(|(it, _)| it.rows));
        let tuples = examiner
            .parts(reader, LoadPart::maker(purpose))
            .map(|part| {
                let part = part.with_context(|| input::name(self.path))?;
                content.merge(part.content);
                (self.on_step)(Step::Writing {
                    rows: content.rows,
                    of,
                });
                Ok(part.tuples)
            });
        let connections = match of {
            Some(FEWEST_ROWS_TO_SHARE..) => CONNECTIONS.min(self.connector.max_connections()),
            _ => 1,
        };
        let mut writers = Writers::begin(db, self.connector, connections, job).await?;
        writers.copy(tuples).await?;

        match &admitted {
            Some((_, version)) => ensure!(
                input::version(self.path)? == *version,
                "{}: the file changed while it was being loaded",
                input::name(self.path)
            ),
            None => (self.admit(writers.main(), &content, comparison.as_deref())).await?,
        }
        let staged = Staged {
            status: match judges {
                true => Phase::Validation.outcome(content.rejected > 0),
                false => Phase::Validation.status(),
            },
            file_id: admitted.as_ref().map_or(&content, |(it, _)| it).file_id(),
            rows: content.new_rows(),
            rejected: content.rejected,
            survey_has_header: exercise.survey.has_header_row,
        };
        if staged.rows > 0 {
            writers.commit(&staged).await?;
        }
        Ok(Loaded {
            job: (staged.rows > 0).then_some(job.id),
            left_out: content.overlap,
        })
    }
}
