use std::collections::HashSet;

use uuid::Uuid;

use super::Connection;
use crate::error::Result;

/// Which of the IDs are cases of the collection exercise.
pub async fn existing(db: &mut Connection, exercise: Uuid, ids: &[Uuid]) -> Result<HashSet<Uuid>> {
    let sql = "select array(select id from cases where id = any($1) and (collection_exercise_id = $2) is true)";
    let (found,): (Vec<Uuid>,) = db.one(sqlx::query(sql).bind(ids).bind(exercise)).await?;
    Ok(found.into_iter().collect())
}

/// Makes a case of a sample job's first valid row, as the Case Processor would, and returns its ID.
pub async fn create_from_first_row(db: &mut Connection, job: Uuid) -> Result<Uuid> {
    db.plan_for_scans().await?;
    let sql = "insert into cases (id, collection_exercise_id, created_at)
               select r.id, collection_exercise_id, now() from job_row r join job j on j.id = job_id
               where job_id = $1 and job_row_status = 'VALIDATED_OK' order by original_row_line_number limit 1
               returning id";
    let (case,) = db.one(sqlx::query(sql).bind(job)).await?;
    Ok(case)
}
