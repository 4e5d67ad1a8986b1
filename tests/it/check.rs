//! `check`, which needs no database.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use serde_json::json;
use tempfile::TempDir;

use crate::files::gzip;
use crate::support::process::{Finished, Running, finish, job_processor};
use crate::support::*;

pub const HEADER: &str = "ref,town,notes,phone\n";

async fn check(content: &str, options: &[&str]) -> (Finished, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("rules.json"),
        format!("\u{feff}{}", survey_rules()),
    )
    .unwrap();
    fs::write(folder.path().join("in.csv"), content).unwrap();
    (
        finish(
            job_processor(folder.path())
                .args(["check", "in.csv", "--rules", "rules.json"])
                .args(options),
        )
        .await,
        folder,
    )
}

#[tokio::test]
async fn failures_are_counted_by_column_and_rule_with_their_first_lines() {
    let rows = (1..=5_000).map(|n| {
        format!(
            "{n},{},\"a\nb\",07700900123\n",
            if n % 700 == 0 { "" } else { "Bala" }
        )
    });
    let file = format!("{HEADER}{}x,Bala,,07700900123", String::from_iter(rows));
    let failures = json!([
        { "column": "ref", "rule": "Numeric", "count": 1, "first_lines": [10_002] },
        { "column": "town", "rule": "Mandatory", "count": 7, "first_lines": [1400, 2800, 4200, 5600, 7000] },
    ]);
    let expected = json!({ "rows": 5_001, "valid": 4_993, "rejected": 8, "failures": failures, "case_existence_checked": false,
        "already_cases": null, "waiting_in_jobs": null });
    assert_eq!(check(&file, &["--json"]).await.0.exits(1).json(), expected);
    check(&file, &[])
        .await
        .0
        .exits(1)
        .says("Checked 5,001 rows: 8 rejected.")
        .says("town    Mandatory  7      1400, 2800");
    check("1:Bala::07700900123", &["--no-header", "--separator", ":"])
        .await
        .0
        .exits(0);
}

#[tokio::test]
async fn a_bulk_file_is_checked_without_its_cases() {
    let file = "caseId,fieldToUpdate,newValue\n1-1-1-1-1,town,Bala\nnonsense,town,Bala\n1-1-1-1-1,phone,\n";
    let (report, _) = check(file, &["--type", "bulk_update_sample"]).await;
    report
        .exits(1)
        .says("3 rows: 2 rejected")
        .says("Case existence was not checked");
}

#[tokio::test]
async fn the_error_file_is_private_and_runs_no_formula() {
    let (report, folder) = check(
        &format!("{HEADER}\n1,Bala,,07700900123\n-2,=A1,\"a,b\",+44 7700\n"),
        &["--errors", "out.csv"],
    )
    .await;
    report.exits(1);
    let path = folder.path().join("out.csv");
    let reasons = [
        failure("ref", "-2", "Contains non digit characters"),
        failure(
            "phone",
            "+44 7700",
            r"Value does not match regex expression: 07\d{9}",
        ),
    ];
    let expected = format!(
        "\u{feff}ref,town,notes,phone,Error row,Error line,Error reasons\n-2,'=A1,\"a,b\",'+44 7700,2,4,\"{}\"\n",
        reasons.join(", ")
    );
    assert_eq!(fs::read_to_string(&path).unwrap(), expected);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn an_unusable_file_exits_2_and_leaves_no_error_file_and_no_raw_control_character() {
    let (report, folder) =
        check(&format!("{HEADER}x,,,\n1,Bala\n"), &["--errors", "out.csv"]).await;
    report.exits(2).says("in.csv: line 3: the row has 2 cells");
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);

    check(HEADER, &["--errors", "./in.csv", "--force"])
        .await
        .0
        .exits(2)
        .says("would overwrite");
    let (report, _) = check("ref,town,notes,\x1b[2J\u{9b}phone\n", &[]).await;
    report
        .exits(2)
        .says(r"unknown column '\u001b[2J\u009bphone'");
}

#[tokio::test]
async fn unusable_rules_exit_2() {
    let (_, folder) = check(HEADER, &[]).await;
    for (rules, message) in [
        ("[{", "rules.json: not valid JSON"),
        ("{}", "Survey rules unusable: they are not a list"),
    ] {
        fs::write(folder.path().join("rules.json"), rules).unwrap();
        finish(job_processor(folder.path()).args(["check", "in.csv", "--rules", "rules.json"]))
            .await
            .exits(2)
            .says(message);
    }
}

#[tokio::test]
async fn completions_know_the_commands() {
    finish(job_processor(&std::env::temp_dir()).args(["completions", "bash"]))
        .await
        .exits(0)
        .says("--collection-exercise");
}

#[tokio::test]
async fn skipped_titles_are_named_and_an_erasure_needs_a_readable_flag() {
    let file = "Erasures\n\ncaseId,fieldToUpdate,newValue\n1-1-1-1-1,phone,\n";
    let (report, folder) = check(file, &["--type", "BULK_UPDATE_SAMPLE_SENSITIVE"]).await;
    report
        .exits(0)
        .says("Skipped as titles above the header: lines [1].");

    fs::write(
        folder.path().join("rules.json"),
        json!([with(column("phone", &[]), "sensitive", "yes")]).to_string(),
    )
    .unwrap();
    let args = [
        "check",
        "in.csv",
        "--rules",
        "rules.json",
        "--type",
        "BULK_UPDATE_SAMPLE_SENSITIVE",
    ];
    finish(job_processor(folder.path()).args(args))
        .await
        .exits(1)
        .says("UsableRules");
}

