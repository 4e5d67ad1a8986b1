//! How often each rule failed, and where first.

use serde::{Serialize, Serializer};
use serde_json::json;

use crate::validation::{Failure, Tally};

const PLACES_KEPT: usize = 5;

#[derive(Debug, Default)]
pub struct Failures(pub Tally<Occurrences>);

#[derive(Debug, Default)]
pub struct Occurrences {
    pub count: u64,
    /// Lines of a file, or the numbers of a job's rows.
    pub first_lines: Vec<u64>,
}

impl Failures {
    pub fn count(&mut self, failures: &[Failure], line: u64) {
        for failure in failures {
            self.0.entry(failure.column, failure.rule).add(1, &[line]);
        }
    }

    /// Adds those of a later part of the file.
    pub fn merge(&mut self, later: &Self) {
        for (column, rule, found) in later.0.iter() {
            let all = self.0.entry(column, rule);
            all.add(found.count, &found.first_lines);
        }
    }
}

impl Occurrences {
    fn add(&mut self, count: u64, lines: &[u64]) {
        self.count += count;
        let room = PLACES_KEPT - self.first_lines.len();
        self.first_lines.extend(lines.iter().take(room));
        self.first_lines.dedup();
    }
}

impl Serialize for Failures {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(|(column, rule, found)| {
            json!({ "column": column, "rule": rule, "count": found.count, "first_lines": found.first_lines })
        }))
    }
}
