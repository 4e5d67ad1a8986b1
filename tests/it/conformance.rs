//! The rules against verdicts recorded from ONS's Java library: see `tests/conformance/README.md`.

use job_processor::validation::java::{self, Pattern};
use job_processor::validation::{Rule, SurveyRules, UnusableRules};
use rand::prelude::*;
use serde_json::{Value, json};

use crate::properties::soup;
use crate::support::{column, sorted};

fn vectors(lines: &str) -> impl Iterator<Item = Value> {
    lines
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
}

fn load(definition: Value) -> Result<Vec<Rule>, UnusableRules> {
    let survey = SurveyRules(definition);
    let rules: Result<Vec<_>, _> = survey
        .columns()?
        .iter()
        .map(|column| column.rules())
        .collect();
    Ok(rules?.into_iter().flatten().collect())
}

fn rule_of(vector: &Value) -> Result<Rule, UnusableRules> {
    Ok(load(json!([column("C", &[vector["rule"].clone()])]))?.remove(0))
}

#[test]
fn every_verdict_is_javas_and_only_exotic_syntax_is_refused() {
    // Java lists a set's members in an order that changes from one start to the next.
    let comparable = |message: &str| match message.starts_with("Not in set of") {
        true => String::from_iter(sorted(message.chars())),
        false => message.to_owned(),
    };
    let mut refused = Vec::new();
    for vector in vectors(include_str!("../conformance/rules.jsonl")) {
        let Ok(rule) = rule_of(&vector) else {
            assert_eq!(vector["tier"], "exotic", "{vector}");
            refused.push(vector["rule"]["expression"].as_str().unwrap().to_owned());
            continue;
        };
        let message = rule.check(vector["value"].as_str()).err();
        assert_eq!(
            message.as_deref().map(comparable),
            vector["error"].as_str().map(comparable),
            "{vector}"
        );
    }
    refused.dedup();
    assert_eq!(
        refused,
        [
            r"(?iu)straße",
            r"\X",
            r"\N{POUND SIGN}\d",
            "[a-c&&]",
            r"\w+(?<=a\d+)",
            r"a|(b)\2"
        ]
    );
}

#[test]
fn expressions_that_java_refuses_are_refused() {
    for vector in vectors(include_str!("../conformance/invalid-regex.jsonl")) {
        assert!(rule_of(&vector).is_err(), "{vector}");
    }
}

#[test]
fn definitions_load_as_in_java_unless_they_could_never_work() {
    for vector in vectors(include_str!("../conformance/rule-definitions.jsonl")) {
        let why = vector["why"].as_str().unwrap();
        let works = vector["loads"] == true
            && !why.contains("throws")
            && why != "missing columnName is null";
        let loaded = load(vector["definition"].clone());
        assert_eq!(loaded.is_ok(), works, "{why}");
        if let Ok(ours) = loaded {
            assert_eq!(
                behaviour(&ours),
                behaviour(&load(vector["loadedAs"].clone()).unwrap()),
                "{why}"
            );
        }
    }
}

fn behaviour(rules: &[Rule]) -> Vec<Option<String>> {
    let probes = ["", "A", "1", "true", "12345", "123456"];
    rules
        .iter()
        .flat_map(|rule| probes.map(|value| rule.check(Some(value)).err().map(String::from)))
        .collect()
}

#[test]
fn no_rule_passes_a_null() {
    for vector in vectors(include_str!("../conformance/null-values.jsonl")) {
        let expected = vector["error"]
            .as_str()
            .unwrap_or("Column is missing from the row");
        assert_eq!(rule_of(&vector).unwrap().check(None).unwrap_err(), expected);
    }
}

