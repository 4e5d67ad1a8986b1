//! Stages a job and its rows in one transaction, by binary `COPY`.

use futures_util::{Stream, TryStreamExt};
use uuid::Uuid;

use super::Connection;
use crate::domain::{Columns, ObjectKeys, write_json};
use crate::error::{Error, Result};

const COPY: &str =
    "copy job_row (id, job_id, job_row_status, original_row_line_number, original_row_data, row_data)
                    from stdin (format binary)";
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_TRAILER: &[u8] = b"\xff\xff";
const COPY_FIELDS: u16 = 6;
const JSONB_VERSION: u8 = 1;

pub struct NewJob<'a> {
    pub id: Uuid,
    pub exercise: Uuid,
    pub job_type: &'a str,
    pub file_name: String,
    pub user: &'a str,
}

/// What two jobs share if one repeats the other.
pub struct Fingerprint<'a> {
    pub exercise: Uuid,
    pub job_type: &'a str,
    pub file_id: Uuid,
}

/// Writes rows as the tuples that [`begin`] takes.
pub struct RowEncoder {
    job: Uuid,
    keys: ObjectKeys,
}

impl RowEncoder {
    pub fn new(job: Uuid, columns: &Columns) -> Self {
        Self {
            job,
            keys: ObjectKeys::new(columns.names()),
        }
    }

    pub fn write<'a>(
        &self,
        number: u64,
        cells: impl Iterator<Item = &'a str> + Clone,
        out: &mut Vec<u8>,
    ) {
        let id = uuid::Builder::from_random_bytes(rand::random()).into_uuid();
        out.extend(COPY_FIELDS.to_be_bytes());
        for value in [
            id.as_bytes().as_slice(),
            self.job.as_bytes(),
            b"STAGED",
            &(number as u32).to_be_bytes(),
        ] {
            field(out, |out| out.extend_from_slice(value));
        }
        field(out, |out| {
            for (index, cell) in cells.clone().enumerate() {
                out.extend((index > 0).then_some(b','));
                out.extend_from_slice(cell.as_bytes());
            }
        });
        field(out, |out| {
            out.push(JSONB_VERSION);
            self.keys.write(out, cells, write_json);
        });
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

/// Opens the transaction, and puts the job and its rows in it.
pub async fn begin<E: From<Error>>(
    db: &mut Connection,
    job: &NewJob<'_>,
    mut tuples: impl Stream<Item = Result<Vec<u8>, E>> + Unpin,
) -> Result<(), E> {
    db.without_deadlines().await?;
    // Or the foreign key's check would be planned afresh for each row.
    db.set(&[("plan_cache_mode", "auto")]).await?;
    db.execute(sqlx::query("begin")).await?;
    let sql = "insert into job (id, collection_exercise_id, job_type, file_name, created_by, job_status, file_id,
                   file_row_count, staging_row_number, validating_row_number, processing_row_number, error_row_count,
                   created_at)
               values ($1, $2, $3, $4, $5, 'STAGING_IN_PROGRESS', $1, 0, 0, 0, 0, 0, now())";
    db.execute(
        sqlx::query(sql)
            .bind(job.id)
            .bind(job.exercise)
            .bind(job.job_type)
            .bind(&job.file_name)
            .bind(job.user),
    )
    .await?;

    let mut copy = db.raw().copy_in_raw(COPY).await.map_err(Error::from)?;
    copy.send(COPY_HEADER).await.map_err(Error::from)?;
    while let Some(tuples) = tuples.try_next().await? {
        copy.send(tuples).await.map_err(Error::from)?;
    }
    copy.send(COPY_TRAILER).await.map_err(Error::from)?;
    copy.finish().await.map_err(Error::from)?;
    Ok(())
}

/// The jobs that have the same content, and have published some of it or still may. Inside a
/// transaction the answer holds until the commit, as a rival load of that content waits here.
pub async fn twins(db: &mut Connection, content: &Fingerprint<'_>) -> Result<Vec<(Uuid, String)>> {
    let Fingerprint {
        exercise,
        job_type,
        file_id,
    } = *content;
    db.execute(
        sqlx::query("select pg_advisory_xact_lock(hashtextextended($1::text, 0))").bind(file_id),
    )
    .await?;
    let sql = "select id, job_status from job
               where file_id = $1 and collection_exercise_id = $2 and job_type = $3
                   and (processing_row_number > 0
                        or cancelled_at is null and job_status not in ('CANCELLED', 'VALIDATED_TOTAL_FAILURE'))";
    db.typed(sqlx::query(sql).bind(file_id).bind(exercise).bind(job_type))
        .await
}

/// The Support Tool's Process button counts on `file_row_count` following the survey, not the file.
pub async fn commit(
    db: &mut Connection,
    job: Uuid,
    file_id: Uuid,
    rows: u64,
    survey_has_header: bool,
) -> Result<()> {
    let sql = "update job set job_status = 'VALIDATION_IN_PROGRESS', file_id = $2, staging_row_number = $3,
                   file_row_count = $3 + $4::int, last_updated_at = clock_timestamp()
               where id = $1";
    db.execute(
        sqlx::query(sql)
            .bind(job)
            .bind(file_id)
            .bind(rows as i64)
            .bind(survey_has_header),
    )
    .await?;
    db.execute(sqlx::query("commit")).await
}
