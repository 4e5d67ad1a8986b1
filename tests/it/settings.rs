//! Settings: their sources, their faults and their documentation.

use job_processor::job_types::JobTypeHelper;
use job_processor::settings::{JdbcUrl, SettingError, Sources, TlsMode, catalogue};

use crate::support::process::{finish, job_processor};

const ENOUGH: [(&str, &str); 3] = [
    ("SPRING_CLOUD_GCP_PUBSUB_PROJECT_ID", "p"),
    ("SPRING_DATASOURCE_USERNAME", "u"),
    ("PUBSUB_EMULATOR_HOST", "127.0.0.1:9"),
];

pub fn try_sources(variables: &[(&str, &str)]) -> Result<Sources, SettingError> {
    let variables = ENOUGH
        .iter()
        .chain(variables)
        .map(|&(name, value)| (name.into(), value.into()));
    Sources::defaults().with_variables(variables)
}

fn sources(variables: &[(&str, &str)]) -> Sources {
    try_sources(variables).unwrap()
}

fn refusal(name: &str, value: &str) -> String {
    let refusal = try_sources(&[(name, value)]).and_then(|sources| sources.settings());
    refusal.err().expect(name).to_string()
}

#[test]
fn springs_names_are_read_in_any_spelling_and_values_stay_text() {
    for name in [
        "QUEUECONFIG_NEWCASETOPIC",
        "QUEUECONFIG_NEW_CASE_TOPIC",
        "queueconfig.new-case-topic",
    ] {
        let settings = sources(&[
            (name, "t"),
            ("SPRING_DATASOURCE_PASSWORD", "007"),
            ("JOB_PROCESSOR_PORT", "tcp://x"),
        ]);
        let settings = settings.settings().unwrap();
        assert_eq!(
            settings.pubsub.topic(JobTypeHelper::get("SAMPLE").unwrap()),
            "projects/p/topics/t"
        );
        assert_eq!(settings.database.password, "007");
    }
}

#[tokio::test]
async fn the_environment_outranks_the_file_which_outranks_the_defaults() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("config")).unwrap();
    let file = "[engine]\nworkers = 7\nbuffer_mb = 9\n[database]\nurl = 'jdbc:postgresql://127.0.0.1:9/rm'";
    std::fs::write(folder.path().join("config/job-processor.toml"), file).unwrap();
    let doctor = finish(
        job_processor(folder.path())
            .arg("doctor")
            .env("JOB_PROCESSOR_ENGINE_WORKERS", "3"),
    )
    .await;
    let line = |key| {
        Vec::from_iter(
            doctor
                .stdout
                .lines()
                .find(|line| line.starts_with(key))
                .unwrap()
                .split_whitespace()
                .skip(1),
        )
    };
    assert_eq!(
        line("engine.workers"),
        ["3", "JOB_PROCESSOR_ENGINE_WORKERS"]
    );
    assert_eq!(line("engine.buffer_mb"), ["9", "config/job-processor.toml"]);
    assert_eq!(line("engine.poll_interval_ms"), ["250", "default"]);
}

#[tokio::test]
async fn a_bad_or_missing_setting_stops_start_up_and_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for (name, value, message) in [
        (
            "SPRING_CLOUD_GCP_PUBSUB_PROJECT_ID",
            "",
            "pubsub.project is missing: set JOB_PROCESSOR_PUBSUB_PROJECT or SPRING_",
        ),
        (
            "QUEUECONFIG_PUBLISHTIMEOUT",
            "soon",
            "pubsub.timeout_seconds (from QUEUECONFIG_PUBLISHTIMEOUT) must be a whole number",
        ),
        (
            "JOB_PROCESSOR_ENGINE_CHUNK_ROWS",
            "0",
            "engine.chunk_rows (from JOB_PROCESSOR_ENGINE_CHUNK_ROWS) must be",
        ),
        (
            "JOB_PROCESSOR_ENGINE_WORKRES",
            "2",
            "JOB_PROCESSOR_ENGINE_WORKRES is not a setting",
        ),
        (
            "QUEUECONFIG_REFUSAL_EVENT_TOPIC",
            "a/b",
            "topics.bulk_refusal",
        ),
        (
            "JOB_PROCESSOR_PUBSUB_ENDPOINT",
            "http://example.com",
            "must be an https:// URL",
        ),
        (
            "JOB_PROCESSOR_DATABASE_PASSWORD_FILE",
            "absent",
            "database.password_file",
        ),
        (
            "SPRING_DATASOURCE_URL",
            "jdbc:postgresql://127.0.0.1:9/rm?sslmode=verify-ca",
            "needs sslrootcert",
        ),
        ("LOGGING_LEVEL_ROOT", "LOUD", "logging.level"),
    ] {
        finish(job_processor(folder.path()).envs(ENOUGH).env(name, value))
            .await
            .exits(2)
            .says(message);
    }
    for (content, message) in [
        ("[engine]\nworkres = 2", "engine.workres is not a setting"),
        ("[database]\npassword = \"SECRET", "line 2"),
        (
            "password = 'SECRET'",
            "password is not a plain value under a [section]",
        ),
    ] {
        std::fs::write(folder.path().join("mine.toml"), content).unwrap();
        let refused = finish(job_processor(folder.path()).args(["--config", "mine.toml"]))
            .await
            .exits(2)
            .says(message);
        assert!(!refused.stderr.contains("SECRET"));
    }
}