#[test]
fn whitespace_digits_and_zones_are_the_jdks() {
    let tables: Value =
        serde_json::from_str(include_str!("../conformance/jdk-tables.json")).unwrap();
    let list = |name: &str| {
        tables[name]
            .as_array()
            .unwrap()
            .iter()
            .map(|item| item.as_str().unwrap())
    };
    let codes = |name| list(name).map(|hex| u32::from_str_radix(hex, 16).unwrap());
    let those = |test: fn(char) -> bool| {
        Vec::from_iter(('\0'..='\u{ffff}').filter(|&c| test(c)).map(u32::from))
    };

    assert_eq!(
        those(|c| !java::has_text(&c.to_string())),
        sorted(codes("whitespace"))
    );
    let digits = codes("uuidDigitZeros")
        .flat_map(|zero| zero..zero + 10)
        .chain(codes("uuidLetterAs").flat_map(|a| a..a + 6));
    assert_eq!(
        those(|c| java::parse_uuid(&format!("{c}-1-1-1-1")).is_some()),
        sorted(digits)
    );
    let unparsed: Vec<_> = list("zoneIds")
        .filter(|zone| !java::is_zoned_date_time(&format!("2024-01-01T00:00Z[{zone}]")))
        .collect();
    assert_eq!(unparsed, [""; 0]);
}

/// Corners where a direct translation gives the wrong answer. Each verdict is Java 17's.
#[test]
fn corners_of_the_regex_dialect_match_or_are_refused() {
    for (expression, value, matches) in [
        (r"\p{L}", "\u{1e290}", false),
        (r"(?i)(a)\1", "aA", true),
        (r"(?i)(é)\1", "éÉ", false),
        (r"(?:a+){2}+", "aa", false),
        (r"\R{2}", "\r\n", false),
        (r"\b+a(?=b)*", "a", true),
    ] {
        assert_eq!(
            Pattern::compile(expression).unwrap().matches(value),
            Ok(matches),
            "{expression}"
        );
    }
    for expression in [
        r"(?<=(?:a?){2})b",
        r"(?:^|a){2}",
        r"(?:\Ra?){2}",
        r"((aa))*\2a",
    ] {
        assert!(Pattern::compile(expression).is_err(), "{expression}");
    }
}

#[test]
fn the_shortcut_for_ascii_gives_the_backtracking_engines_verdict() {
    let pieces = [
        "a", "_", " ", ".", ".*", r"\w+", "[^a]?", "é?", r"\b", r"\B", r"\b?", "^", "(a|1)",
    ];
    let (mut random, mut verdicts) = (StdRng::seed_from_u64(11), [0; 2]);
    for _ in 0..150 {
        let start = soup(&mut random, &["^", "(?i)", "(?U)"], 2);
        let [ahead, not_ahead, rest] = [2, 3, 3].map(|most| soup(&mut random, &pieces, most));
        let end = soup(&mut random, &[".*", ".*", "$", r"|\b."], 2);
        let expression = format!("{start}(?={ahead})(?!{not_ahead}.){rest}{end}");
        // An atomic group has no shortcut, and an empty one changes nothing else.
        let [quick, plain] =
            ["", "(?>)"].map(|first| Pattern::compile(&format!("{first}{expression}")).unwrap());
        for _ in 0..100 {
            let value = soup(&mut random, &["a", "A", "1", "_", " ", "-", "\n"], 4);
            let verdict = plain.matches(&value).unwrap();
            assert_eq!(
                quick.matches(&value),
                Ok(verdict),
                "{expression:?} on {value:?}"
            );
            verdicts[usize::from(verdict)] += 1;
        }
    }
    assert!(verdicts.iter().all(|&count| count > 300), "{verdicts:?}");
}

#[test]
fn a_count_is_exact_whether_or_not_its_states_fit_in_a_table() {
    for count in [1, 60, 480, 500, 520, 2_000] {
        let pattern = Pattern::compile(&format!(r"[\p{{L}}’]{{{count}}}")).unwrap();
        let letters = |length| String::from_iter("ŷa’Ж語".chars().cycle().take(length));
        let values = [
            letters(count),
            letters(count - 1),
            letters(count + 1),
            letters(count - 1) + "€",
        ];
        assert_eq!(
            values.map(|value| pattern.matches(&value).unwrap()),
            [true, false, false, false],
            "{count}"
        );
    }
}
