//! The example survey and its files.

use std::io::{self, Write};

use uuid::Uuid;

pub const RULES: &str = include_str!("../../../examples/households.rules.json");
const HOUSEHOLDS: &str = include_str!("../../../examples/households.csv");
/// The example's first rows, which are all valid.
const VALID_ROWS: usize = 5;

/// The example file, cut short or made up to so many rows with valid ones.
pub fn write_sample(rows: usize, mut out: impl Write) -> io::Result<()> {
    let mut lines = HOUSEHOLDS.lines();
    writeln!(out, "{}", lines.next().unwrap_or_default())?;
    let all = lines.clone().chain(lines.take(VALID_ROWS).cycle());
    for (line, reference) in all.take(rows).zip(1..) {
        writeln!(
            out,
            "{reference},{}",
            line.split_once(',').map_or("", |(_, rest)| rest)
        )?;
    }
    out.flush()
}

/// A file for each bulk job type, about the given case. Each has a good row and a bad one.
pub fn bulk_files(case: Uuid) -> [(&'static str, String); 4] {
    let unknown = Uuid::nil();
    let update = "caseId,fieldToUpdate,newValue";
    [
        (
            "BULK_REFUSAL",
            format!("caseId,refusalType\n{case},HARD_REFUSAL\n{unknown},HARD_REFUSAL\n"),
        ),
        (
            "BULK_INVALID",
            format!("caseId,reason\n{case},Demolished\n{case},\n"),
        ),
        (
            "BULK_UPDATE_SAMPLE",
            format!("{update}\n{case},language,CY\n{case},colour,red\n"),
        ),
        (
            "BULK_UPDATE_SAMPLE_SENSITIVE",
            format!("{update}\n{case},phone,+44 7700 900999\n{case},email,none\n"),
        ),
    ]
}
