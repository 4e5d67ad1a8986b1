//! What the Java service does, and its neighbours rely on.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::support::support_tool::{OPERATOR, summary};
use crate::support::world::World;
use crate::support::*;

fn payloads(world: &World, topic: &str) -> Vec<Value> {
    let mut payloads: Vec<_> = world
        .broker
        .events(topic)
        .iter()
        .map(|event| event["payload"].clone())
        .collect();
    payloads.sort_by_key(Value::to_string);
    payloads
}

fn no_such_case(case: Uuid) -> String {
    failure(
        "caseId",
        case,
        &format!("Case Id {case} does not exist in collection exercise Wave 1"),
    )
}

#[tokio::test]
async fn a_sample_becomes_new_cases_and_rejected_rows_stay_with_their_reasons() {
    let (world, awkward) = (
        World::new().await,
        "tab\t \"quote\" back\\slash\nnew line, é 😀 \u{2028}",
    );
    let rows = [
        with(with(sample_row(1), "notes", awkward), "extra", "x"),
        json!({ "ref": " ", "town": "Llanfairpwllgwyngyll", "notes": "", "phone": "123" }),
        json!({ "ref": 3, "town": "Ynys Môn", "phone": "07700900123" }),
    ];
    let job = world.tool.stage(world.exercise, "SAMPLE", &rows).await;
    let (ids, staged) = (world.tool.row_ids(job).await, world.tool.job(job).await);
    let _daemon = world.daemon();

    assert_eq!(
        world.tool.settled(job).await,
        summary("VALIDATED_WITH_ERRORS", 3, 1, 0)
    );
    assert_ne!(
        world.tool.job(job).await["last_updated_at"],
        staged["last_updated_at"]
    );
    assert_eq!(world.broker.counts().calls, 0);
    assert_eq!(world.tool.run(job).await, summary("PROCESSED", 3, 1, 2));

    let reasons = [
        failure("ref", " ", "Mandatory value missing"),
        failure("ref", " ", "Contains non digit characters"),
        failure("town", "Llanfairpwllgwyngyll", "Exceeded max length of 12"),
        failure(
            "phone",
            "123",
            r"Value does not match regex expression: 07\d{9}",
        ),
    ];
    assert_eq!(
        world.tool.errors(job).await,
        BTreeMap::from([(2, reasons.join(", "))])
    );
    assert_eq!(world.tool.row_ids(job).await, [ids[1]]);
    let new_case = |id: Uuid, sample: Value| {
        let sensitive = json!({ "phone": "07700900123" });
        json!({ "newCase": { "caseId": id, "collectionExerciseId": world.exercise, "sample": sample, "sampleSensitive": sensitive } })
    };
    let mut expected = [
        new_case(
            ids[0],
            json!({ "ref": "1", "town": "Newport", "notes": awkward }),
        ),
        new_case(
            ids[2],
            json!({ "ref": "3", "town": "Ynys Môn", "notes": null }),
        ),
    ];
    expected.sort_by_key(Value::to_string);
    assert_eq!(payloads(&world, "event_new-case"), expected);
}

#[tokio::test]
async fn the_header_names_the_job_the_topic_and_the_user() {
    let world = World::new().await;
    let _daemon = world.daemon_with(&[(
        "QUEUECONFIG_NEWCASETOPIC",
        "projects/other/topics/elsewhere",
    )]);
    for user in [Some(OPERATOR), None] {
        let job = world
            .tool
            .passed(world.exercise, "SAMPLE", &sample_rows(1))
            .await;
        let row = "00000000-0000-4000-8000-000000000000";
        world
            .tool
            .sql(format!("update job_row set id = '{row}'"))
            .await;
        match user {
            Some(_) => world.tool.press_process(job).await,
            None => {
                world
                    .tool
                    .set(job, "job_status = 'PROCESSING_IN_PROGRESS'")
                    .await
            }
        }
        world.tool.settled(job).await;

        let header = world
            .broker
            .events("projects/other/topics/elsewhere")
            .pop()
            .unwrap()["header"]
            .take();
        let sent = header["dateTime"].as_str().unwrap();
        assert!(
            sent.ends_with('Z')
                && (Utc::now() - sent.parse::<DateTime<Utc>>().unwrap())
                    .num_minutes()
                    .abs()
                    < 5
        );
        let expected = json!({
            "version": "0.5.0", "source": "JOB_PROCESSOR", "channel": "RM", "topic": "projects/other/topics/elsewhere",
            "dateTime": sent, "messageId": "6a6f622d-7072-4f63-a573-736f722d6964", "correlationId": job,
            "originatingUser": user,
        });
        assert_eq!(header, expected);
    }
}

