//! All output for people passes through here, so that text from a file cannot drive the terminal.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use serde::Serialize;

/// A line of the command's result, on standard output.
macro_rules! say {
    ($($format:tt)*) => { $crate::cli::terminal::say(&format!($($format)*))? };
}

/// A line about the command's work, on standard error.
macro_rules! note {
    ($($format:tt)*) => { $crate::cli::terminal::note(&format!($($format)*)) };
}

pub fn say(line: &str) -> io::Result<()> {
    write((printable(line) + "\n").as_bytes()).map(drop)
}

pub fn note(line: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(line));
}

/// Writes to standard output, and says whether anyone is still reading: `| head` is no error.
pub fn write(bytes: &[u8]) -> io::Result<bool> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true),
    }
}

/// Control characters, and those that reverse text, as escapes that mean the same inside JSON.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            true => safe += &format!("\\u{:04x}", u32::from(c)),
            false => safe.push(c),
        }
    }
    safe
}

/// Standard output, made [`printable`] line by line.
#[derive(Default)]
pub struct Printable(Vec<u8>);

impl Write for Printable {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for &byte in bytes {
            match byte {
                b'\n' => say(&String::from_utf8_lossy(&std::mem::take(&mut self.0)))?,
                _ => self.0.push(byte),
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn json(value: &impl Serialize) -> io::Result<()> {
    serde_json::to_string_pretty(value)?
        .lines()
        .try_for_each(say)
}

pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let rows: Vec<_> = rows
        .into_iter()
        .map(|row| row.map(|cell| printable(&cell)))
        .collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
            .min(100)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    rows.iter().try_for_each(|row| {
        let padded: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        say(padded.join("  ").trim_end())
    })
}

/// `1 row`, `1,000 rows`
pub fn rows(count: u64) -> String {
    format!(
        "{} row{}",
        HumanCount(count),
        if count == 1 { "" } else { "s" }
    )
}

/// Shown on a terminal only, and cleared when dropped.
pub struct Bar(pub ProgressBar);

impl Bar {
    pub fn new(label: &str) -> Self {
        let bar = ProgressBar::no_length()
            .with_prefix(label.to_owned())
            .with_finish(ProgressFinish::AndClear);
        bar.set_style(style("{prefix} {human_pos} rows, {rate}/s"));
        bar.enable_steady_tick(Duration::from_millis(200));
        Self(bar)
    }

    pub fn update(&self, done: u64, total: Option<u64>) {
        let is_first = self.0.length().is_none();
        self.0.set_position(done);
        if let Some(total) = total {
            self.0.set_length(total);
            if is_first {
                self.0.set_style(style(
                    "{prefix} {wide_bar} {human_pos}/{human_len} rows, {rate}/s, {eta} left",
                ));
                // Rows done before we looked are no part of the rate.
                self.0.reset_eta();
            }
        }
    }
}

pub fn style(template: &str) -> ProgressStyle {
    let rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
        _ = write!(out, "{}", HumanCount(state.per_sec() as u64))
    };
    ProgressStyle::with_template(template)
        .expect("a valid template")
        .with_key("rate", rate)
}
