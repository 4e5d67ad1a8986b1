//! The cases that a bulk job's rows name.

use std::collections::HashSet;

use uuid::Uuid;

use crate::db::{Connection, query};
use crate::error::Result;

/// Which of the IDs are cases of the collection exercise.
pub async fn existing(db: &mut Connection, exercise: Uuid, ids: &[Uuid]) -> Result<HashSet<Uuid>> {
    // The subquery keeps the planner from weighing each element of the list.
    let sql = "select array(select id from cases
                            where id = any((select $1)::uuid[]) and (collection_exercise_id = $2) is true)";
    let (found,): (Vec<Uuid>,) = db.one(query(sql).bind(ids).bind(exercise)).await?;
    Ok(found.into_iter().collect())
}