#[tokio::test]
async fn refusals_and_invalidations_need_a_case_of_their_own_exercise() {
    let world = World::new().await;
    let case = world.tool.cases(world.exercise, 1).await[0];
    let foreign = world
        .tool
        .cases(world.tool.exercise(json!([])).await, 1)
        .await[0];
    let refusal = |case: &str, kind| json!({ "caseId": case, "refusalType": kind });
    let refusals = [
        refusal(&case.to_string().to_uppercase(), "HARD_REFUSAL"),
        refusal(&foreign.to_string(), "EXTRAORDINARY_REFUSAL"),
        refusal("nonsense", ""),
    ];
    let refusals = world
        .tool
        .stage(world.exercise, "BULK_REFUSAL", &refusals)
        .await;
    let invalidations = [invalidation(case), with(invalidation(case), "reason", " ")];
    let invalidations = world
        .tool
        .stage(world.exercise, "BULK_INVALID", &invalidations)
        .await;
    let _daemon = world.daemon();

    assert_eq!(
        world.tool.run(refusals).await,
        summary("PROCESSED", 3, 2, 1)
    );
    let nonsense = [
        failure(
            "caseId",
            "nonsense",
            r#"Case Id "nonsense" is not a valid UUID format"#,
        ),
        failure(
            "refusalType",
            "",
            "Not in set of HARD_REFUSAL, EXTRAORDINARY_REFUSAL",
        ),
        failure("refusalType", "", "Mandatory value missing"),
    ];
    assert_eq!(
        world.tool.errors(refusals).await,
        BTreeMap::from([(2, no_such_case(foreign)), (3, nonsense.join(", "))])
    );
    assert_eq!(
        payloads(&world, "event_refusal"),
        [json!({ "refusal": { "caseId": case, "type": "HARD_REFUSAL" } })]
    );

    assert_eq!(
        world.tool.run(invalidations).await,
        summary("PROCESSED", 2, 1, 1)
    );
    assert_eq!(
        world.tool.errors(invalidations).await[&2],
        failure("reason", " ", "Mandatory value missing")
    );
    assert_eq!(
        payloads(&world, "event_invalid-case"),
        [json!({ "invalidCase": invalidation(case) })]
    );
}

#[tokio::test]
async fn updates_are_checked_by_the_rules_of_their_field() {
    let world = World::new().await;
    let (case, unknown) = (world.tool.cases(world.exercise, 1).await[0], Uuid::new_v4());
    let rows = [
        update(case, "town", "Cardiff"),
        update(case, "town", ""),
        update(unknown, "phone", ""),
        update(unknown, "ref", "x"),
    ];
    let ordinary = world
        .tool
        .stage(world.exercise, "BULK_UPDATE_SAMPLE", &rows)
        .await;
    let rows = [
        update(case, "phone", ""),
        update(case, "phone", "1"),
        update(case, "town", ""),
        update(unknown, "phone", ""),
    ];
    let sensitive = world
        .tool
        .stage(world.exercise, "BULK_UPDATE_SAMPLE_SENSITIVE", &rows)
        .await;
    let _daemon = world.daemon();

    assert_eq!(
        world.tool.run(ordinary).await,
        summary("PROCESSED", 4, 3, 1)
    );
    let expected = [
        (2, failure("newValue", "", "Mandatory value missing")),
        (3, "fieldToUpdate column phone does not exist".into()),
        (
            4,
            format!(
                "{}, {}",
                no_such_case(unknown),
                failure("newValue", "x", "Contains non digit characters")
            ),
        ),
    ];
    assert_eq!(world.tool.errors(ordinary).await, BTreeMap::from(expected));
    let change = json!({ "updateSample": { "caseId": case, "sample": { "town": "Cardiff" } } });
    assert_eq!(payloads(&world, "event_update-sample"), [change]);

    assert_eq!(
        world.tool.run(sensitive).await,
        summary("PROCESSED", 4, 3, 1)
    );
    let expected = [
        (
            2,
            failure(
                "newValue",
                "1",
                r"Value does not match regex expression: 07\d{9}",
            ),
        ),
        (3, "fieldToUpdate column town does not exist".into()),
        (4, no_such_case(unknown)),
    ];
    assert_eq!(world.tool.errors(sensitive).await, BTreeMap::from(expected));
    let erasure =
        json!({ "updateSampleSensitive": { "caseId": case, "sampleSensitive": { "phone": "" } } });
    assert_eq!(payloads(&world, "event_update-sample-sensitive"), [erasure]);
}

