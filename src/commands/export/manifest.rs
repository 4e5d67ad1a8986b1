//! The record of a finished run, and what a later run may conclude from it.

use serde::{Deserialize, Serialize};

use super::tables::loses_rows;
use crate::db::snapshot::{Column, Snapshot};

pub const FORMAT_VERSION: u32 = 1;

/// A row keeps 32 bits of its transaction's ID, which can be compared over 2³¹; this is half of that.
const MAX_TRANSACTIONS_BETWEEN_RUNS: i64 = 1 << 30;

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub run: u32,
    pub snapshot: Snapshot,
    pub tables: Vec<TableEntry>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TableEntry {
    pub name: String,
    pub file: String,
    pub oid: i64,
    pub columns: Vec<Column>,
    pub omitted_columns: Vec<String>,
    pub rows: u64,
    pub bytes: u64,
    /// The run that this one adds to, or none if the table is whole.
    pub since_run: Option<u32>,
    /// Why the table is whole, though an incremental export was asked for.
    pub whole_because: Option<String>,
}

impl Manifest {
    pub fn new(run: u32, snapshot: Snapshot) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            run,
            snapshot,
            tables: Vec::new(),
        }
    }

    pub fn table(&self, name: &str) -> Option<&TableEntry> {
        self.tables.iter().find(|table| table.name == name)
    }
}

impl TableEntry {
    /// Decides whether this table can be exported as changes, and since which snapshot. `earlier`
    /// has the newest run first.
    pub fn base_on<'a>(&mut self, earlier: &'a [Manifest], now: &Snapshot) -> Option<&'a Snapshot> {
        let base = earlier
            .iter()
            .find_map(|run| Some((run, run.table(&self.name)?)));
        let distrust = match base {
            _ if loses_rows(&self.name) => "its rows are deleted once published",
            None => "no earlier run has this table",
            Some((run, table)) if run.snapshot.history != now.history || table.oid != self.oid => {
                "the last run read another cluster, timeline, database or table"
            }
            Some((run, _)) if now.xmax < run.snapshot.xmax => {
                "the database is older than the last run"
            }
            Some((run, _)) if now.xmax - run.snapshot.xmin > MAX_TRANSACTIONS_BETWEEN_RUNS => {
                "transaction IDs may have wrapped around since the last run"
            }
            Some((_, table)) if table.columns != self.columns => "the last run had other columns",
            Some((run, _)) => {
                self.since_run = Some(run.run);
                return Some(&run.snapshot);
            }
        };
        self.whole_because = Some(distrust.into());
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs outlive the version that wrote them.
    #[test]
    fn a_manifest_of_format_1_is_read_whole() {
        let stored = serde_json::json!({
            "format_version": 1,
            "run": 7,
            "snapshot": { "time": "2031-03-03T09:30:00Z", "history": "71/1/5", "xmin": 740, "xmax": 744 },
            "tables": [{
                "name": "cases", "file": "cases.jsonl", "oid": 16400, "rows": 1, "bytes": 46,
                "columns": [{ "name": "id", "type": "uuid" }], "omitted_columns": ["sample"],
                "since_run": 6, "whole_because": null,
            }],
        });
        let manifest: Manifest = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(serde_json::to_value(manifest).unwrap(), stored);
    }
}