#[test]
fn a_misspelt_variable_is_refused_with_the_nearest_setting() {
    for (typed, meant) in [
        ("TOPIC_SAMPLE", "TOPICS_SAMPLE"),
        ("ENGNIE_WORKERS", "ENGINE_WORKERS"),
        ("HEALTH_PORTS", "HEALTH_PORT"),
        ("EXPORT_PARTS_MB", "EXPORT_PART_MB"),
    ] {
        assert_eq!(
            refusal(&format!("JOB_PROCESSOR_{typed}"), "1"),
            format!("JOB_PROCESSOR_{typed} is not a setting; the nearest is JOB_PROCESSOR_{meant}")
        );
    }
}

#[test]
fn what_kubernetes_and_java_add_changes_no_setting() {
    let effective = |variables| Vec::from_iter(sources(variables).effective());
    let harmless = [
        ("JOB_PROCESSOR_SERVICE_HOST", "10.0.0.1"),
        ("JOB_PROCESSOR_SERVICE_PORT", "80"),
        ("JOB_PROCESSOR_SERVICE_PORT_HTTP", "80"),
        ("JOB_PROCESSOR_PORT", "tcp://10.0.0.1:80"),
        ("JOB_PROCESSOR_PORT_80_TCP", "tcp://10.0.0.1:80"),
        ("JOB_PROCESSOR_METRICS_PORT_80_TCP_ADDR", "10.0.0.1"),
        ("JOB_PROCESSOR_HEALTH_PORT", "tcp://10.0.0.1:80"),
        ("JOB_PROCESSOR_USER", "ann@example.com"),
        ("JAVA_TOOL_OPTIONS", "-Xmx1g -Dfile.encoding=UTF-8"),
        (
            "SPRING_APPLICATION_JSON",
            r#"{"spring":{"main":{"banner-mode":"off"}}}"#,
        ),
    ];
    assert_eq!(effective(&harmless), effective(&[]));
}

#[test]
fn a_setting_inside_springs_json_or_javas_options_is_refused() {
    for (name, value) in [
        (
            "SPRING_APPLICATION_JSON",
            r#"{"spring":{"datasource.password":"SECRET"}}"#,
        ),
        (
            "JAVA_TOOL_OPTIONS",
            "-Xmx1g -Dspring.datasource.password=SECRET",
        ),
        (
            "JDK_JAVA_OPTIONS",
            "'-Dspring.datasource.password=a SECRET'",
        ),
        (
            "JAVA_TOOL_OPTIONS",
            r#"-Dspring.application.json='{"spring.datasource.password":"SECRET"}'"#,
        ),
    ] {
        assert_eq!(
            refusal(name, value),
            format!(
                "{name} sets spring.datasource.password, which is not read from there: take it \
                 out, and set JOB_PROCESSOR_DATABASE_PASSWORD or SPRING_DATASOURCE_PASSWORD"
            )
        );
    }
    assert_eq!(
        refusal("SPRING_APPLICATION_JSON", "{SECRET"),
        "SPRING_APPLICATION_JSON holds JSON that is not valid"
    );
}

#[test]
fn events_go_to_the_emulator_or_else_to_springs_endpoint() {
    let address = |emulator| {
        let endpoint = (
            "SPRING_CLOUD_GCP_PUBSUB_PUBLISHER_ENDPOINT",
            "localhost:443",
        );
        let sources = sources(&[
            endpoint,
            ("SPRING_CLOUD_GCP_PUBSUB_EMULATOR_HOST", emulator),
        ]);
        sources.pubsub().unwrap().address()
    };
    assert_eq!(address("127.0.0.1:8538"), "http://127.0.0.1:8538");
    assert_eq!(address("false"), "https://localhost:443");
}