#[tokio::test]
async fn a_column_listed_twice_has_both_rules_and_goes_in_both_maps() {
    let world = World::new().await;
    let sensitive = with(
        column("a", &[rule("Length", json!({ "maxLength": 1 }))]),
        "sensitive",
        true,
    );
    let exercise = world
        .tool
        .exercise(json!([
            column("a", &[rule("Numeric", json!({}))]),
            sensitive
        ]))
        .await;
    let job = world
        .tool
        .stage(
            exercise,
            "SAMPLE",
            &[json!({ "a": "7" }), json!({ "a": "xx" })],
        )
        .await;
    let _daemon = world.daemon();

    assert_eq!(world.tool.run(job).await, summary("PROCESSED", 2, 1, 1));
    let both = [
        failure("a", "xx", "Contains non digit characters"),
        failure("a", "xx", "Exceeded max length of 1"),
    ];
    assert_eq!(world.tool.errors(job).await[&2], both.join(", "));
    let new_case = &payloads(&world, "event_new-case")[0]["newCase"];
    assert_eq!(
        [&new_case["sample"], &new_case["sampleSensitive"]],
        [&json!({ "a": "7" }); 2]
    );
}

#[tokio::test]
async fn jobs_in_other_statuses_are_left_alone_and_an_empty_job_finishes() {
    let world = World::new().await;
    for status in "FILE_UPLOADED STAGING_IN_PROGRESS VALIDATED_OK VALIDATED_WITH_ERRORS VALIDATED_TOTAL_FAILURE PROCESSED CANCELLED".split(' ') {
        let job = world.tool.upload(world.exercise, "SAMPLE", &sample_rows(3)).await;
        world.tool.set(job, &format!("job_status = '{status}'")).await;
    }
    let everything =
        "select j::text, r::text from job j join job_row r on job_id = j.id order by r.id";
    let before = world.tool.select(everything).await;
    let _daemon = world.daemon();

    for rows in [3, 0] {
        let job = world
            .tool
            .stage(world.exercise, "SAMPLE", &sample_rows(rows))
            .await;
        assert_eq!(
            world.tool.run(job).await,
            summary("PROCESSED", rows, 0, rows)
        );
    }
    assert_eq!(world.tool.select(everything).await, before);
}

#[tokio::test]
async fn line_numbers_and_the_stagers_count_are_not_trusted() {
    let world = World::new().await;
    let _daemon = world.daemon();
    let mut expected = Vec::new();
    for (line, claimed) in [("0", -1), ("-original_row_line_number", 1_000_000)] {
        let job = world
            .tool
            .upload(world.exercise, "SAMPLE", &sample_rows(2_500))
            .await;
        world
            .tool
            .sql(format!(
                "update job_row set original_row_line_number = {line}"
            ))
            .await;
        expected.extend(world.tool.row_ids(job).await);
        world
            .tool
            .set(
                job,
                &format!("staging_row_number = {claimed}, job_status = 'VALIDATION_IN_PROGRESS'"),
            )
            .await;
        assert_eq!(
            world.tool.run(job).await,
            summary("PROCESSED", 2_500, 0, 2_500)
        );
    }
    assert_eq!(world.new_case_ids(), sorted(expected));
}

