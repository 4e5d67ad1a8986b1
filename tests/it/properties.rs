//! Seeded property tests of what we parse: no panic, and answers that agree with a second opinion.

use job_processor::domain::Columns;
use job_processor::settings::{JdbcUrl, TlsMode, catalogue};
use job_processor::validation::Rule;
use job_processor::validation::java::{self, Pattern};
use rand::prelude::*;
use serde_json::{Value, json};

use crate::settings::try_sources;
use crate::support::world::World;

/// Up to `most` of the pieces, at random.
pub fn soup(random: &mut StdRng, pieces: &[&str], most: usize) -> String {
    (0..random.random_range(0..=most))
        .map(|_| *pieces.choose(random).unwrap())
        .collect()
}

#[test]
fn any_expression_compiles_or_is_refused_and_then_answers() {
    let pieces: Vec<_> = r"a b é 😀 . ( ) (?: (?= (?<! (?> (?<n> (?i) (?x) (?U) (?m) [ [^ ] - && | * + ? {2} {1,3} { } ^ $ \ \1
        \k<n> \b \d \w \R \Q \E \p{L} \p{ \x{ \u00 \uD83D \0 \c # 9".split_whitespace().chain([" ", "\n"]).collect();
    let (mut random, mut compiled) = (StdRng::seed_from_u64(2), 0);
    for _ in 0..4_000 {
        let expression = soup(&mut random, &pieces, 6);
        if let Ok(pattern) = Pattern::compile(&expression) {
            compiled += 1;
            let value = soup(&mut random, &["a", "b", "é", "😀", "\n", "9"], 6);
            assert!(
                pattern.matches(&value).is_ok(),
                "{expression:?} on {value:?}"
            );
        }
    }
    assert!(compiled > 500);
}

#[test]
fn where_the_dialects_agree_so_does_the_translation() {
    let pieces = [
        "a",
        "b",
        "é",
        "[ab]",
        "[^a]",
        "[à-ÿ]",
        "(a|b)",
        "(?:ab|é)",
        "a*",
        "b+",
        "é?",
        "[ab]{2}",
        "(a|é)*",
        "|",
        r"\p{Lu}",
    ];
    let mut random = StdRng::seed_from_u64(3);
    for _ in 0..300 {
        let expression = soup(&mut random, &pieces, 5);
        let (ours, rusts) = (
            Pattern::compile(&expression).unwrap(),
            regex::Regex::new(&format!("^(?:{expression})$")).unwrap(),
        );
        for _ in 0..40 {
            let value = soup(&mut random, &["a", "b", "é", "ü", "Ж", "😀"], 4);
            assert_eq!(
                ours.matches(&value),
                Ok(rusts.is_match(&value)),
                "{expression:?} on {value:?}"
            );
        }
    }
}

#[test]
fn hostile_expressions_and_values_meet_a_limit() {
    for expression in [
        "(".repeat(5_000),
        "[".repeat(5_000),
        "a".repeat(20_001),
        "((a{1000}){1000}){1000}".into(),
    ] {
        assert!(Pattern::compile(&expression).is_err());
    }
    let limit = Err("Value is too long or complex for the regex to check".into());
    let check = |expression, value: String| {
        Rule::regex(expression, None)
            .unwrap()
            .check(Some(&value))
            .map_err(String::from)
    };
    assert_eq!(check(r"(a)(?:a|aa)+\1b", "a".repeat(80)), limit);
    assert_eq!(check(r"(?:(?!.*x).)*", "a".repeat(200_000)), limit);
    assert_eq!(check(r"(a*)*", "a".repeat(200_000)), Ok(()));
}

#[test]
fn rules_take_any_text_and_agree_with_stricter_parsers() {
    let seeds = [
        "2024-02-29",
        "2024-02-29T09:30:00.5+01:00",
        "3f2b8c1e-9d4a-4e7b-a6c5-0b1d2e3f4a5b",
        "pat@bücher.example",
    ];
    let noise = Vec::from_iter("019-+:.@TZ[]aé😀\u{3002}\u{ad} ".chars());
    let mut random = StdRng::seed_from_u64(4);
    for _ in 0..30_000 {
        let mut chars = Vec::from_iter(seeds.choose(&mut random).unwrap().chars());
        for _ in 0..random.random_range(0..4) {
            let at = random.random_range(0..chars.len());
            chars.splice(
                at..at + random.random_range(0..2),
                noise
                    .choose(&mut random)
                    .copied()
                    .filter(|_| random.random()),
            );
        }
        let value = String::from_iter(chars);
        let passes = |rule: Rule| rule.check(Some(&value)).is_ok();

        let date = value
            .parse::<chrono::NaiveDate>()
            .is_ok_and(|date| date.to_string() == value);
        assert!(
            passes(Rule::IsoDate) == date || value.starts_with(['+', '-']),
            "{value}"
        );
        assert!(
            !passes(Rule::IsoDateTime)
                || value
                    .split(['T', 't'])
                    .next()
                    .is_some_and(java::is_local_date),
            "{value}"
        );
        assert!(
            !passes(Rule::Email { mandatory: true }) || value.matches('@').count() == 1,
            "{value}"
        );
        assert_eq!(passes(Rule::length(18)), value.encode_utf16().count() <= 18);
        if let Some(id) = java::parse_uuid(&value) {
            assert_eq!(
                (
                    java::parse_uuid(&id.to_string()),
                    value.matches('-').count()
                ),
                (Some(id), 4)
            );
        }
    }
}

#[test]
fn a_jdbc_url_parses_or_is_refused_and_never_shows_its_password() {
    let pieces = [
        "db",
        "/",
        "/rm",
        "?",
        "&",
        ":",
        ":5432",
        "[::1]",
        "@",
        ",",
        "%",
        "é",
        "=",
        "#",
        "&ssl=true",
        "&sslmode=verify-ca",
        "&sslkey=/k",
        "&password=SECRET",
        "?password=SECRET",
        ";password=SECRET",
        "%26password%3DSECRET",
        "&user=u",
        "&readOnly=true",
    ];
    let (mut random, mut parsed) = (StdRng::seed_from_u64(5), 0);
    for _ in 0..20_000 {
        let start = *["//db/rm?", "//", "//db", ""].choose(&mut random).unwrap();
        let text = format!("jdbc:postgresql:{start}{}", soup(&mut random, &pieces, 6));
        let outcome = JdbcUrl::parse(&text);
        let shown = outcome
            .as_ref()
            .map_or_else(String::clone, JdbcUrl::to_string);
        assert!(!shown.contains("SECRET"), "{text}");
        if let Ok(url) = outcome {
            parsed += 1;
            assert!(!url.user.unwrap_or_default().contains("SECRET"), "{text}");
            assert!(
                !text.ends_with("&sslmode=verify-ca") || url.tls == TlsMode::VerifyCa,
                "{text}"
            );
        }
    }
    assert!(parsed > 2_000);
}

#[test]
fn java_options_are_refused_exactly_when_one_of_them_is_a_setting() {
    let harmless = [
        " -Xmx1g",
        "\t-Dfile.encoding=UTF-8",
        "\n-Dflag",
        " -Dnote='not -Dserver.port=1'",
        " -Dserver.ports=1",
    ];
    let (mut random, settings) = (StdRng::seed_from_u64(6), catalogue());
    for variable in settings.iter().flat_map(|setting| setting.variables()) {
        let key = variable.to_lowercase().replace('_', ".");
        let quote = ["", "'", "\""].choose(&mut random).unwrap();
        let [before, after] = [(); 2].map(|()| soup(&mut random, &harmless, 4));
        let refusal = |options: String| try_sources(&[("JAVA_TOOL_OPTIONS", &options)]).err();
        assert!(
            refusal(format!("{before}{after}")).is_none(),
            "{before}{after}"
        );
        let refusal = refusal(format!("{before} {quote}-D{key}=SECRET{quote}{after}"));
        let refusal = refusal.expect(&key).to_string();
        assert!(
            refusal.contains(&variable) && !refusal.contains("SECRET"),
            "{refusal}"
        );
    }
}

#[test]
fn any_text_for_a_setting_is_taken_or_refused_by_name() {
    let pieces: Vec<_> = "0 1 - 99999999999999999999 é / : @ % = file: https:// true INFO"
        .split(' ')
        .chain([" "])
        .collect();
    let mut random = StdRng::seed_from_u64(7);
    for setting in catalogue() {
        for _ in 0..30 {
            let (name, text) = (&setting.variables()[0], soup(&mut random, &pieces, 3));
            let sources = try_sources(&[(name, &text)]).unwrap();
            if let Err(refusal) = sources.settings().and(sources.export()) {
                let start = format!("{} (from {name}) ", setting.key);
                assert!(refusal.to_string().starts_with(&start), "{text}: {refusal}");
            }
        }
    }
}

#[tokio::test]
async fn cells_survive_the_trip_through_jsonb() {
    let (world, mut random) = (World::new().await, StdRng::seed_from_u64(9));
    let pieces = [
        "a", "é", "😀", "\"", "\\", "\n", "\u{1}", ", ", ": ", "}", "{", "null",
    ];
    let mut objects = Vec::new();
    for _ in 0..2_000 {
        let entry = |_| {
            let (key, text) = (soup(&mut random, &pieces, 3), soup(&mut random, &pieces, 5));
            (
                key,
                [
                    json!(text),
                    json!(text),
                    json!(null),
                    json!(true),
                    json!(-2.5),
                    json!(7),
                ]
                .choose(&mut random)
                .unwrap()
                .clone(),
            )
        };
        objects.push(Value::Object((0..4).map(entry).collect()));
    }
    let printed = sqlx::query_scalar("select object::text from unnest($1) object").bind(&objects);
    let printed: Vec<String> = printed.fetch_all(&world.tool.0).await.unwrap();

    for (object, json) in objects.iter().flat_map(Value::as_object).zip(&printed) {
        let columns = Columns::new(object.keys().map(String::as_str));
        let row = columns.read(json).unwrap();
        for (slot, value) in object.values().enumerate() {
            let text = value
                .as_str()
                .map_or_else(|| value.to_string(), String::from);
            assert_eq!(
                row.get(slot),
                (!value.is_null()).then_some(&*text),
                "{json}"
            );
        }
        assert!(columns.read(&json[..json.len() - 1]).is_err(), "{json}");
    }
}