#[test]
fn a_credentials_location_is_a_file_and_a_key_is_never_shown() {
    const LOCATION: &str = "SPRING_CLOUD_GCP_PUBSUB_CREDENTIALS_LOCATION";
    const KEY: &str = "SPRING_CLOUD_GCP_PUBSUB_CREDENTIALS_ENCODED_KEY";
    for (location, path) in [
        ("file:/a/key.json", "/a/key.json"),
        ("file:///a%20b/key.json", "/a b/key.json"),
        ("file:key.json", "key.json"),
        ("/a/key.json", "/a/key.json"),
    ] {
        let pubsub = sources(&[(LOCATION, location)]).pubsub().unwrap();
        assert_eq!(pubsub.credentials_file, Some(path.into()));
    }
    for (name, value, fault) in [
        (LOCATION, "classpath:key.json", "not classpath:"),
        (LOCATION, r#"{"private_key": "SECRET"}"#, "must be a path"),
        (KEY, r#"{"private_key": "SECRET"}"#, "must be Base64"),
    ] {
        let refusal = refusal(name, value);
        assert!(
            refusal.contains(name) && refusal.contains(fault),
            "{refusal}"
        );
        let shown = Vec::from_iter(sources(&[(name, value)]).effective());
        assert!(!format!("{refusal} {shown:?}").contains("SECRET"));
    }
}

#[test]
fn jdbc_urls_are_read_as_the_java_driver_reads_them() {
    let parse = |rest: &str| JdbcUrl::parse(&format!("jdbc:postgresql:{rest}"));
    for (rest, understood) in [
        ("//db:6432/rm?readOnly=true", "//db:6432/rm?sslmode=prefer"),
        ("rm", "//localhost:5432/rm?sslmode=prefer"),
        (
            "//[::1]/my%20db?ssl=true",
            "//[::1]:5432/my db?sslmode=verify-full",
        ),
        (
            "//db/rm?sslmode=require&sslrootcert=/a%20b.crt",
            "//db:5432/rm?sslmode=verify-ca&sslrootcert=/a b.crt",
        ),
        (
            "///rm?cloudSqlInstance=p:r:i&socketFactory=com.google.cloud.sql.postgres.SocketFactory&unixSocketPath=/cloudsql/p:r:i",
            "//localhost:5432/rm?sslmode=prefer&unixSocketPath=/cloudsql/p:r:i",
        ),
    ] {
        assert_eq!(
            parse(rest).unwrap().to_string(),
            format!("jdbc:postgresql:{understood}")
        );
    }
    assert!(parse("//db/rm?sslMode=VERIFY-FULL").unwrap().tls == TlsMode::VerifyFull);
    for (rest, fault) in [
        ("//a,b/rm", "one host"),
        ("//user:SECRET@db/rm", "must look like"),
        ("//db/rm?sslmode=maybe", "unknown sslmode"),
        (
            "//db/rm?sslpassword=SECRET",
            "sslpassword, which affects security",
        ),
        (
            "//db/rm?channelBinding=require",
            "channelBinding, which affects security",
        ),
        (
            "//db/rm?sslfactory=com.example.Mine",
            "sslfactory, which affects security",
        ),
        ("///rm?cloudSqlInstance=p:r:i", "Auth Proxy"),
        ("//db/rm?sslkey=/k?password=SECRET", "put & between"),
        ("//db/rm?user=u;password=SECRET", "put & between"),
        ("//db/rm;password=SECRET", "must look like"),
    ] {
        let refusal = parse(rest).err().unwrap();
        assert!(
            refusal.contains(fault) && !refusal.contains("SECRET"),
            "{rest}"
        );
    }
}

#[test]
fn the_reference_lists_exactly_the_settings_that_exist() {
    let code = |text: &str| {
        if text.is_empty() {
            String::new()
        } else {
            format!("`{text}`")
        }
    };
    let expected = catalogue().into_iter().map(|setting| {
        let variables: Vec<_> = setting
            .inherited_variables
            .iter()
            .map(|name| code(name))
            .collect();
        [
            code(&setting.key),
            code(setting.default),
            variables.join(", "),
        ]
        .to_vec()
    });
    let reference = include_str!("../../docs/configuration.md")
        .split("\n## ")
        .find(|part| part.starts_with("Settings"));
    let rows = reference
        .unwrap()
        .lines()
        .filter(|line| line.starts_with("| `"));
    let listed = rows.map(|row| {
        Vec::from_iter(
            row.split('|')
                .skip(1)
                .take(3)
                .map(|cell| cell.trim().to_owned()),
        )
    });
    assert_eq!(Vec::from_iter(listed), Vec::from_iter(expected));
}

#[test]
fn the_shipped_files_hold_valid_settings() {
    for file in [
        "config/job-processor.toml",
        "deploy/base/job-processor.toml",
    ] {
        let sources = Sources::load(Some(file.as_ref())).unwrap();
        assert!(
            sources.engine().is_ok() && sources.logging().is_ok() && sources.health().is_ok(),
            "{file}"
        );
    }
}
