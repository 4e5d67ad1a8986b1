//! Generated input. Each cell is SQL over the line number `n`; `bad` is true on lines that must fail.

use serde_json::{Value, json};
use uuid::Uuid;

use crate::support::world::World;
use crate::support::{column, rule, survey_rules, with};

#[derive(Clone)]
pub struct Workload {
    pub job_type: &'static str,
    pub rules: Value,
    cells: Vec<(String, String)>,
    pub bad_every: usize,
    /// How many rows there are about each case.
    repeats: usize,
}

fn mandatory() -> Value {
    rule("Mandatory", json!({}))
}

fn length(max: usize) -> Value {
    rule("Length", json!({ "maxLength": max }))
}

fn regex(expression: &str) -> Value {
    rule("Regex", json!({ "expression": expression }))
}

impl Workload {
    /// A serial number that bad lines spoil, then the given columns.
    fn sample(columns: impl IntoIterator<Item = (String, String, Vec<Value>)>) -> Self {
        let serial = (
            "serial".into(),
            "case when bad then 'x' else '' end || n".into(),
            vec![mandatory(), regex(r"^\d+$")],
        );
        let columns: Vec<_> = [serial].into_iter().chain(columns).collect();
        let entry = |(name, _, rules): &(String, _, Vec<_>)| {
            with(column(name, rules), "sensitive", name == "telephone")
        };
        let rules = columns.iter().map(entry).collect();
        let cells = columns
            .into_iter()
            .map(|(name, cell, _)| (name, cell))
            .collect();
        Self {
            job_type: "SAMPLE",
            rules,
            cells,
            bad_every: 100,
            repeats: 1,
        }
    }

    fn named<const N: usize>(columns: [(&str, &str, Vec<Value>); N]) -> Self {
        Self::sample(columns.map(|(name, cell, rules)| (name.into(), cell.into(), rules)))
    }

    /// Fifteen columns of addresses, with as many rules as a real social survey has.
    pub fn addresses() -> Self {
        let coordinate = regex(r"^[-+]?(?:180(?:\.0{1,6})?|(?:1[0-7]\d|[1-9]?\d)(?:\.\d{1,6})?)$");
        Self::named([
            ("surveyCode", "'HHS'", vec![mandatory(), length(3)]),
            ("wave", "'W' || n % 12", vec![mandatory(), length(3)]),
            (
                "firstLine",
                "n % 311 || ' Specimen Crescent'",
                vec![mandatory(), length(60)],
            ),
            (
                "secondLine",
                "case when n % 3 = 0 then 'Flat ' || n % 40 || ', Rear' else '' end",
                vec![length(60)],
            ),
            ("locality", "'District ' || n % 89", vec![length(60)]),
            ("postTown", "'Titchfield'", vec![mandatory()]),
            (
                "postcode",
                "'ZZ' || n % 71 || ' ' || n % 9 || 'QX'",
                vec![mandatory(), length(9), regex("^[A-Z0-9 ]*$")],
            ),
            (
                "country",
                "'E'",
                vec![
                    mandatory(),
                    rule("InSet", json!({ "set": ["E", "W", "S", "N"] })),
                ],
            ),
            (
                "regionCode",
                "'E1200000' || n % 9",
                vec![mandatory(), length(9)],
            ),
            (
                "authorityCode",
                "'E07000' || 100 + n % 200",
                vec![mandatory(), length(9)],
            ),
            (
                "propertyReference",
                "(200000000000 + n)::text",
                vec![mandatory(), length(12), rule("Numeric", json!({}))],
            ),
            (
                "latitude",
                "'50.' || n % 999331",
                vec![mandatory(), coordinate.clone()],
            ),
            (
                "longitude",
                "'-1.' || n % 998443",
                vec![mandatory(), coordinate],
            ),
            (
                "telephone",
                "'07700900' || 100 + n % 899",
                vec![regex(r"^\d+$|^$")],
            ),
        ])
    }

    pub fn columns(count: usize, cell: &str, max_length: usize) -> Self {
        Self::sample((1..count).map(|index| {
            (
                format!("column{index}"),
                format!("{index} || {cell}"),
                vec![mandatory(), length(max_length)],
            )
        }))
    }

    pub fn accented() -> Self {
        let rules = vec![length(30), regex(r"^[\p{L}\p{M}\d ’-]{1,60}$")];
        Self::sample((1..15).map(|index| {
            (
                format!("enw{index}"),
                "'Tŷ Siân Ó’Néill ' || n % 997".into(),
                rules.clone(),
            )
        }))
    }

