//! What may be exported. A column that is not listed here counts as personal data, so one that
//! another team adds tomorrow is left out until someone has looked at it.

use super::TableEntry;
use crate::db::snapshot::Column;

const IMPERSONAL_COLUMNS: [(&str, &str); 5] = [
    (
        "job",
        "id collection_exercise_id job_type job_status file_id file_name file_row_count staging_row_number \
         validating_row_number processing_row_number error_row_count created_at created_by last_updated_at \
         processed_at processed_by cancelled_at cancelled_by",
    ),
    (
        "job_row",
        "id job_row_status original_row_line_number job_id",
    ),
    (
        "cases",
        "id collection_exercise_id case_ref secret_sequence_number invalid refusal_received created_at \
         last_updated_at",
    ),
    (
        "collection_exercise",
        "id survey_id name reference start_date end_date collection_instrument_selection_rules template_id metadata",
    ),
    (
        "survey",
        "id name sample_validation_rules sample_with_header_row sample_separator sample_definition_url \
         sample_validation_name survey_abbreviation metadata",
    ),
];

/// How much personal data an export takes.
#[derive(Clone, Copy, PartialEq)]
pub enum PersonalData {
    None,
    /// `cases.sample`: the fields that the survey does not mark as sensitive.
    Sample,
    All,
}

impl PersonalData {
    fn includes(self, table: &str, column: &str) -> bool {
        self == Self::All || self == Self::Sample && (table, column) == ("cases", "sample")
    }
}

/// A table that loses rows in the ordinary way of things, which its changes would never show.
pub fn loses_rows(table: &str) -> bool {
    table == "job_row"
}

pub fn table_names() -> [&'static str; 5] {
    IMPERSONAL_COLUMNS.map(|(table, _)| table)
}

pub fn plan(
    table: &str,
    oid: i64,
    columns: Vec<Column>,
    personal_data: PersonalData,
) -> TableEntry {
    let impersonal = IMPERSONAL_COLUMNS
        .iter()
        .find(|(name, _)| *name == table)
        .map_or("", |(_, columns)| columns);
    let (columns, omitted): (_, Vec<_>) = columns.into_iter().partition(|column| {
        personal_data.includes(table, &column.name)
            || impersonal.split(' ').any(|name| name == column.name)
    });
    TableEntry {
        name: table.to_owned(),
        file: format!("{table}.jsonl"),
        oid,
        columns,
        omitted_columns: omitted.into_iter().map(|column| column.name).collect(),
        ..TableEntry::default()
    }
}