#[tokio::test]
async fn jobs_that_the_java_service_began_are_finished() {
    let world = World::new().await;
    let mark = |job, status| {
        format!(
            "update job_row set job_row_status = '{status}' where job_id = '{job}' and original_row_line_number < 4"
        )
    };
    let validating = world
        .tool
        .stage(world.exercise, "SAMPLE", &sample_rows(4))
        .await;
    world.tool.sql(mark(validating, "VALIDATED_ERROR")).await;
    world
        .tool
        .set(validating, "validating_row_number = 3, error_row_count = 3")
        .await;
    let (publishing, _) = world.publishing_sample(4).await;
    let unsent = world.tool.row_ids(publishing).await[3];
    world.tool.sql(mark(publishing, "PROCESSED")).await;
    world
        .tool
        .set(publishing, "processing_row_number = 3")
        .await;
    let _daemon = world.daemon();

    assert_eq!(
        world.tool.settled(validating).await,
        summary("VALIDATED_WITH_ERRORS", 4, 3, 0)
    );
    assert_eq!(
        world.tool.settled(publishing).await,
        summary("PROCESSED", 4, 0, 4)
    );
    assert_eq!(
        (world.new_case_ids(), world.tool.row_ids(publishing).await),
        (vec![unsent], vec![])
    );
}

#[tokio::test]
async fn a_cancelled_job_is_never_published() {
    let world = World::new().await;
    let (job, ids) = world.publishing_sample(3).await;
    world.tool.set(job, "cancelled_at = now()").await;
    let _daemon = world.daemon();

    assert_eq!(world.tool.settled(job).await, summary("CANCELLED", 3, 0, 0));
    assert_eq!(
        (
            world.broker.counts().calls,
            sorted(world.tool.row_ids(job).await)
        ),
        (0, ids)
    );
}

#[tokio::test]
async fn unusable_rules_stop_only_what_needs_them() {
    let world = World::new().await;
    let broken = column(
        "zebra",
        &[rule(
            "Regex",
            json!({ "expression": format!("[{}", "é".repeat(300)) }),
        )],
    );
    let exercise = world
        .tool
        .exercise(json!([broken, column("fine", &[])]))
        .await;
    let case = world.tool.cases(exercise, 1).await[0];
    let sample = world
        .tool
        .stage(exercise, "SAMPLE", &[json!({ "zebra": "x" })])
        .await;
    let updates = world
        .tool
        .stage(
            exercise,
            "BULK_UPDATE_SAMPLE",
            &[update(case, "zebra", "x"), update(case, "fine", "x")],
        )
        .await;
    let invalid = world
        .tool
        .stage(exercise, "BULK_INVALID", &[invalidation(case)])
        .await;
    let validated_earlier = world
        .tool
        .passed(exercise, "SAMPLE", &[json!({ "zebra": "x" })])
        .await;
    let _daemon = world.daemon();

    let cause = "Survey rules unusable: column 'zebra': invalid regex: an unclosed character class";
    assert_eq!(
        world.tool.settled(sample).await,
        summary("VALIDATED_TOTAL_FAILURE", 0, 0, 0)
    );
    assert_eq!(
        world.tool.job(sample).await["fatal_error_description"],
        cause
    );
    assert_eq!(
        world
            .tool
            .count(format!(
                "job_row where job_id = '{sample}' and job_row_status = 'STAGED'"
            ))
            .await,
        1
    );
    assert_eq!(world.tool.run(updates).await, summary("PROCESSED", 2, 1, 1));
    assert_eq!(world.tool.errors(updates).await[&1], cause);
    for job in [invalid, validated_earlier] {
        assert_eq!(world.tool.run(job).await, summary("PROCESSED", 1, 0, 1));
    }
}
