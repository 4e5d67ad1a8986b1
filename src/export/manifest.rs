//! The record of a finished run, and what a later run may conclude from it.

use serde::{Deserialize, Serialize};

use crate::store::snapshot::{Column, Snapshot};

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
        Self { format_version: FORMAT_VERSION, run, snapshot, tables: Vec::new() }
    }

    pub fn table(&self, name: &str) -> Option<&TableEntry> {
        self.tables.iter().find(|table| table.name == name)
    }
}

impl TableEntry {
    /// Decides whether this table can be exported as changes, and since which snapshot. `earlier`
    /// has the newest run first.
    pub fn base_on<'a>(&mut self, earlier: &'a [Manifest], now: &Snapshot) -> Option<&'a Snapshot> {
        let base = earlier.iter().find_map(|run| Some((run, run.table(&self.name)?)));
        let distrust = match base {
            None => "no earlier run has this table",
            Some((run, table)) if run.snapshot.history != now.history || table.oid != self.oid => {
                "the last run read another cluster, timeline, database or table"
            }
            Some((run, _)) if now.xmax < run.snapshot.xmax => "the database is older than the last run",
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