#[tokio::test]
async fn an_interrupt_ends_the_wait_for_a_silent_pipe() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("rules.json"), survey_rules().to_string()).unwrap();
    let pipe = folder.path().join("pipe");
    nix::unistd::mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    for rules in ["rules.json", "pipe"] {
        let mut running =
            Running::start(job_processor(folder.path()).args(["check", "pipe", "--rules", rules]));
        // This returns once the command has opened the other end.
        let _writer = tokio::fs::File::options()
            .write(true)
            .open(&pipe)
            .await
            .unwrap();
        running.signal(Signal::SIGINT);
        assert_eq!(running.exit_code().await, Some(2));
    }
}

#[tokio::test]
async fn every_short_or_long_row_is_listed() {
    let rows = (2..3_000).map(|line| match line {
        17 | 18 | 2_999 => "1,Bala\n",
        1_500 => "1,Bala,,07700900123,x\n",
        _ => "1,Bala,,07700900123\n",
    });
    let (report, _) = check(&format!("{HEADER}{}", String::from_iter(rows)), &[]).await;
    let listed = [(17, 2), (18, 2), (1_500, 5), (2_999, 2)].map(|(line, cells)| {
        format!("in.csv: line {line}: the row has {cells} cells, not 4, when split at ','\n")
    });
    assert_eq!(
        report.exits(2).stderr,
        listed.concat() + "error: in.csv: rows that are too short or too long: 4\n"
    );
}

#[tokio::test]
async fn a_header_alone_does_not_pass() {
    let (report, _) = check(HEADER, &[]).await;
    report.exits(2).says("in.csv: the file has no data rows");
}

#[tokio::test]
async fn a_bulk_file_needs_its_type_and_only_an_update_needs_rules() {
    let (report, folder) = check("caseId,fieldToUpdate,newValue\n1-1-1-1-1,town,Bala\n", &[]).await;
    report
        .exits(2)
        .says("pass --type BULK_UPDATE_SAMPLE or --type BULK_UPDATE_SAMPLE_SENSITIVE");

    for (columns, job_type, code, message) in [
        ("caseId,refusalType", "BULK_REFUSAL", 0, "1 row: 0 rejected"),
        ("caseId,reason", "BULK_INVALID", 0, "1 row: 0 rejected"),
        (
            "caseId,reason",
            "BULK_REFUSAL",
            2,
            "pass --type BULK_INVALID",
        ),
        ("caseId,reason", "BULK_UPDATE_SAMPLE", 2, "needs --rules"),
        ("caseId,reason", "SAMPLE", 2, "needs --rules"),
    ] {
        let content = format!("{columns}\n1-1-1-1-1,HARD_REFUSAL\n");
        fs::write(folder.path().join("in.csv"), content).unwrap();
        finish(job_processor(folder.path()).args(["check", "in.csv", "--type", job_type]))
            .await
            .exits(code)
            .says(message);
    }
}

#[tokio::test]
async fn an_error_file_is_overwritten_only_by_force() {
    let (_, folder) = check(&format!("{HEADER}x,Bala,,07700900123\n"), &[]).await;
    let path = folder.path().join("out.csv");
    fs::write(&path, "corrections").unwrap();
    let mut command = job_processor(folder.path());
    command.args([
        "check",
        "in.csv",
        "--rules",
        "rules.json",
        "--errors",
        "out.csv",
    ]);

    finish(&mut command)
        .await
        .exits(2)
        .says("cannot write out.csv: it exists; pass --force");
    assert_eq!(fs::read_to_string(&path).unwrap(), "corrections");
    finish(command.arg("--force")).await.exits(1);
    assert!(fs::read_to_string(&path).unwrap().contains("x,Bala"));
}

#[tokio::test]
async fn standard_input_is_checked_with_no_temporary_file() {
    let (_, folder) = check(HEADER, &[]).await;
    // Reasons of 20 MB for one block of rows.
    let rules = vec![rule(
        "Regex",
        json!({ "expression": "a", "userFriendlyError": "!".repeat(20_000) }),
    )];
    fs::write(
        folder.path().join("rules.json"),
        json!([column("ref", &rules)]).to_string(),
    )
    .unwrap();
    let rows = String::from_iter((1..=1_100).map(|n| format!("{n}\n")));
    let input = folder.path().join("in.gz");
    fs::write(&input, gzip(format!("ref\n{rows}"))).unwrap();

    let mut command = job_processor(folder.path());
    command.args(["check", "-", "--rules", "rules.json", "--errors", "out.csv"]);
    command
        .stdin(fs::File::open(input).unwrap())
        .env("TMPDIR", "missing");
    finish(&mut command)
        .await
        .exits(1)
        .says("1,100 rows: 1,100 rejected");
    let written = fs::read_to_string(folder.path().join("out.csv")).unwrap();
    assert_eq!(written.lines().count(), 1_101);
    for (line, n) in written.lines().skip(1).zip(1..) {
        assert!(line.starts_with(&format!("{n},{n},{},", n + 1)), "{n}");
    }
}
