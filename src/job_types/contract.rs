//! What a job type gives the engine.

use uuid::Uuid;

use crate::domain::{Columns, Row};
use crate::validation::{CASE_ID, Cases, Failure, SurveyRules, UnusableRules, java};

/// Where a row about an existing case has its `caseId`.
pub const CASE_SLOT: usize = 0;

pub type Prepared<T> = Result<Box<T>, UnusableRules>;

#[derive(Debug)]
pub struct JobType {
    /// The value of `job.job_type`.
    pub name: &'static str,
    pub default_topic: &'static str,
    /// The Spring variable that overrides the topic.
    pub topic_variable: &'static str,
    pub layout: Layout,
    pub validator: fn(&SurveyRules) -> Prepared<dyn RowValidator>,
    /// Takes the survey's rules and the job's collection exercise.
    pub transformer: fn(&SurveyRules, Uuid) -> Prepared<dyn Transformer>,
}

/// The columns of a job's file, in slot order.
#[derive(Debug, PartialEq)]
pub enum Layout {
    /// The survey's columns. Each row stands alone.
    Survey,
    /// `caseId`, then these columns. Rows about one case are published in file order.
    Case(&'static [&'static str]),
}

impl JobType {
    pub fn columns(&self, survey: &SurveyRules) -> Result<Columns, UnusableRules> {
        Ok(match self.layout {
            Layout::Survey => {
                Columns::new(survey.columns()?.iter().map(|column| column.name.as_str()))
            }
            Layout::Case(columns) => Columns::new([CASE_ID].iter().chain(columns).copied()),
        })
    }

    pub fn changes_cases(&self) -> bool {
        self.layout != Layout::Survey
    }

    /// The existing case that the row is about, if it names one.
    pub fn case_in(&self, row: &Row) -> Option<Uuid> {
        java::parse_uuid(self.changes_cases().then(|| row.get(CASE_SLOT))??)
    }
}

pub trait RowValidator: Send + Sync {
    /// Adds every reason to reject the row.
    fn validate<'a>(&'a self, row: &'a Row, cases: &Cases, failures: &mut Vec<Failure<'a>>);
}

pub trait Transformer: Send + Sync {
    /// Appends the `payload` of the row's event, or says why the row can never be sent.
    fn transform<'a>(
        &self,
        row_id: Uuid,
        row: &'a Row,
        out: &mut Vec<u8>,
    ) -> Result<(), Failure<'a>>;
}
