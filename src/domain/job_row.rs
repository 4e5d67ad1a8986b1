//! A job row's cells, read from its `row_data` without copying them.

use std::borrow::Cow;
use std::collections::HashMap;

use super::jsonb_text::{Entries, Value, printed_key};

/// The most JSON that one row may have. Pub/Sub could not carry a larger one anyway.
pub const MAX_ROW_BYTES: usize = 10_000_000;

/// The columns that a job reads. A column's place in the list is its slot in every [`Row`].
#[derive(Debug, Clone)]
pub struct Columns {
    names: Vec<String>,
    slots: HashMap<String, usize>,
    /// Slots in the order in which `jsonb` stores keys, which spares a hash look-up per cell.
    stored_order: Vec<usize>,
    printed_keys: Vec<String>,
}

impl Columns {
    /// A name that is given twice gets one slot.
    pub fn new<'a>(listed: impl IntoIterator<Item = &'a str>) -> Self {
        let (mut names, mut slots) = (Vec::new(), HashMap::new());
        for name in listed {
            slots.entry(name.to_owned()).or_insert_with(|| {
                names.push(name.to_owned());
                names.len() - 1
            });
        }
        let mut stored_order: Vec<usize> = (0..names.len()).collect();
        stored_order.sort_by_key(|&slot| (names[slot].len(), &names[slot]));
        Self {
            printed_keys: names.iter().map(|name| printed_key(name)).collect(),
            names,
            slots,
            stored_order,
        }
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    pub fn stored_order(&self) -> &[usize] {
        &self.stored_order
    }

    pub fn slot(&self, name: &str) -> Option<usize> {
        self.slots.get(name).copied()
    }

    /// Reads these columns from a row's `row_data`. Other keys are ignored.
    pub fn read<'a>(&self, row_data: &'a str) -> Result<Row<'a>, UnreadableRow> {
        let (row, fault) = self.scan(row_data);
        fault.map_or(Ok(row), Err)
    }

    /// For a report on a rejected row: whatever can be read, with a nested value as its JSON.
    pub fn salvage<'a>(&self, row_data: &'a str) -> Row<'a> {
        self.scan(row_data).0
    }

    fn scan<'a>(&self, row_data: &'a str) -> (Row<'a>, Option<UnreadableRow>) {
        let (mut cells, mut fault) = (vec![None; self.names.len()], None);
        let mut expected = self.stored_order.iter().copied().peekable();
        let mut entries = Entries::of(row_data);
        let mut next_entry = || {
            let slot = match expected.next_if(|&slot| entries.skip_key(&self.printed_keys[slot])) {
                None => self.slot(&entries.key()?),
                slot => slot,
            };
            Some((slot, entries.value()?))
        };
        while let Some((slot, value)) = next_entry() {
            let cell = match value {
                Value::Null => None,
                Value::Scalar(text) => Some(text),
                Value::Nested(json) => {
                    fault = Some(UnreadableRow::NestedValue);
                    Some(json.into())
                }
            };
            if let Some(slot) = slot {
                cells[slot] = cell;
            }
        }
        (
            Row(cells),
            if entries.were_whole() {
                fault
            } else {
                Some(UnreadableRow::NotAnObject)
            },
        )
    }
}

/// One cell for each of a job's [`Columns`]; `None` where the column is absent or null.
#[derive(Debug, Default, PartialEq)]
pub struct Row<'a>(Vec<Option<Cow<'a, str>>>);

impl Row<'_> {
    pub fn get(&self, slot: usize) -> Option<&str> {
        self.0[slot].as_deref()
    }
}

impl<'a> FromIterator<&'a str> for Row<'a> {
    fn from_iter<I: IntoIterator<Item = &'a str>>(cells: I) -> Self {
        Self(cells.into_iter().map(|cell| Some(cell.into())).collect())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum UnreadableRow {
    #[error("Row data is missing or is not a JSON object")]
    NotAnObject,
    #[error("Row data holds a list or an object where a cell should be")]
    NestedValue,
    #[error("Row is larger than the limit of {MAX_ROW_BYTES} bytes")]
    TooLarge,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_are_read_as_their_text() {
        let columns = Columns::new(["town", "n", "yes", "gone", "nil", "a\"b", "town"]);
        let json = r#"{"n": 1.50, "x": "extra", "a\"b": "\u00e9\n", "nil": null, "yes": true, "town": "Môn"}"#;
        let row = columns.read(json).unwrap();
        let cells: Vec<_> = (0..columns.names().len())
            .map(|slot| row.get(slot))
            .collect();
        assert_eq!(
            cells,
            [
                Some("Môn"),
                Some("1.50"),
                Some("true"),
                None,
                None,
                Some("é\n")
            ]
        );
    }

    #[test]
    fn anything_but_a_flat_object_is_unreadable() {
        let columns = Columns::new(["a"]);
        for json in ["null", "[]", "\"a\"", "7", ""] {
            assert_eq!(columns.read(json), Err(UnreadableRow::NotAnObject));
        }
        for json in [r#"{"a": []}"#, r#"{"other": {}, "a": "x"}"#] {
            assert_eq!(columns.read(json), Err(UnreadableRow::NestedValue));
        }
        assert_eq!(
            columns.salvage(r#"{"a": [1, "]"], "b": "x"}"#).get(0),
            Some(r#"[1, "]"]"#)
        );
    }
}
