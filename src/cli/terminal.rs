//! All output for people passes through here, so that text from a file cannot drive the terminal.

use std::io::{self, Write};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::observe::rate::{Rate, seconds_left};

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

pub fn titled<const N: usize>(
    titles: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    table([titles.map(String::from)].into_iter().chain(rows))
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
pub struct Bar(pub ProgressBar, Mutex<Rate>);

impl Bar {
    pub fn new(label: &str) -> Self {
        let bar = ProgressBar::no_length()
            .with_prefix(label.to_owned())
            .with_finish(ProgressFinish::AndClear)
            .with_style(style("{prefix} {msg}"));
        bar.enable_steady_tick(Duration::from_millis(200));
        Self(bar, Mutex::default())
    }

    /// The bar that is shown, or a new one if that has another label.
    pub fn labelled<'a>(shown: &'a mut Option<Self>, label: &str) -> &'a Self {
        shown.take_if(|bar| bar.0.prefix() != label);
        shown.get_or_insert_with(|| Self::new(label))
    }

    /// The rate and the time left are those of the last minute.
    pub fn update(&self, done: u64, total: Option<u64>) {
        let rate = (self.1.lock().expect("not poisoned")).update(Instant::now(), done);
        let mut message = format!("{}, {}/s", rows(done), HumanCount(rate as u64));
        if let Some(total) = total {
            if self.0.length().is_none() {
                self.0.set_style(style("{prefix} {wide_bar} {msg}"));
            }
            self.0.set_length(total);
            message = format!(
                "{}/{}, {}/s",
                HumanCount(done),
                rows(total),
                HumanCount(rate as u64)
            );
            if let Some(left) = seconds_left(total.saturating_sub(done), rate) {
                message += &format!(", {:#} left", HumanDuration(Duration::from_secs(left)));
            }
        }
        self.0.set_position(done);
        self.0.set_message(message);
    }

    /// Adds to what the last update said.
    pub fn remark(&self, text: String) {
        self.0.set_message(self.0.message() + &text);
    }

    pub fn note(&self, line: &str) {
        self.0.suspend(|| note(line));
    }
}

pub fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("a valid template")
}
