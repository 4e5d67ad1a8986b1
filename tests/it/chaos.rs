//! Jobs of every type, under a seeded run of faults, with two instances.
//!
//! `CHAOS_FAULTS` and `CHAOS_SEED` make it a soak test. The seed fixes the rows and the faults;
//! their timing is the machine's.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::Duration;

use nix::sys::signal::Signal;
use rand::prelude::*;
use serde_json::{Value, json};
use tonic::Code;
use uuid::Uuid;

use crate::ordering::updates_by_case;
use crate::support::broker::Reaction;
use crate::support::case_processor::CaseProcessor;
use crate::support::process::Running;
use crate::support::proxy::Proxy;
use crate::support::support_tool::summary;
use crate::support::world::World;
use crate::support::*;

const JOB_TYPES: [&str; 5] = [
    "SAMPLE",
    "BULK_REFUSAL",
    "BULK_INVALID",
    "BULK_UPDATE_SAMPLE",
    "BULK_UPDATE_SAMPLE_SENSITIVE",
];

struct Planned {
    id: Uuid,
    /// Each row's ID, and whether it is valid.
    rows: Vec<(Uuid, bool)>,
}

struct Chaos {
    mode: Mode,
    consumer: Option<CaseProcessor>,
    /// The cases that all bulk jobs are about.
    cases: Vec<Uuid>,
    last_said: HashMap<(Uuid, &'static str), Value>,
    world: World,
    proxy: Proxy,
    random: StdRng,
    daemons: Vec<Running>,
    jobs: Vec<Planned>,
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Mode {
    Plain,
    /// Over TLS, with some large jobs.
    Large,
    /// Over TLS, behind a Case Processor that reorders, stops and restarts.
    Following,
}

#[tokio::test(flavor = "multi_thread")]
async fn no_fault_loses_a_row_or_miscounts_one() {
    run(Mode::Plain, 45).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nor_does_any_in_a_large_job_over_tls() {
    run(Mode::Large, 10).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_fault_leaves_a_case_other_than_its_last_row_said() {
    run(Mode::Following, 45).await;
}

/// Inflicts the mode's share of the faults.
async fn run(mode: Mode, percent: u64) {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (faults, seed) = (
        (number("CHAOS_FAULTS", 30) * percent).div_ceil(100),
        number("CHAOS_SEED", 1),
    );
    println!("{mode:?}: {faults} faults, seed {seed}");
    let world = World::alone().await;
    let mut chaos = Chaos {
        mode,
        proxy: Proxy::to(world.port()).await,
        consumer: match mode {
            Mode::Following => Some(CaseProcessor::start(&world).await),
            _ => None,
        },
        cases: world.tool.cases(world.exercise, 300).await,
        world,
        random: StdRng::seed_from_u64(seed),
        daemons: Vec::new(),
        jobs: Vec::new(),
        last_said: HashMap::new(),
    };
    chaos.daemons = vec![chaos.start(), chaos.start()];

    for round in 0..faults as usize {
        let rows = match (mode, round % 20) {
            (Mode::Large, 0) => 50_000..55_000,
            _ => 500..1_500,
        };
        chaos
            .add_job(JOB_TYPES[round % JOB_TYPES.len()], rows)
            .await;
        chaos.until_progress().await;
        chaos.inflict().await;
    }
    // Bulk jobs take turns, so many may be left. Each gets its own spell of patience.
    for job in &chaos.jobs {
        until("a job to finish", async || {
            chaos.press_process().await;
            chaos.world.tool.summary(job.id).await.0 == "PROCESSED"
        })
        .await;
    }
    chaos.verify().await;
    if let Some(consumer) = &chaos.consumer {
        chaos.verify_cases(consumer).await;
    }
}

impl Chaos {
    fn start(&self) -> Running {
        let (sslmode, chunk_rows) = match self.mode {
            Mode::Plain => ("disable", "20"),
            Mode::Large => ("require", "200"),
            Mode::Following => ("require", "50"),
        };
        let url = self.world.url(self.proxy.port).replace("disable", sslmode);
        self.world.daemon_with(&[
            ("SPRING_DATASOURCE_URL", &url),
            ("QUEUECONFIG_PUBLISHTIMEOUT", "2"),
            ("JOB_PROCESSOR_DATABASE_TIMEOUT_SECONDS", "2"),
            ("JOB_PROCESSOR_ENGINE_LEASE_SECONDS", "2"),
            ("JOB_PROCESSOR_ENGINE_CHUNK_ROWS", chunk_rows),
            ("JOB_PROCESSOR_CONSUMER_WINDOW", "500"),
        ])
    }

    async fn add_job(&mut self, job_type: &str, rows: Range<usize>) {
        let (tool, random) = (&self.world.tool, &mut self.random);
        let valid: Vec<bool> = (0..random.random_range(rows))
            .map(|_| random.random_ratio(9, 10))
            .collect();
        let row = |(line, &valid): (usize, &bool)| {
            let case = if valid {
                *self.cases.choose(random).unwrap()
            } else {
                Uuid::nil()
            };
            // Each update's value is higher than any before it.
            let number = self.jobs.len() * 10_000 + line;
            let mut say = |field, value: Value| {
                self.last_said.insert((case, field), value.clone());
                value
            };
            match job_type {
                "SAMPLE" => with(sample_row(line), "town", if valid { "Bala" } else { "" }),
                "BULK_REFUSAL" => {
                    let kind = ["HARD_REFUSAL", "EXTRAORDINARY_REFUSAL"][line % 2];
                    json!({ "caseId": case, "refusalType": say("refusal", kind.into()) })
                }
                "BULK_INVALID" => {
                    say("invalid", true.into());
                    invalidation(case)
                }
                "BULK_UPDATE_SAMPLE" => with(
                    update(case, "ref", ""),
                    "newValue",
                    say("ref", number.to_string().into()),
                ),
                _ => {
                    let phone = if line % 3 == 0 {
                        String::new()
                    } else {
                        format!("07{number:09}")
                    };
                    with(
                        update(case, "phone", ""),
                        "newValue",
                        say("phone", phone.into()),
                    )
                }
            }
        };
        let rows: Vec<Value> = valid.iter().enumerate().map(row).collect();
        let id = tool.upload(self.world.exercise, job_type, &rows).await;
        self.jobs.push(Planned {
            id,
            rows: tool.row_ids(id).await.into_iter().zip(valid).collect(),
        });
        tool.set(id, "job_status = 'VALIDATION_IN_PROGRESS'").await;
    }

    /// On each type's jobs in the order in which they came.
    async fn press_process(&self) {
        let press = "update job set job_status = 'PROCESSING_IN_PROGRESS'
                     where job_status in ('VALIDATED_OK', 'VALIDATED_WITH_ERRORS') and not exists (
                         select from job earlier where job_status = 'VALIDATION_IN_PROGRESS'
                             and job_type = job.job_type and created_at < job.created_at)";
        self.world.tool.sql(press).await;
    }

    /// Lets a random amount of work happen, so that the next fault strikes in the middle of some.
    async fn until_progress(&mut self) {
        let most = if self.mode == Mode::Large {
            15_000
        } else {
            2_500
        };
        let amount = self.random.random_range(1..most);
        let state = async || {
            let sums = "select sum(validating_row_number + processing_row_number) as done,
                            bool_and(job_status = 'PROCESSED') as idle from job";
            let state = self.world.tool.select(sums).await.remove(0);
            (state["done"].as_u64().unwrap(), state["idle"] == true)
        };
        let goal = state().await.0 + amount;
        until("progress", async || {
            self.press_process().await;
            let (done, idle) = state().await;
            done >= goal || idle
        })
        .await;
    }

    async fn leader(&self) -> usize {
        found("a leader", async || {
            let flags = [
                self.daemons[0].metric("leader").await,
                self.daemons[1].metric("leader").await,
            ];
            flags.iter().position(|&flag| flag == 1.0)
        })
        .await
    }

    async fn inflict(&mut self) {
        let leader = self.leader().await;
        let lost = self.daemons[leader].logged("Lost the lock").len();
        let until_deposed = async || {
            until("the lock to be lost", async || {
                self.daemons[leader].logged("Lost the lock").len() > lost
            })
            .await
        };
        let kinds = if self.consumer.is_some() { 9 } else { 8 };
        match self.random.random_range(0..kinds) {
            0 => {
                self.daemons.remove(leader).kill().await;
                self.daemons.push(self.start());
            }
            1 => {
                self.daemons[leader].signal(Signal::SIGTERM);
                assert_eq!(self.daemons.remove(leader).exit_code().await, Some(0));
                self.daemons.push(self.start());
            }
            2 => {
                self.daemons[leader].signal(Signal::SIGSTOP);
                self.daemons[1 - leader]
                    .until_metric("leader", |flag| flag == 1.0)
                    .await;
                self.daemons[leader].signal(Signal::SIGCONT);
                until_deposed().await;
            }
            3 => {
                let mut server = self.world.server.lock().unwrap();
                server.crash();
                server.start().unwrap();
            }
            fault @ (4 | 5) => {
                if fault == 4 {
                    self.proxy.freeze()
                } else {
                    self.proxy.cut()
                }
                until_deposed().await;
                self.proxy.restore();
            }
            8 => {
                let consumer = self.consumer.as_ref().unwrap();
                consumer.state().is_alive = false;
                tokio::time::sleep(Duration::from_millis(self.random.random_range(100..1_000)))
                    .await;
                consumer.state().is_alive = true;
            }
            _ => {
                let bad = [
                    Reaction::Fail(Code::Unavailable),
                    Reaction::AcceptThenFail(Code::Internal),
                    Reaction::AcceptThenStall,
                ];
                let left = std::sync::Mutex::new(Vec::from_iter(
                    (0..3).map(|_| *bad.choose(&mut self.random).unwrap()),
                ));
                self.world
                    .broker
                    .script(move |_| left.lock().unwrap().pop().unwrap_or(Reaction::Accept));
            }
        }
    }

    async fn verify(&self) {
        let events = self.world.broker.events("");
        let header = |event: &Value, name: &str| {
            event["header"][name]
                .as_str()
                .unwrap()
                .parse::<Uuid>()
                .unwrap()
        };
        let sent: HashSet<_> = events
            .iter()
            .map(|event| (header(event, "correlationId"), header(event, "messageId")))
            .collect();
        let message_id =
            |row: Uuid| Uuid::from_u128(row.as_u128() ^ 0x6a6f622d_7072_0f63_2573_736f722d6964);

        let mut expected = HashSet::new();
        for Planned { id, rows } in &self.jobs {
            let those =
                |wanted| Vec::from_iter(rows.iter().filter(|row| row.1 == wanted).map(|row| row.0));
            let (valid, rejected) = (those(true), those(false));
            assert_eq!(
                self.world.tool.summary(*id).await,
                summary("PROCESSED", rows.len(), rejected.len(), valid.len())
            );
            assert_eq!(self.world.tool.row_ids(*id).await, rejected);
            expected.extend(valid.into_iter().map(|row| (*id, message_id(row))));
        }
        assert!(
            sent == expected,
            "{} events are missing or unwanted",
            sent.symmetric_difference(&expected).count()
        );
        assert_eq!(
            self.world
                .tool
                .count("job_row where job_row_status <> 'VALIDATED_ERROR'")
                .await,
            0
        );

        // A send that was under way when its instance froze can land late, so first arrivals are judged.
        let mut seen = HashSet::new();
        let mut updates = self.world.broker.events("event_update-sample");
        updates.retain(|event| seen.insert(header(event, "messageId")));
        assert!(
            updates_by_case(&updates)
                .values()
                .all(|values| values.is_sorted())
        );
        println!(
            "{:?}: {} events for {} valid rows",
            self.mode,
            events.len(),
            expected.len()
        );
    }

    async fn verify_cases(&self, consumer: &CaseProcessor) {
        assert_eq!(consumer.state().collisions, 0);
        let made = "select coalesce(sum(processing_row_number), 0) as rows from job where job_type = 'SAMPLE'";
        let made = self.world.tool.select(made).await.remove(0);
        assert_eq!(
            made["rows"],
            self.world.tool.count("cases").await - self.cases.len()
        );

        let fields = "select id, refusal_received as refusal, invalid, sample -> 'ref' as ref,
                          sample_sensitive -> 'phone' as phone from cases where created_at is null";
        for case in self.world.tool.select(fields).await {
            let id: Uuid = case["id"].as_str().unwrap().parse().unwrap();
            for field in ["refusal", "invalid", "ref", "phone"] {
                let untouched = if field == "invalid" {
                    false.into()
                } else {
                    Value::Null
                };
                assert_eq!(
                    case[field],
                    *self.last_said.get(&(id, field)).unwrap_or(&untouched),
                    "{field}"
                );
            }
        }
    }
}
