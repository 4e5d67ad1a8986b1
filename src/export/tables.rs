//! What may be exported. A column that is not listed here counts as personal data, so one that
//! another team adds tomorrow is left out until someone has looked at it.

use super::TableEntry;
use crate::store::snapshot::Column;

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

pub fn table_names() -> [&'static str; 5] {
    IMPERSONAL_COLUMNS.map(|(table, _)| table)
}

pub fn plan(
    table: &str,
    oid: i64,
    columns: Vec<Column>,
    include_personal_data: bool,
) -> TableEntry {
    let impersonal = IMPERSONAL_COLUMNS
        .iter()
        .find(|(name, _)| *name == table)
        .map_or("", |(_, columns)| columns);
    let (columns, omitted): (_, Vec<_>) = columns.into_iter().partition(|column| {
        include_personal_data || impersonal.split(' ').any(|name| name == column.name)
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
