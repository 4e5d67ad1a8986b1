//! Checks the database that we are given.

use super::leader::READ_ONLY;
use crate::db::{Connection, identifier, query};
use crate::error::Result;

const OLDEST_SERVER: i32 = 14;

/// Each table, the columns that the daemon uses, and the rights that it needs.
const NEEDS: [(&str, &str, &str); 5] = [
    (
        "survey",
        "id name sample_validation_rules sample_with_header_row sample_separator",
        "select",
    ),
    (
        "collection_exercise",
        "id survey_id name reference start_date end_date",
        "select",
    ),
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
    pub kind: FaultKind,
}

/// Only a wrong database or schema is fatal. The others hold up just the work that meets them.
#[derive(Debug)]
pub enum FaultKind {
    Fatal,
    MissingRight,
    Other,
}

impl Fault {
    fn new(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            problem: problem.into(),
            remedy: remedy.into(),
            kind: FaultKind::Other,
        }
    }

    fn fatal(problem: String, remedy: impl Into<String>) -> Self {
        Self {
            kind: FaultKind::Fatal,
            ..Self::new(problem, remedy)
        }
    }

    fn denied(user: &str, right: &str, object: &str) -> Self {
        Self {
            problem: format!("{user} lacks {right} on {object}"),
            remedy: format!("grant {right} on {object} to {};", identifier(user)),
            kind: FaultKind::MissingRight,
        }
    }
}

pub async fn faults(db: &mut Connection, schema: &str) -> Result<Vec<Fault>> {
    let sql = "select current_setting('server_version_num')::int / 10000, current_user::text,
                   (select has_schema_privilege(oid, 'usage') from pg_namespace where nspname = $1),
                   current_setting('transaction_read_only')::bool, current_setting('server_encoding')";
    let (version, user, is_usable, is_read_only, encoding): (
        i32,
        String,
        Option<bool>,
        bool,
        String,
    ) = db.one(query(sql).bind(schema)).await?;

    let mut faults = Vec::from_iter(version_fault(version));
    if is_read_only {
        faults.push(Fault::new(READ_ONLY, "point database.url at the primary"));
    }
    if encoding != "UTF8" {
        faults.push(Fault::new(
            format!("the database's encoding is {encoding}, so it cannot hold all text faithfully"),
            "use a database that was created with encoding 'UTF8'",
        ));
    }
    if is_usable == Some(false) {
        let object = format!("schema {}", identifier(schema));
        faults.push(Fault::denied(&user, "usage", &object));
    }
    for needs in NEEDS {
        faults.extend(table_faults(db, schema, &user, needs).await?);
    }
    Ok(faults)
}

async fn table_faults(
    db: &mut Connection,
    schema: &str,
    user: &str,
    (table, columns, rights): (&str, &str, &str),
) -> Result<Vec<Fault>> {
    let sql = "select array(select unnest(string_to_array($3, ' '))
                            except select attname::text from pg_attribute where attrelid = c.oid order by 1),
                   array(select r from unnest(string_to_array($4, ' ')) r where not has_table_privilege(c.oid, r)),
                   relkind = 'p' or exists (select from pg_inherits where inhparent = c.oid),
                   row_security_active(c.oid)
               from pg_class c join pg_namespace n on n.oid = relnamespace
               where nspname = $1 and relname = $2 and relkind in ('r', 'p')";
    let select = query(sql).bind(schema).bind(table).bind(columns);
    let found: Option<(Vec<String>, Vec<String>, bool, bool)> =
        db.optional(select.bind(rights)).await?;
    let Some((missing, lacking, is_partitioned, hides_rows)) = found else {
        return Ok(vec![Fault::fatal(
            format!("there is no table {schema}.{table}"),
            "check database.url and database.schema; for standalone use, run `job-processor migrate`",
        )]);
    };

    let object = format!("{}.{table}", identifier(schema));
    let no_column = |column| {
        Fault::fatal(
            format!("{schema}.{table} has no column {column}"),
            "bring the schema up to date with the Support Tool's",
        )
    };
    let mut faults = Vec::from_iter(missing.iter().map(no_column));
    faults.extend((lacking.iter()).map(|right| Fault::denied(user, right, &object)));
    if is_partitioned && table == "job_row" {
        faults.push(Fault::fatal(
            format!(
                "{schema}.job_row is partitioned, and rows are read by their place in one table"
            ),
            "make it a plain table",
        ));
    }
    if hides_rows {
        faults.push(Fault::new(
            format!("row-level security on {schema}.{table} could hide rows from {user}"),
            format!(
                "alter role {} bypassrls; or alter table {object} disable row level security;",
                identifier(user)
            ),
        ));
    }
    Ok(faults)
}

fn version_fault(major: i32) -> Option<Fault> {
    (major < OLDEST_SERVER).then(|| {
        Fault::fatal(
            format!("the server is PostgreSQL {major}"),
            format!("upgrade it to {OLDEST_SERVER} or later"),
        )
    })
}

/// The statement that would add the optional index, unless an index on `job_id` is there.
pub async fn index_advice(db: &mut Connection, schema: &str) -> Result<Option<String>> {
    let sql = "select exists (
                   select from pg_index join pg_attribute on attrelid = indrelid and attnum = indkey[0]
                   where indrelid = to_regclass('job_row') and attname = 'job_id' and indisvalid)";
    let (is_indexed,): (bool,) = db.one(query(sql)).await?;
    let schema = identifier(schema);
    Ok((!is_indexed).then(|| format!("create index concurrently on {schema}.job_row (job_id);")))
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
