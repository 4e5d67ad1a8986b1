//! A survey's rules, with the verdicts and wording of ONS's Java library. Nothing here does I/O.

mod case_id;
mod column;
mod email;
mod failure;
pub mod java;
mod rule;
mod survey;

pub use case_id::{CASE_ID, Cases, parse_case_id};
pub use column::ColumnValidator;
pub use failure::{Failure, MAX_ERROR_BYTES, Tally, describe};
pub use rule::Rule;
pub use survey::{ColumnDefinition, SurveyRules, UnusableRules};
