//! Pre-flight checks. Each goes as far as it can, so that one run lists everything to mend.

use std::fmt::Display;

use futures_util::future::join_all;

use super::{Exit, terminal};
use crate::job_types::JobTypeHelper;
use crate::publish::topics;
use crate::settings::{DatabaseSettings, PubSubSettings, SettingError, Sources};
use crate::store::surveys::{self, Survey};
use crate::store::{Connection, Connector, schema};
use crate::validation::UnusableRules;

#[derive(Default)]
struct Report {
    failures: usize,
}

pub async fn run(sources: &Sources) -> anyhow::Result<Exit> {
    terminal::table(
        [["SETTING", "VALUE", "FROM"].map(String::from)]
            .into_iter()
            .chain(sources.effective()),
    )?;
    say!("");
    let mut report = Report::default();
    report.setting(sources.engine())?;
    report.setting(sources.health())?;
    report.setting(sources.logging())?;
    report.setting(sources.export())?;
    if let Some(settings) = report.setting(sources.database())? {
        report.database(&settings).await?;
    }
    if let Some(settings) = report.setting(sources.pubsub())? {
        report.topics(&settings).await?;
    }
    say!("");
    say!("Failures: {}", report.failures);
    Ok(if report.failures == 0 {
        Exit::Clean
    } else {
        Exit::Findings
    })
}

impl Report {
    fn fail(&mut self, problem: impl Display, remedy: impl Display) -> anyhow::Result<()> {
        self.failures += 1;
        say!("FAIL    {problem}");
        say!("        to mend: {remedy}");
        Ok(())
    }

    fn setting<T>(&mut self, section: Result<T, SettingError>) -> anyhow::Result<Option<T>> {
        if let Err(error) = &section {
            self.fail(error, "correct it in the environment or the settings file")?;
        }
        Ok(section.ok())
    }

    async fn database(&mut self, settings: &DatabaseSettings) -> anyhow::Result<()> {
        let connected = async {
            let connector = Connector::new(settings)?;
            connector.connect().await.map(|db| (connector, db))
        };
        let (_connector, mut db) = match connected.await {
            Ok(connected) => connected,
            Err(error) => {
                return self.fail(
                    error,
                    "check database.url and its TLS files, the user and password, and the network",
                );
            }
        };
        say!(
            "ok      connected to {} as {}",
            settings.url,
            settings.username
        );

        let faults = schema::faults(&mut db, &settings.schema).await?;
        faults
            .iter()
            .try_for_each(|fault| self.fail(&fault.problem, &fault.remedy))?;
        if faults.is_empty() {
            say!("ok      server version, tables, columns and grants");
            match schema::index_advice(&mut db, &settings.schema).await? {
                Some(statement) => {
                    say!("advice  small jobs finish sooner in a large table with: {statement}")
                }
                None => say!("ok      job_row has an index on job_id"),
            }
        }
        self.surveys(&mut db).await
    }

    async fn surveys(&mut self, db: &mut Connection) -> anyhow::Result<()> {
        let surveys = match surveys::all(db).await {
            Ok(surveys) => surveys,
            Err(error) => {
                return self.fail(
                    format!("the surveys cannot be read: {error}"),
                    "see the failures above",
                );
            }
        };
        let before = self.failures;
        for survey in &surveys {
            for unusable in unusable_rules(survey) {
                let problem = format!("survey '{}' ({}): {unusable}", survey.name, survey.id);
                self.fail(
                    problem,
                    "correct its sample_validation_rules; docs/rules.md lists what is supported",
                )?;
            }
        }
        if self.failures == before {
            say!("ok      the rules of every survey ({})", surveys.len());
        }
        Ok(())
    }

    async fn topics(&mut self, settings: &PubSubSettings) -> anyhow::Result<()> {
        let names: Vec<&str> = JobTypeHelper::all()
            .iter()
            .map(|job_type| settings.topic(job_type))
            .collect();
        let answers = join_all(names.iter().map(|topic| topics::check(settings, topic))).await;
        for (topic, answer) in names.iter().zip(answers) {
            match answer {
                Ok(()) => say!("ok      may publish to {topic}"),
                Err(cause) => self.fail(
                    format!("{topic}: {cause}"),
                    "check the topic, the credentials and the network",
                )?,
            }
        }
        Ok(())
    }
}

fn unusable_rules(survey: &Survey) -> Vec<UnusableRules> {
    match survey.rules.entries() {
        Ok(entries) => entries
            .filter_map(|entry| entry.and_then(|column| column.rules()).err())
            .collect(),
        Err(unusable) => vec![unusable],
    }
}
