//! Creates the tables, for standalone use.

use sha2::{Digest, Sha384};

use crate::db::{Connection, identifier, query};
use crate::error::{Error, Result};

const MIGRATIONS: &[(&str, &str)] = &[("tables", include_str!("../../migrations/0001_tables.sql"))];
const LEDGER: &str = "job_processor_migrations";

/// Brings our own tables up to date in one transaction, and refuses anyone else's.
pub async fn migrate(db: &mut Connection, schema: &str) -> Result<()> {
    db.script("begin; select pg_advisory_xact_lock(hashtextextended('job-processor migrate', 0))")
        .await?;
    claim(db, schema).await?;
    let sql = format!("select checksum from {LEDGER} order by version");
    let applied: Vec<(Vec<u8>,)> = db.all(query(sql)).await?;
    if applied.len() > MIGRATIONS.len() {
        return refuse(format!("schema {schema} was migrated by a later release"));
    }
    for (index, &(description, script)) in MIGRATIONS.iter().enumerate() {
        let (version, checksum) = (index as i64 + 1, Sha384::digest(script));
        match applied.get(index) {
            Some((recorded,)) if recorded[..] == checksum[..] => continue,
            Some(_) => return refuse(format!("migration {version} is not the one applied")),
            None => db.script(script).await?,
        }
        let sql = format!("insert into {LEDGER} values ($1, $2, now(), true, $3, 0)");
        let entry = query(sql).bind(version).bind(description);
        db.execute(entry.bind(&checksum[..])).await?;
    }
    db.script("commit").await
}

/// Makes sure that the schema exists and has our ledger.
async fn claim(db: &mut Connection, schema: &str) -> Result<()> {
    let sql = "select array(select relname::text from pg_class join pg_namespace n on n.oid = relnamespace
                            where nspname = $1 and relkind in ('r', 'p', 'v') order by 1),
                   exists (select from pg_namespace where nspname = $1)";
    let (tables, schema_exists): (Vec<String>, bool) = db.one(query(sql).bind(schema)).await?;
    if tables.iter().any(|table| table == LEDGER) {
        return Ok(());
    }
    if !tables.is_empty() {
        let tables = tables.join(", ");
        return refuse(format!(
            "schema {schema} has tables that someone else made ({tables})"
        ));
    }
    if !schema_exists {
        db.script(&format!("create schema {}", identifier(schema)))
            .await?;
    }
    db.script(&format!(
        "create table {LEDGER} (
             version bigint primary key, description text not null,
             installed_on timestamptz not null default now(), success boolean not null,
             checksum bytea not null, execution_time bigint not null)"
    ))
    .await
}

fn refuse(cause: String) -> Result<()> {
    Err(Error::Database(format!("{cause}; nothing was changed")))
}
