//! Creates the tables for standalone use, and checks the ones that we are given.

use sqlx::SqlSafeStr;
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};

use super::{Connection, composed, identifier};
use crate::error::{Error, Result};

const MIGRATIONS: &[(&str, &str)] = &[("tables", include_str!("../../migrations/0001_tables.sql"))];
const LEDGER: &str = "job_processor_migrations";
const OLDEST_SERVER: i32 = 14;

/// Each table, the columns that the daemon uses, and the rights that it needs.
const NEEDS: [(&str, &str, &str); 5] = [
    (
        "survey",
        "id name sample_validation_rules sample_with_header_row sample_separator",
        "select",
    ),
    ("collection_exercise", "id survey_id name", "select"),
    ("cases", "id collection_exercise_id", "select"),
    (
        "job",
        "id collection_exercise_id job_type job_status file_id file_name staging_row_number validating_row_number \
         processing_row_number error_row_count fatal_error_description created_at created_by last_updated_at \
         processed_at processed_by cancelled_at",
        "select update",
    ),
    (
        "job_row",
        "id job_id job_row_status original_row_line_number row_data validation_error_descriptions",
        "select update delete",
    ),
];

/// Something that keeps the daemon from working, and how to mend it.
#[derive(Debug)]
pub struct Fault {
    pub problem: String,
    pub remedy: String,
    /// A right can be granted while the daemon waits; a wrong database or schema cannot.
    pub is_permission: bool,
}

pub async fn faults(db: &mut Connection, schema: &str) -> Result<Vec<Fault>> {
    let unfit = |problem: String, remedy: &str| Fault {
        problem,
        remedy: remedy.into(),
        is_permission: false,
    };
    let sql = "select current_setting('server_version_num')::int / 10000, current_user::text,
                   (select has_schema_privilege(oid, 'usage') from pg_namespace where nspname = $1)";
    let (version, user, usable): (i32, String, Option<bool>) =
        db.one(sqlx::query(sql).bind(schema)).await?;
    let denied = |right: &str, object: String| Fault {
        problem: format!("{user} lacks {right} on {object}"),
        remedy: format!("grant {right} on {object} to {};", identifier(&user)),
        is_permission: true,
    };

    let mut faults = Vec::from_iter(version_fault(version));
    if usable == Some(false) {
        faults.push(denied("usage", format!("schema {}", identifier(schema))));
    }
    for (table, columns, rights) in NEEDS {
        let sql = "select array(select attname::text from pg_attribute where attrelid = c.oid),
                       array(select r from unnest($3::text[]) r where not has_table_privilege(c.oid, r))
                   from pg_class c join pg_namespace n on n.oid = relnamespace
                   where nspname = $1 and relname = $2 and relkind = 'r'";
        let query = sqlx::query(sql)
            .bind(schema)
            .bind(table)
            .bind(rights.split(' ').collect::<Vec<_>>());
        let Some((present, lacking)) = db.typed::<(Vec<String>, Vec<String>)>(query).await?.pop()
        else {
            let remedy = "check database.url and database.schema; for standalone use, run `job-processor migrate`";
            faults.push(unfit(format!("there is no table {schema}.{table}"), remedy));
            continue;
        };
        for column in columns
            .split(' ')
            .filter(|column| !present.iter().any(|name| name == column))
        {
            let remedy = "bring the schema up to date with the Support Tool's";
            faults.push(unfit(
                format!("{schema}.{table} has no column {column}"),
                remedy,
            ));
        }
        faults.extend(
            lacking
                .iter()
                .map(|right| denied(right, format!("{}.{table}", identifier(schema)))),
        );
    }
    Ok(faults)
}

fn version_fault(major: i32) -> Option<Fault> {
    (major < OLDEST_SERVER).then(|| Fault {
        problem: format!("the server is PostgreSQL {major}"),
        remedy: format!("upgrade it to {OLDEST_SERVER} or later"),
        is_permission: false,
    })
}

/// The statement that would add the optional index, unless an index on `job_id` is there.
pub async fn index_advice(db: &mut Connection, schema: &str) -> Result<Option<String>> {
    let sql = "select exists (
                   select from pg_index join pg_attribute on attrelid = indrelid and attnum = indkey[0]
                   where indrelid = to_regclass('job_row') and attname = 'job_id' and indisvalid)";
    let (indexed,): (bool,) = db.one(sqlx::query(sql)).await?;
    Ok((!indexed).then(|| {
        format!(
            "create index concurrently on {}.job_row (job_id);",
            identifier(schema)
        )
    }))
}

/// Brings our own tables up to date, and refuses anyone else's.
pub async fn migrate(db: &mut Connection, schema: &str) -> Result<()> {
    let sql = "select array(select relname::text from pg_class join pg_namespace n on n.oid = relnamespace
                            where nspname = $1 and relkind in ('r', 'p', 'v') order by 1),
                   exists (select from pg_namespace where nspname = $1)";
    let (tables, schema_exists): (Vec<String>, bool) =
        db.one(sqlx::query(sql).bind(schema)).await?;
    if !tables.is_empty() && !tables.iter().any(|table| table == LEDGER) {
        let tables = tables.join(", ");
        let refusal = format!(
            "schema {schema} has tables that someone else made ({tables}); nothing was changed"
        );
        return Err(Error::Database(refusal));
    }
    if !schema_exists {
        db.execute(composed(format!("create schema {}", identifier(schema))))
            .await?;
    }

    let migrations = MIGRATIONS.iter().zip(1..).map(|(&(name, sql), version)| {
        Migration::new(
            version,
            name.into(),
            MigrationType::Simple,
            sql.into_sql_str(),
            false,
        )
    });
    let mut migrator = Migrator::with_migrations(migrations.collect());
    migrator.dangerous_set_table_name(LEDGER);
    migrator
        .run_direct(None, db.raw(), false)
        .await
        .map_err(|error| match error {
            MigrateError::Execute(error) | MigrateError::ExecuteMigration(error, _) => error.into(),
            other => Error::Database(other.to_string()),
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_before_14_are_refused() {
        assert_eq!(
            version_fault(13).unwrap().remedy,
            "upgrade it to 14 or later"
        );
        assert!(version_fault(14).is_none());
    }
}
