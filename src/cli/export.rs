use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use clap::builder::PossibleValuesParser;
use indicatif::{HumanCount, ProgressState};
use nix::sys::stat::{Mode, umask};
use tokio_util::sync::CancellationToken;

use super::Exit;
use super::terminal::{self, Bar};
use crate::commands::export::{
    Destination, Export, PersonalData, TableEntry, TableProgress, table_names,
};
use crate::db::Connector;
use crate::settings::Sources;

#[derive(clap::Args)]
pub struct Args {
    /// A folder, s3://bucket/prefix or gs://bucket/prefix
    #[arg(long, value_name = "DEST")]
    to: String,
    /// A table to export; may be repeated [default: all]
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(table_names()))]
    table: Vec<String>,
    /// Only rows written since the last finished run at DEST
    #[arg(long)]
    incremental: bool,
    /// How many connections read at once [default: engine.workers]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    workers: Option<u16>,
    /// Also export cases.sample, but not cases.sample_sensitive
    #[arg(long)]
    include_sample: bool,
    /// Also export all columns that can hold respondents' data, and unknown ones
    #[arg(long)]
    include_personal_data: bool,
    /// Print the manifest instead of a table
    #[arg(long)]
    json: bool,
}

pub async fn run(args: Args, sources: &Sources, stop: &CancellationToken) -> anyhow::Result<Exit> {
    let (database, engine, settings) = (sources.database()?, sources.engine()?, sources.export()?);
    let wanted =
        |table: &&str| args.table.is_empty() || args.table.iter().any(|named| named == table);
    let export = Export {
        tables: table_names().into_iter().filter(wanted).collect(),
        incremental: args.incremental,
        personal_data: match (args.include_personal_data, args.include_sample) {
            (true, _) => PersonalData::All,
            (false, true) => PersonalData::Sample,
            (false, false) => PersonalData::None,
        },
        // One connection keeps the snapshot.
        workers: args
            .workers
            .map_or(engine.workers, usize::from)
            .min(database.max_connections - 1),
        buffer_bytes: engine.buffer_bytes,
        part_bytes: settings.part_bytes,
    };
    if export.personal_data != PersonalData::None {
        umask(Mode::S_IRWXG | Mode::S_IRWXO);
    }
    let connector = Connector::new(&database)?;
    let destination = Destination::open(&args.to, settings.timeout)?;
    let manifest = {
        let bar = Bar::new("Exporting");
        export
            .run(&connector, &destination, stop, |table, blocks, progress| {
                show(&bar, table, blocks, progress)
            })
            .await?
    };

    if args.json {
        terminal::json(&manifest)?;
    } else {
        say!(
            "Exported to {}/{}",
            args.to.trim_end_matches('/'),
            Destination::folder_name(manifest.run)
        );
        let header = ["TABLE", "ROWS", "BYTES", "SCOPE"].map(String::from);
        terminal::table([header].into_iter().chain(manifest.tables.iter().map(line)))?;
    }
    Ok(Exit::Clean)
}

/// The bar's own ticker reads the workers' counters.
fn show(bar: &Bar, table: &str, blocks: u64, progress: Arc<TableProgress>) {
    let began = std::time::Instant::now();
    let state = move |_: &ProgressState, out: &mut dyn std::fmt::Write| {
        let (rows, seconds) = (progress.rows.load(Relaxed), began.elapsed().as_secs_f64());
        let share = (progress.blocks_read.load(Relaxed) as f64 / blocks as f64).clamp(1e-3, 1.0);
        let (rate, left) = (
            HumanCount((rows as f64 / seconds) as u64),
            seconds / share - seconds,
        );
        let _ = write!(
            out,
            "{:3.0}%, {} rows, {rate}/s, {left:.0}s left",
            share * 100.0,
            HumanCount(rows)
        );
    };
    bar.0.set_message(table.to_owned());
    bar.0
        .set_style(terminal::style("{prefix} {msg} {state}").with_key("state", state));
}

fn line(table: &TableEntry) -> [String; 4] {
    let scope = match (table.since_run, &table.whole_because) {
        (Some(run), _) => format!("changes since {}", Destination::folder_name(run)),
        (None, Some(reason)) => format!("whole: {reason}"),
        (None, None) => "whole".into(),
    };
    [
        table.name.clone(),
        table.rows.to_string(),
        table.bytes.to_string(),
        scope,
    ]
}