    pub fn heavy_rules() -> Self {
        Self::named([
            (
                "insurance",
                "'AB' || 100000 + n % 899999 || 'C'",
                vec![regex(r"^(?!BG|GB|NK)[A-CEGHJ-PR-TW-Z]{2}\d{6}[A-D]$")],
            ),
            (
                "name",
                "'Sample Person ' || n",
                vec![regex(r"(?i)^(?!.*\b(unknown|n/a)\b).*$")],
            ),
            (
                "email",
                "'person' || n || case when n % 10 = 0 then '@bücher.example' else '@example.com' end",
                vec![rule("Email", json!({}))],
            ),
            (
                "born",
                "to_char(date '1930-01-01' + n % 30000, 'YYYY-MM-DD')",
                vec![rule("ISODate", json!({}))],
            ),
            (
                "seen",
                "'2031-03-0' || 1 + n % 9 || 'T09:30:00.5+01:00[Europe/London]'",
                vec![rule("ISODateTime", json!({}))],
            ),
            (
                "key",
                "md5(n::text)::uuid::text",
                vec![rule("UUID", json!({}))],
            ),
        ])
    }

    pub fn bulk(job_type: &'static str, repeats: usize) -> Self {
        let case =
            format!("md5((case when bad then -n else 1 + n / {repeats} end)::text)::uuid::text");
        let rest: &[_] = match job_type {
            "BULK_REFUSAL" => &[("refusalType", "'EXTRAORDINARY_REFUSAL'")],
            "BULK_INVALID" => &[("reason", "'Not residential'")],
            "BULK_UPDATE_SAMPLE" => &[("fieldToUpdate", "'ref'"), ("newValue", "n::text")],
            _ => &[
                ("fieldToUpdate", "'phone'"),
                ("newValue", "'07700900' || 100 + n % 899"),
            ],
        };
        let cells = [("caseId", &*case)]
            .iter()
            .chain(rest)
            .map(|&(name, cell)| (name.into(), cell.into()))
            .collect();
        Self {
            job_type,
            rules: survey_rules(),
            cells,
            bad_every: 100,
            repeats,
        }
    }

    pub fn all_bad(self) -> Self {
        Self {
            bad_every: 1,
            ..self
        }
    }

    /// A query for so many lines, with a column for each cell.
    pub fn lines(&self, rows: usize) -> String {
        let cells: Vec<_> = self
            .cells
            .iter()
            .map(|(name, cell)| format!("{cell} as \"{name}\""))
            .collect();
        let numbers = format!(
            "select n, n % {} = 0 as bad from generate_series(1, {rows}) n",
            self.bad_every
        );
        format!("select {} from ({numbers}) numbers", cells.join(", "))
    }

    /// Gives the world's survey these rules, and stages jobs that are yet to be validated.
    pub async fn stage(&self, world: &World, jobs: usize, rows_each: usize) -> Vec<Uuid> {
        let (tool, exercise) = (&world.tool, world.exercise);
        sqlx::query("update survey set sample_validation_rules = $1")
            .bind(&self.rules)
            .execute(&tool.0)
            .await
            .unwrap();
        if self.job_type != "SAMPLE" {
            let cases = 1 + rows_each / self.repeats;
            tool.sql(format!(
                "insert into cases select md5(n::text)::uuid, '{exercise}' from generate_series(1, {cases}) n"
            ))
            .await;
        }
        let names: Vec<_> = self
            .cells
            .iter()
            .map(|(name, _)| format!("\"{name}\""))
            .collect();
        let original = format!(
            "convert_to(array_to_string(array[{}], ','), 'UTF8')",
            names.join(", ")
        );
        // Building the key last is quicker, and random inserts would leave it about as full.
        tool.sql(
            "alter table job_row drop constraint job_row_pkey, drop constraint job_row_job_id_fkey",
        )
        .await;
        let mut staged = Vec::new();
        for _ in 0..jobs {
            let (job, lines) = (
                tool.upload(exercise, self.job_type, &[]).await,
                self.lines(rows_each),
            );
            tool.sql(format!(
                "insert into job_row
                 select gen_random_uuid(), 'STAGED', {original}, row_number() over (), to_jsonb(line), null, '{job}'
                 from ({lines}) line"
            ))
            .await;
            tool.set(job, &format!("staging_row_number = {rows_each}"))
                .await;
            staged.push(job);
        }
        tool.sql("alter table job_row add primary key (id) with (fillfactor = 70), add foreign key (job_id) references job").await;
        staged
    }
}
