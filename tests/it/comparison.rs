//! No household becomes a case twice: what `load` and `check` make of rows that are there already.

use std::collections::HashMap;
use std::process::Stdio;

use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::check::HEADER;
use crate::following::followed_world;
use crate::load::{command, file, job_id, load, rows};
use crate::support::process::Finished;
use crate::support::world::World;
use crate::support::*;

async fn check(world: &World, content: &str, options: &[&str]) -> Finished {
    world.write("in.csv", content);
    let exercise = world.exercise.to_string();
    world
        .run(
            &[
                &["check", "in.csv", "--collection-exercise", &exercise],
                options,
            ]
            .concat(),
        )
        .await
}

#[tokio::test]
async fn an_overlap_with_cases_and_waiting_rows_is_refused_or_left_out() {
    let (world, _consumer) = followed_world().await;
    let _daemon = world.daemon();
    load(&world, &file(100), &["--process"])
        .await
        .exits(0)
        .says("100 published, 100 applied");
    let waiting = job_id(&load(&world, &rows(101..=120), &[]).await.exits(0));

    load(&world, &rows(71..=150), &[])
        .await
        .exits(2)
        .says(&format!(
            "50 rows (30 as cases; 20 waiting in job {waiting})"
        ))
        .says("--only-new to load the other 30")
        .says("--again");
    let rest = job_id(
        &load(&world, &rows(71..=150), &["--only-new"])
            .await
            .exits(0),
    );
    let lines = format!(
        "select min(original_row_line_number), count(*) from job_row where job_id = '{rest}'"
    );
    assert_eq!(
        world.tool.select(lines).await,
        [json!({ "min": 51, "count": 30 })]
    );

    let repeated = load(&world, &file(150), &["--only-new"])
        .await
        .exits(0)
        .says("no job was made");
    assert_eq!((&*repeated.stdout, world.tool.count("job").await), ("", 3));
    load(&world, &file(150), &["--again"]).await.exits(0);
    assert_eq!(world.tool.count("job_row").await, 20 + 30 + 150);
}

#[tokio::test]
async fn rows_match_one_for_one_by_whole_cells_and_only_in_their_exercise() {
    let mut world = World::new().await;
    let row = |town, notes| format!("1,{town},{notes},07700900123\n");
    let first = [
        HEADER,
        &row("Môn", "\"a,\"\"\n\""),
        &row("ab", "c"),
        &row("", "rejected"),
    ]
    .concat();
    load(&world, &first, &[]).await.exits(0);

    let second = [&*first, &row("ab", "c"), &row("a", "bc")].concat();
    assert_eq!(
        check(&world, &second, &["--json"]).await.exits(1).json()["waiting_in_jobs"],
        2
    );
    world.exercise = world.tool.exercise(survey_rules()).await;
    assert_eq!(
        check(&world, &second, &["--json"]).await.json()["waiting_in_jobs"],
        0
    );
}

