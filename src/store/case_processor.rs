//! What the Case Processor's own tables say: whether it runs, and what it has applied.

use std::collections::HashSet;

use uuid::Uuid;

use super::sent_rows::SentRow;
use crate::db::{Connection, query};
use crate::domain::message_id;
use crate::error::Result;

#[derive(Debug, PartialEq)]
pub enum Presence {
    /// None has run on this database.
    Absent,
    Followable,
    /// One has run, and this statement would let us read its tables.
    Unreadable {
        remedy: String,
    },
}

pub async fn presence(db: &mut Connection) -> Result<Presence> {
    let sql = "select coalesce(pg_relation_size(to_regclass('cluster_leader')) > 0, false)
                       and to_regclass('event') is not null,
                   coalesce(has_table_privilege(to_regclass('cluster_leader'), 'select')
                       and not row_security_active(to_regclass('cluster_leader')), false),
                   (select string_agg(case
                               when not has_table_privilege(to_regclass(name), 'select')
                               then format('grant select on %I.%I to %I;', current_schema(), name, current_user)
                               when row_security_active(to_regclass(name))
                               then format('alter table %I.%I disable row level security;', current_schema(), name)
                           end, ' ')
                    from unnest(array['cluster_leader', 'event']) name)";
    let (was_written, is_readable, remedy): (bool, bool, Option<String>) =
        db.one(query(sql)).await?;
    let has_row = || query("select exists (select from cluster_leader)");
    // Where the row cannot be seen, the table's size has to tell.
    if !was_written || is_readable && db.one::<(bool,)>(has_row()).await? == (false,) {
        return Ok(Presence::Absent);
    }
    Ok(
        remedy.map_or(Presence::Followable, |remedy| Presence::Unreadable {
            remedy,
        }),
    )
}

/// By the Case Processor's own measure: a heartbeat within two minutes.
pub async fn is_alive(db: &mut Connection) -> Result<bool> {
    let sql = "select exists (
                   select from cluster_leader where host_last_seen_alive_at > now() - interval '2 minutes')";
    let (alive,) = db.one(query(sql)).await?;
    Ok(alive)
}

/// The IDs of those rows whose events have been applied.
pub async fn applied(
    db: &mut Connection,
    rows: &[SentRow],
    changes_cases: bool,
) -> Result<HashSet<Uuid>> {
    let (ids, cases): (Vec<_>, Vec<_>) = rows.iter().map(|row| (row.id, row.case)).unzip();
    let select = if changes_cases {
        let messages = Vec::from_iter(ids.iter().map(|&id| message_id(id)));
        // `offset 0` leaves the planner no join to choose: each row is one look-up in the index.
        let sql = "select array(
                       select sent.id from unnest($1, $2, $3) sent (id, case_id, message_id)
                       where exists (select from event
                                     where caze_id = sent.case_id and (message_id = sent.message_id) is true
                                     offset 0))";
        query(sql).bind(ids).bind(cases).bind(messages)
    } else {
        query("select array(select id from cases where id = any($1))").bind(ids)
    };
    let (found,): (Vec<Uuid>,) = db.one(select).await?;
    Ok(found.into_iter().collect())
}
