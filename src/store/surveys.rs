//! Surveys and their collection exercises.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use tokio_postgres::types::Json;
use uuid::Uuid;

use crate::db::{Connection, query};
use crate::error::Result;
use crate::validation::SurveyRules;

const SURVEY: &str = "jsonb_build_object('id', s.id, 'name', s.name, 'rules', sample_validation_rules::text,
    'has_header_row', sample_with_header_row, 'separator', coalesce(nullif(concat(sample_separator), ''), ','))";

#[derive(Debug, Deserialize)]
pub struct CollectionExercise {
    pub id: Uuid,
    pub name: String,
    pub reference: String,
    /// `None` for a date that the calendar does not have, such as `infinity`.
    #[serde(deserialize_with = "date")]
    pub starts: Option<DateTime<Utc>>,
    #[serde(deserialize_with = "date")]
    pub ends: Option<DateTime<Utc>>,
    pub survey: Survey,
}

#[derive(Debug, Deserialize)]
pub struct Survey {
    pub id: Uuid,
    pub name: String,
    #[serde(deserialize_with = "rules")]
    pub rules: SurveyRules,
    pub has_header_row: bool,
    pub separator: char,
}

pub async fn exercise(db: &mut Connection, id: Uuid) -> Result<Option<CollectionExercise>> {
    Ok(select_exercises(db, Some(id)).await?.pop())
}

/// The latest to start come first.
pub async fn exercises(db: &mut Connection) -> Result<Vec<CollectionExercise>> {
    select_exercises(db, None).await
}

async fn select_exercises(
    db: &mut Connection,
    only: Option<Uuid>,
) -> Result<Vec<CollectionExercise>> {
    let sql = format!(
        "select jsonb_build_object('id', e.id, 'name', e.name, 'reference', reference,
             'starts', start_date, 'ends', end_date, 'survey', {SURVEY})
         from collection_exercise e join survey s on s.id = survey_id
         where $1 is null or e.id = $1 order by start_date desc, e.id"
    );
    let found: Vec<(Json<_>,)> = db.all(query(sql).bind(only)).await?;
    Ok(found.into_iter().map(|(exercise,)| exercise.0).collect())
}

pub async fn all(db: &mut Connection) -> Result<Vec<Survey>> {
    let sql = format!("select {SURVEY} from survey s order by name, id");
    let found: Vec<(Json<_>,)> = db.all(query(sql)).await?;
    Ok(found.into_iter().map(|(survey,)| survey.0).collect())
}

/// JSON too deep to read is no list of columns, and fails its jobs as such.
fn rules<'de, D: Deserializer<'de>>(text: D) -> Result<SurveyRules, D::Error> {
    let json = serde_json::from_str(&String::deserialize(text)?);
    Ok(SurveyRules(json.unwrap_or(Value::Null)))
}

fn date<'de, D: Deserializer<'de>>(text: D) -> Result<Option<DateTime<Utc>>, D::Error> {
    Ok(Option::<String>::deserialize(text)?.and_then(|text| text.parse().ok()))
}