#[tokio::test]
async fn a_key_finds_a_case_that_has_changed_and_may_not_repeat() {
    let (world, _consumer) = followed_world().await;
    let _daemon = world.daemon();
    load(&world, &file(10), &["--process"]).await.exits(0);
    world
        .tool
        .sql(r#"update cases set sample_sensitive = '{"phone": ""}'"#)
        .await;

    load(&world, &file(10), &[])
        .await
        .exits(2)
        .says("already loaded the same rows");
    load(&world, &file(10), &["--only-new"])
        .await
        .exits(2)
        .says("pass --key");
    load(
        &world,
        &file(12),
        &["--only-new", "--key", "ref", "--process"],
    )
    .await
    .exits(0);
    assert_eq!(world.tool.count("cases").await, 12);

    let repeat = rows(20..=22) + "21,Rhyl,,07700900123\n";
    for refused in [
        load(&world, &repeat, &["--key", "ref"]).await,
        check(&world, &repeat, &["--key", "ref"]).await,
    ] {
        refused.exits(2).says("line 5 has the same ref as line 3");
    }
    load(&world, &repeat, &["--key", "uprn"])
        .await
        .exits(2)
        .says("no column uprn");
}

#[tokio::test]
async fn rows_of_a_cancelled_job_count_only_while_their_events_are_on_their_way() {
    let (world, consumer) = followed_world().await;
    consumer.state().allowance = 0;
    let job = job_id(&load(&world, &file(300), &[]).await.exits(0));
    world.tool.press_process(job).await;
    let _daemon = world.daemon_with(&[crate::following::SMALL_WINDOW]);
    until("a full window", async || {
        world.tool.summary(job).await.3 == 100
    })
    .await;
    world.tool.set(job, "job_status = 'CANCELLED'").await;

    let rest = job_id(&load(&world, &file(300), &["--only-new"]).await.exits(0));
    consumer.state().allowance = usize::MAX;
    assert_eq!(world.tool.run(rest).await.3, 200);
    until("every case", async || {
        world.tool.count("cases").await == 300
    })
    .await;
    assert_eq!(
        world
            .tool
            .count("(select distinct sample from cases) households")
            .await,
        300
    );
}

#[tokio::test]
async fn a_pipe_is_compared_too() {
    let world = World::new().await;
    load(&world, &file(5), &[]).await.exits(0);
    for (options, code, rows) in [
        (&[][..], 2, 5),
        (&["--only-new"], 0, 8),
        (&["--only-new"], 0, 8),
    ] {
        let mut load = command(&world, "-", options);
        let mut load = load
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        load.stdin
            .take()
            .unwrap()
            .write_all(file(8).as_bytes())
            .await
            .unwrap();
        assert_eq!(load.wait().await.unwrap().code(), Some(code));
        assert_eq!(world.tool.count("job_row").await, rows);
    }
    assert_eq!(world.tool.count("job").await, 2);
}

#[tokio::test]
async fn check_says_which_case_each_row_became_and_needs_no_right_to_write() {
    let (world, _consumer) = followed_world().await;
    let daemon = world.daemon();
    load(&world, &file(20), &["--process"]).await.exits(0);
    load(&world, &rows(21..=25), &[]).await.exits(0);
    daemon.kill().await;
    world
        .tool
        .sql(format!(
            "alter role {} set default_transaction_read_only = on",
            world.name
        ))
        .await;

    let content = file(29) + "30,Bala,=1+1,07700900123\n";
    check(&world, &content, &[])
        .await
        .exits(1)
        .says("Survey 'Survey', collection exercise 'Wave 1' (W1)")
        .says("ended on");
    check(&world, &content, &["--cases", "cases.csv"])
        .await
        .exits(0)
        .says("20 as cases; 5 waiting");
    let cases = world
        .tool
        .select("select sample ->> 'ref' as ref, id from cases")
        .await;
    let cases: HashMap<_, _> = cases
        .iter()
        .map(|case| (case["ref"].as_str().unwrap(), case["id"].as_str().unwrap()))
        .collect();
    let line = |n: usize| {
        let (notes, case) = (
            if n == 30 { "'=1+1" } else { "" },
            cases.get(&*n.to_string()).unwrap_or(&""),
        );
        format!("{n},Bala,{notes},07700900123,{case}\n")
    };
    let expected = format!(
        "\u{feff}ref,town,notes,phone,caseId\n{}",
        String::from_iter((1..=30).map(line))
    );
    assert_eq!(world.read("cases.csv"), expected);
}

#[tokio::test]
async fn check_load_and_the_daemon_agree_on_a_bulk_file_and_show_tells_the_same_table() {
    let (world, kind) = (World::new().await, "BULK_UPDATE_SAMPLE");
    let case = world.tool.cases(world.exercise, 1).await[0].to_string();
    let unknown = "1-1-1-1-1";
    let cells = [
        (&*case, "town", "Bala"),
        (unknown, "town", ""),
        ("x", "ref", "1"),
        (&case, "phone", "1"),
    ];
    let lines = cells.map(|(case, field, value)| format!("{case},{field},{value}\n"));
    let content = format!("caseId,fieldToUpdate,newValue\n{}", lines.concat());

    let checked = check(&world, &content, &["--type", kind, "--json"])
        .await
        .exits(1)
        .json();
    assert!(checked["rejected"] == 3 && checked["case_existence_checked"] == true);
    let loaded = job_id(&load(&world, &content, &["--type", kind]).await.exits(0));
    load(&world, &content, &["--type", kind])
        .await
        .exits(2)
        .says("already loaded the same rows");
    let staged = cells.map(|(case, field, value)| update(case, field, value));
    let (staged, _daemon) = (
        world.tool.stage(world.exercise, kind, &staged).await,
        world.daemon(),
    );
    assert_eq!(
        world.tool.settled(staged).await,
        world.tool.summary(loaded).await
    );
    assert_eq!(
        world.tool.errors(staged).await,
        world.tool.errors(loaded).await
    );

    let table = |report: &serde_json::Value| {
        let failures = report["failures"].as_array().unwrap().iter();
        Vec::from_iter(failures.map(|it| json!([it["column"], it["rule"], it["count"]])))
    };
    assert_eq!(
        table(&crate::following::shown(&world, staged).await),
        table(&checked)
    );
    world
        .run(&["jobs", "show", &staged.to_string()])
        .await
        .says("caseId         CaseExists   1      2");
}

#[tokio::test]
async fn exercises_are_listed_with_their_survey_and_dates() {
    let world = World::new().await;
    world
        .tool
        .sql("update collection_exercise set start_date = '2031-03-21', end_date = 'infinity'")
        .await;
    let line = format!(
        "{}  W1         Wave 1  Survey  2031-03-21\n",
        world.exercise
    );
    world.run(&["exercises"]).await.exits(0).says(&line);
    assert_eq!(
        world.run(&["exercises", "--json"]).await.json()[0]["start_date"],
        "2031-03-21T00:00:00Z"
    );
}

#[tokio::test]
async fn only_new_refuses_a_file_whose_events_are_on_their_way_unfollowed() {
    let world = World::new().await;
    let job = job_id(&load(&world, &file(10), &[]).await.exits(0));
    world
        .tool
        .sql("delete from job_row where original_row_line_number <= 4")
        .await;
    world
        .tool
        .set(
            job,
            "job_status = 'PROCESSING_IN_PROGRESS', processing_row_number = 4",
        )
        .await;
    load(&world, &file(10), &["--only-new"])
        .await
        .exits(2)
        .says("wait until they are applied");
}
