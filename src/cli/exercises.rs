//! `exercises`, and how the other commands name one.

use anyhow::Context;
use chrono::{DateTime, Utc};
use serde_json::json;
use uuid::Uuid;

use super::{Exit, terminal};
use crate::db::Connector;
use crate::store::surveys::{self, CollectionExercise};

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, connector: &Connector) -> anyhow::Result<Exit> {
    let exercises = surveys::exercises(&mut connector.connect().await?).await?;
    if args.json {
        terminal::json(&Vec::from_iter(exercises.iter().map(|it| {
            json!({
                "id": it.id, "reference": it.reference, "name": it.name,
                "survey_id": it.survey.id, "survey_name": it.survey.name,
                "start_date": it.starts, "end_date": it.ends,
            })
        })))?;
    } else {
        let line = |it: CollectionExercise| {
            let (starts, ends) = (date(it.starts), date(it.ends));
            [
                it.id.to_string(),
                it.reference,
                it.name,
                it.survey.name,
                starts,
                ends,
            ]
        };
        let titles = ["ID", "REFERENCE", "NAME", "SURVEY", "STARTS", "ENDS"];
        terminal::titled(titles, exercises.into_iter().map(line))?;
    }
    Ok(Exit::Clean)
}

/// Says which exercise an ID stands for, so that a wrong one is noticed.
pub async fn announce(connector: &Connector, id: Uuid) -> anyhow::Result<CollectionExercise> {
    let exercise = surveys::exercise(&mut connector.connect().await?, id).await?;
    let exercise = exercise
        .with_context(|| format!("there is no collection exercise {id}; `exercises` lists them"))?;
    let CollectionExercise {
        name,
        reference,
        survey,
        ends,
        ..
    } = &exercise;
    note!(
        "Survey '{}', collection exercise '{name}' ({reference}).",
        survey.name
    );
    if ends.is_some_and(|ends| ends < Utc::now()) {
        note!("This collection exercise ended on {}.", date(*ends));
    }
    Ok(exercise)
}

fn date(at: Option<DateTime<Utc>>) -> String {
    at.map_or(String::new(), |at| at.date_naive().to_string())
}
