//! What the Support Tool does to the database, and what it reads back.

use std::collections::BTreeMap;

use serde_json::Value;
use sqlx::{AssertSqlSafe, PgPool};
use uuid::Uuid;

use super::found;

pub const OPERATOR: &str = "operator@example.com";

/// A job's status, then its validated, rejected and published counts.
pub type Summary = (String, usize, usize, usize);

pub fn summary(status: &str, validated: usize, rejected: usize, published: usize) -> Summary {
    (status.into(), validated, rejected, published)
}

#[derive(Clone)]
pub struct SupportTool(pub PgPool);

impl SupportTool {
    pub async fn sql(&self, statements: impl Into<String>) {
        sqlx::raw_sql(AssertSqlSafe(statements.into()))
            .execute(&self.0)
            .await
            .unwrap();
    }

    /// Each row of a query, as a JSON object.
    pub async fn select(&self, query: impl std::fmt::Display) -> Vec<Value> {
        let sql = AssertSqlSafe(format!("select to_jsonb(q) from ({query}) q"));
        sqlx::query_scalar(sql).fetch_all(&self.0).await.unwrap()
    }

    pub async fn count(&self, rows: impl std::fmt::Display) -> usize {
        self.select(format!("select count(*) from {rows}")).await[0]["count"]
            .as_u64()
            .unwrap() as usize
    }

    pub async fn exercise(&self, rules: Value) -> Uuid {
        let sql = "with s as (insert into survey values (gen_random_uuid(), 'Survey', $1, true, ',', '') returning id)
                   insert into collection_exercise
                   select gen_random_uuid(), id, 'Wave 1', 'W1', now(), now(), '[]' from s returning id";
        sqlx::query_scalar(sql)
            .bind(rules)
            .fetch_one(&self.0)
            .await
            .unwrap()
    }

    pub async fn cases(&self, exercise: Uuid, count: usize) -> Vec<Uuid> {
        let sql = "insert into cases select gen_random_uuid(), $1 from generate_series(1, $2) returning id";
        sqlx::query_scalar(sql)
            .bind(exercise)
            .bind(count as i64)
            .fetch_all(&self.0)
            .await
            .unwrap()
    }

    /// A job that is still `STAGING_IN_PROGRESS`. A JSON null stands for a row without data.
    pub async fn upload(&self, exercise: Uuid, job_type: &str, rows: &[Value]) -> Uuid {
        let sql = "with job as (
                       insert into job values (gen_random_uuid(), $1, $2, 'STAGING_IN_PROGRESS', gen_random_uuid(),
                           'file.csv', cardinality($3) + 1, cardinality($3), 0, 0, 0, null, now(), 'uploader', now())
                       returning id),
                   staged as (
                       insert into job_row select gen_random_uuid(), 'STAGED', '', line, nullif(cells, 'null'), null, id
                       from job, unnest($3) with ordinality r (cells, line))
                   select id from job";
        sqlx::query_scalar(sql)
            .bind(exercise)
            .bind(job_type)
            .bind(rows)
            .fetch_one(&self.0)
            .await
            .unwrap()
    }

    pub async fn stage(&self, exercise: Uuid, job_type: &str, rows: &[Value]) -> Uuid {
        let job = self.upload(exercise, job_type, rows).await;
        self.set(job, "job_status = 'VALIDATION_IN_PROGRESS'").await;
        job
    }

    /// A job as validation would leave it if every row passed.
    pub async fn passed(&self, exercise: Uuid, job_type: &str, rows: &[Value]) -> Uuid {
        let job = self.upload(exercise, job_type, rows).await;
        self.sql(format!(
            "update job_row set job_row_status = 'VALIDATED_OK' where job_id = '{job}'"
        ))
        .await;
        self.set(
            job,
            "job_status = 'VALIDATED_OK', validating_row_number = staging_row_number",
        )
        .await;
        job
    }

    pub async fn set(&self, job: Uuid, assignments: &str) {
        self.sql(format!("update job set {assignments} where id = '{job}'"))
            .await;
    }

    pub async fn press_process(&self, job: Uuid) {
        let pressed = format!(
            "job_status = 'PROCESSING_IN_PROGRESS', processed_by = '{OPERATOR}', processed_at = now()"
        );
        self.set(job, &pressed).await;
    }

    pub async fn job(&self, job: Uuid) -> Value {
        self.select(format!("select * from job where id = '{job}'"))
            .await
            .remove(0)
    }

    pub async fn summary(&self, job: Uuid) -> Summary {
        let job = self.job(job).await;
        let count = |name: &str| job[name].as_u64().unwrap() as usize;
        let status = job["job_status"].as_str().unwrap();
        summary(
            status,
            count("validating_row_number"),
            count("error_row_count"),
            count("processing_row_number"),
        )
    }

    pub async fn settled(&self, job: Uuid) -> Summary {
        found("the job to settle", async || {
            Some(self.summary(job).await).filter(|job| !job.0.ends_with("IN_PROGRESS"))
        })
        .await
    }

    /// Waits for validation, presses Process and waits for the end.
    pub async fn run(&self, job: Uuid) -> Summary {
        let (status, ..) = self.settled(job).await;
        assert!(
            matches!(&*status, "VALIDATED_OK" | "VALIDATED_WITH_ERRORS"),
            "{:#}",
            self.job(job).await
        );
        self.press_process(job).await;
        self.settled(job).await
    }

    /// In the file's order.
    pub async fn row_ids(&self, job: Uuid) -> Vec<Uuid> {
        let sql = "select id from job_row where job_id = $1 order by original_row_line_number";
        sqlx::query_scalar(sql)
            .bind(job)
            .fetch_all(&self.0)
            .await
            .unwrap()
    }

    /// The reasons of each rejected row, by its number.
    pub async fn errors(&self, job: Uuid) -> BTreeMap<i32, String> {
        let sql =
            "select original_row_line_number, convert_from(validation_error_descriptions, 'UTF8')
                   from job_row where job_id = $1 and job_row_status = 'VALIDATED_ERROR'";
        sqlx::query_as(sql)
            .bind(job)
            .fetch_all(&self.0)
            .await
            .unwrap()
            .into_iter()
            .collect()
    }
}
