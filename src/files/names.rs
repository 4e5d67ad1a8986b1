//! Recognises a job's columns by their names, as people type them.

use std::collections::HashMap;

use super::error_file;
use crate::domain::Columns;

pub struct Names {
    pub columns: Columns,
    /// The slot of each loose name, or `None` if two columns share it.
    loose: HashMap<String, Option<usize>>,
}

impl Names {
    pub fn new(columns: Columns) -> Self {
        let mut loose = HashMap::new();
        for (slot, name) in columns.names().iter().enumerate() {
            loose
                .entry(loosely(name))
                .and_modify(|shared| *shared = None)
                .or_insert(Some(slot));
        }
        Self { columns, loose }
    }

    /// Where two columns differ only in case, only the exact name will do.
    pub fn slot(&self, cell: &str) -> Option<usize> {
        self.columns
            .slot(cell)
            .or_else(|| *self.loose.get(&loosely(error_file::unescape(cell)))?)
    }

    pub fn contains(&self, cell: &str) -> bool {
        self.loose.contains_key(&loosely(cell))
    }
}

/// A name without what people vary unawares: case, the kind of space, and what surrounds it.
pub fn loosely(name: &str) -> String {
    name.trim_matches(|c: char| c.is_whitespace() || matches!(c, '"' | '\u{feff}' | '\u{200b}'))
        .replace(char::is_whitespace, " ")
        .to_lowercase()
}
