//! Surveys and their collection exercises.

use serde_json::Value;
use uuid::Uuid;

use super::Connection;
use crate::error::Result;
use crate::validation::SurveyRules;

#[derive(Debug)]
pub struct CollectionExercise {
    pub name: String,
    pub survey: Survey,
}

#[derive(Debug)]
pub struct Survey {
    pub id: Uuid,
    pub name: String,
    pub rules: SurveyRules,
    pub has_header_row: bool,
    pub separator: char,
}

pub async fn exercise(db: &mut Connection, id: Uuid) -> Result<Option<CollectionExercise>> {
    let sql = "select name, survey_id from collection_exercise where id = $1";
    let Some((name, survey)) = db
        .typed::<(String, Uuid)>(sqlx::query(sql).bind(id))
        .await?
        .pop()
    else {
        return Ok(None);
    };
    Ok(select(db, Some(survey))
        .await?
        .pop()
        .map(|survey| CollectionExercise { name, survey }))
}

pub async fn all(db: &mut Connection) -> Result<Vec<Survey>> {
    select(db, None).await
}

async fn select(db: &mut Connection, only: Option<Uuid>) -> Result<Vec<Survey>> {
    let sql =
        "select id, name, sample_validation_rules::text, sample_with_header_row, sample_separator
               from survey where $1::uuid is null or id = $1 order by name, id";
    let rows: Vec<(Uuid, String, String, bool, String)> =
        db.typed(sqlx::query(sql).bind(only)).await?;
    let survey = |(id, name, rules, has_header_row, separator): (_, _, String, _, String)| Survey {
        id,
        name,
        // JSON too deep to read is no list of columns, and fails its jobs as such.
        rules: SurveyRules(serde_json::from_str(&rules).unwrap_or(Value::Null)),
        has_header_row,
        separator: separator.chars().next().unwrap_or(','),
    };
    Ok(rows.into_iter().map(survey).collect())
}

/// Creates a survey with one collection exercise, as the Support Tool would, and returns the latter.
pub async fn create_exercise(db: &mut Connection, survey: &Survey, name: &str) -> Result<Uuid> {
    let sql = "with survey as (
                   insert into survey (id, name, sample_validation_rules, sample_with_header_row, sample_separator,
                       sample_definition_url)
                   values ($1, $2, $3, $4, $5, ''))
               insert into collection_exercise (id, survey_id, name, reference, start_date, end_date,
                   collection_instrument_selection_rules)
               values (gen_random_uuid(), $1, $6, $6, now(), now(), '[]') returning id";
    let query = sqlx::query(sql)
        .bind(survey.id)
        .bind(&survey.name)
        .bind(&survey.rules.0)
        .bind(survey.has_header_row);
    let (exercise,) = db
        .one(query.bind(survey.separator.to_string()).bind(name))
        .await?;
    Ok(exercise)
}
