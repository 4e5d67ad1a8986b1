//! Pre-flight checks. Each goes as far as it can, so that one run lists everything to mend.

use std::fmt::Display;

use futures_util::future::join_all;

use crate::db::{Connection, Connector};
use crate::error::Result;
use crate::job_types::JobTypeHelper;
use crate::publish::topics;
use crate::settings::{DatabaseSettings, PubSubSettings, SettingError, Sources};
use crate::store::case_processor::{self, Presence};
use crate::store::schema;
use crate::store::surveys::{self, Survey};
use crate::validation::UnusableRules;

pub enum Finding {
    Fine(String),
    Advice(String),
    Failure { problem: String, remedy: String },
}

pub async fn examine(sources: &Sources) -> Vec<Finding> {
    let mut doctor = Doctor::default();
    doctor.setting(sources.engine());
    doctor.setting(sources.health());
    doctor.setting(sources.logging());
    doctor.setting(sources.export());
    let may_follow = (doctor.setting(sources.consumer())).is_none_or(|consumer| consumer.follow);
    if let Some(settings) = doctor.setting(sources.database())
        && let Err(error) = doctor.database(&settings, may_follow).await
    {
        let remedy = "check database.url and its TLS files, the user and password, and the network";
        doctor.fail(error, remedy);
    }
    if let Some(settings) = doctor.setting(sources.pubsub()) {
        doctor.topics(&settings).await;
    }
    doctor.0
}

#[derive(Default)]
struct Doctor(Vec<Finding>);

impl Doctor {
    fn fine(&mut self, what: impl Display) {
        self.0.push(Finding::Fine(what.to_string()));
    }

    fn advise(&mut self, what: impl Display) {
        self.0.push(Finding::Advice(what.to_string()));
    }

    fn fail(&mut self, problem: impl Display, remedy: impl Display) {
        let (problem, remedy) = (problem.to_string(), remedy.to_string());
        self.0.push(Finding::Failure { problem, remedy });
    }

    fn setting<T>(&mut self, section: Result<T, SettingError>) -> Option<T> {
        let remedy = "correct it in the environment or the settings file";
        section.map_err(|error| self.fail(error, remedy)).ok()
    }

    async fn database(&mut self, settings: &DatabaseSettings, may_follow: bool) -> Result<()> {
        let mut db = Connector::new(settings)?.connect().await?;
        self.fine(format!(
            "connected to {} as {}",
            settings.url, settings.username
        ));

        let faults = schema::faults(&mut db, &settings.schema).await?;
        if faults.is_empty() {
            self.fine("server version, tables, columns and grants");
            match schema::index_advice(&mut db, &settings.schema).await? {
                Some(index) => self.advise(format!(
                    "small jobs finish sooner in a large table with: {index}"
                )),
                None => self.fine("job_row has an index on job_id"),
            }
        }
        for fault in faults {
            self.fail(fault.problem, fault.remedy);
        }
        match case_processor::presence(&mut db).await? {
            _ if !may_follow => self
                .advise("the daemon will not follow the Case Processor: consumer.follow is false"),
            Presence::Followable => self.fine("the daemon will follow the Case Processor"),
            Presence::Absent => {
                self.advise("the daemon will not follow a Case Processor until one has run here")
            }
            Presence::Unreadable { remedy } => self.fail(
                "the daemon cannot follow the Case Processor, as its tables cannot be read",
                remedy,
            ),
        }
        self.surveys(&mut db).await;
        Ok(())
    }

    async fn surveys(&mut self, db: &mut Connection) {
        let surveys = match surveys::all(db).await {
            Ok(surveys) => surveys,
            Err(error) => {
                let problem = format!("the surveys cannot be read: {error}");
                return self.fail(problem, "see the failures above");
            }
        };
        let before = self.0.len();
        for survey in &surveys {
            for unusable in unusable_rules(survey) {
                self.fail(
                    format!("survey '{}' ({}): {unusable}", survey.name, survey.id),
                    "correct its sample_validation_rules; docs/rules.md lists what is supported",
                );
            }
        }
        if self.0.len() == before {
            self.fine(format!("the rules of every survey ({})", surveys.len()));
        }
    }

    async fn topics(&mut self, settings: &PubSubSettings) {
        let names = Vec::from_iter(JobTypeHelper::all().iter().map(|kind| settings.topic(kind)));
        let answers = join_all(names.iter().map(|topic| topics::check(settings, topic))).await;
        for (topic, answer) in names.iter().zip(answers) {
            match answer {
                Ok(()) => self.fine(format!("may publish to {topic}")),
                Err(cause) => self.fail(
                    format!("{topic}: {cause}"),
                    "check the topic, the credentials and the network",
                ),
            }
        }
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
