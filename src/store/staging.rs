//! Writes a new job and its rows, each row once and with its verdict, by binary `COPY`.

use bytes::Bytes;
use uuid::Uuid;

use crate::db::{Connection, query};
use crate::domain::{Columns, JobStatus, ObjectKeys, write_text};
use crate::error::{Error, Result};

const COPY: &str = "copy job_row (id, job_id, job_row_status, original_row_line_number,
                        original_row_data, row_data, validation_error_descriptions)
                    from stdin (format binary)";
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";
const COPY_FIELDS: u16 = 7;
const NULL: i32 = -1;
const JSONB_VERSION: u8 = 1;

pub struct NewJob<'a> {
    pub id: Uuid,
    pub exercise: Uuid,
    pub job_type: &'a str,
    pub file_name: String,
    pub user: &'a str,
}

/// What a job is, once all its rows are in.
pub struct Staged {
    pub status: JobStatus,
    pub file_id: Uuid,
    pub rows: u64,
    pub rejected: u64,
    /// The Support Tool's Process button counts on `file_row_count` following the survey, not the file.
    pub survey_has_header: bool,
}

pub enum Verdict {
    /// Left to the daemon.
    Pending,
    Valid,
    Rejected(String),
}

/// Writes rows as the tuples that [`copy`] takes.
pub struct RowEncoder {
    job: Uuid,
    keys: ObjectKeys,
    /// The server sorts an object's keys, which is quickest if they come sorted.
    stored_order: Vec<usize>,
}

impl RowEncoder {
    pub fn new(job: Uuid, columns: &Columns) -> Self {
        let stored_order = columns.stored_order().to_vec();
        Self {
            job,
            keys: ObjectKeys::new(stored_order.iter().map(|&slot| &columns.names()[slot])),
            stored_order,
        }
    }

    pub fn write(&self, number: u64, cells: &[&str], verdict: &Verdict, out: &mut Vec<u8>) {
        let id = uuid::Builder::from_random_bytes(rand::random()).into_uuid();
        let status = match verdict {
            Verdict::Pending => "STAGED",
            Verdict::Valid => "VALIDATED_OK",
            Verdict::Rejected(_) => "VALIDATED_ERROR",
        };
        out.extend(COPY_FIELDS.to_be_bytes());
        for value in [
            id.as_bytes().as_slice(),
            self.job.as_bytes(),
            status.as_bytes(),
            &(number as u32).to_be_bytes(),
        ] {
            field(out, |out| out.extend_from_slice(value));
        }
        field(out, |out| {
            for (index, cell) in cells.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                out.extend_from_slice(cell.as_bytes());
            }
        });
        field(out, |out| {
            out.push(JSONB_VERSION);
            self.keys.write(
                out,
                self.stored_order.iter().map(|&slot| cells[slot]),
                write_text,
            );
        });
        match verdict {
            Verdict::Rejected(reasons) => {
                field(out, |out| out.extend_from_slice(reasons.as_bytes()))
            }
            _ => out.extend(NULL.to_be_bytes()),
        }
    }
}

/// Whatever `write` writes, after its length.
fn field(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    out.extend([0; 4]);
    let start = out.len();
    write(out);
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

/// Makes this session the only one that loads jobs of the type into the exercise, until it ends.
pub async fn take_turn(
    db: &mut Connection,
    job: &NewJob<'_>,
    on_wait: impl FnOnce(),
) -> Result<()> {
    let name = format!("job-processor load {} {}", job.exercise, job.job_type);
    let sql = "select pg_try_advisory_lock(hashtextextended($1, 0))";
    if db.one::<(bool,)>(query(sql).bind(&*name)).await? == (true,) {
        return Ok(());
    }
    on_wait();
    let sql = "select pg_advisory_lock(hashtextextended($1, 0))";
    db.execute(query(sql).bind(name)).await
}

/// No neighbour takes up a job in this status whose file it cannot see.
pub async fn create(db: &mut Connection, job: &NewJob<'_>) -> Result<()> {
    let sql = "insert into job (id, collection_exercise_id, job_type, file_name, created_by, job_status, file_id,
                   file_row_count, staging_row_number, validating_row_number, processing_row_number, error_row_count,
                   created_at)
               values ($1, $2, $3, $4, $5, 'STAGING_IN_PROGRESS', $1, 0, 0, 0, 0, 0, now())";
    let insert = query(sql).bind(job.id).bind(job.exercise);
    db.execute(
        insert
            .bind(job.job_type)
            .bind(&*job.file_name)
            .bind(job.user),
    )
    .await
}

/// A connection that asked for its locks later could queue behind a `vacuum full` that waits for
/// our other connections, and the server would see no deadlock.
pub async fn begin_beside_others(db: &mut Connection) -> Result<()> {
    db.script(
        "begin; set local lock_timeout = '30s'; lock table job, job_row in row exclusive mode;
         set local lock_timeout = 0",
    )
    .await
}

pub async fn copy(db: &mut Connection, tuples: Vec<Bytes>) -> Result<()> {
    let data = [COPY_HEADER.into()].into_iter().chain(tuples);
    db.copy(COPY, data.chain([COPY_TRAILER.into()])).await
}

/// Hands the job over.
pub async fn finish(db: &mut Connection, job: Uuid, staged: &Staged) -> Result<()> {
    let sql = "update job set job_status = $2, file_id = $3, staging_row_number = $4,
                   file_row_count = $4 + $6::int, error_row_count = $5,
                   validating_row_number = case when $2 = 'VALIDATION_IN_PROGRESS' then 0 else $4 end,
                   last_updated_at = clock_timestamp()
               where id = $1 and job_status = 'STAGING_IN_PROGRESS'
               returning true";
    let update = (query(sql).bind(job).bind(staged.status.to_string()))
        .bind(staged.file_id)
        .bind(staged.rows as i64)
        .bind(staged.rejected as i64)
        .bind(staged.survey_has_header);
    let cancelled = || Error::Database("the job was cancelled while it was being loaded".into());
    let finished: Option<(bool,)> = db.optional(update).await?;
    finished.map(drop).ok_or_else(cancelled)
}
