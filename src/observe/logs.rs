//! One line for each event: JSON for machines, or text for people.

use std::fmt::{self, Write as _};
use std::time::Duration;

use chrono::{SecondsFormat, Utc};
use serde_json::{Map, Value, json};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{FormatEvent, FormatFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormattedFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::settings::LoggingSettings;

/// How many lines may wait for a reader. Further ones are dropped.
const LINES_IN_MEMORY: usize = 10_000;
const LAST_FLUSH: Duration = Duration::from_secs(2);

/// The thread that writes the log, so that no work ever waits for whoever reads it.
pub struct Log(WorkerGuard);

impl Log {
    /// Writes the last lines, unless nobody reads them.
    pub async fn close(self) {
        let flush = tokio::task::spawn_blocking(move || drop(self.0));
        _ = tokio::time::timeout(LAST_FLUSH, flush).await;
    }
}

/// Sends this program's events to standard output. Libraries' events are dropped at every level,
/// because they quote queries, requests and connection parameters.
pub fn init(settings: &LoggingSettings) -> Log {
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), settings.level);
    let (writer, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(LINES_IN_MEMORY)
        .finish(std::io::stdout());
    let lines = tracing_subscriber::fmt::layer()
        .fmt_fields(AsJson)
        .event_format(Line {
            structured: settings.structured,
        })
        .with_writer(writer);
    tracing_subscriber::registry().with(lines).with(ours).init();

    // A panic's message can quote the text that caused it.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(
            location = panic.location().map(ToString::to_string),
            "Panic"
        );
    }));
    Log(guard)
}

/// Keeps a span's fields in a form that each of its lines can take in.
struct AsJson;

impl<'a> FormatFields<'a> for AsJson {
    fn format_fields<R: RecordFields>(&self, mut out: Writer<'a>, span: R) -> fmt::Result {
        let mut fields = Fields::default();
        span.record(&mut fields);
        write!(out, "{}", Value::Object(fields.0))
    }
}

struct Line {
    structured: bool,
}

impl<S, N> FormatEvent<S, N> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut fields = Fields::default();
        for span in context.event_scope().into_iter().flatten() {
            let extensions = span.extensions();
            let json = extensions.get::<FormattedFields<N>>();
            let of_span = json.and_then(|json| serde_json::from_str::<Map<_, _>>(json).ok());
            fields.0.extend(of_span.into_iter().flatten());
        }
        event.record(&mut fields);
        let Fields(mut data) = fields;
        let message = data.remove("message").unwrap_or_default();
        let level = *event.metadata().level();
        let created = Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true);

        if !self.structured {
            let mut line = format!(
                "{created} {level:>5} {}",
                message.as_str().unwrap_or_default()
            );
            data.iter()
                .try_for_each(|(name, value)| write!(line, " {name}={value}"))?;
            return writeln!(out, "{line}");
        }
        let severity = match level {
            Level::TRACE => "DEBUG",
            Level::WARN => "WARNING",
            _ => level.as_str(),
        };
        let line = json!({
            "created": created,
            "service": "Job Processor",
            "event": message,
            "context": event.metadata().target(),
            "level": level.as_str(),
            "severity": severity,
            "data": data,
        });
        writeln!(out, "{line}")
    }
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Fields {
    fn add(&mut self, field: &Field, value: impl Into<Value>) {
        self.0.insert(field.name().into(), value.into());
    }
}

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field, value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.add(field, (value * 1000.0).round() / 1000.0);
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field, value);
    }

    /// `tracing` has no nested values, so a field named `json.…` carries one as text.
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let text = format!("{value:?}");
        match field.name().strip_prefix("json.") {
            Some(name) => {
                _ = self
                    .0
                    .insert(name.into(), serde_json::from_str(&text).unwrap_or_default())
            }
            None => self.add(field, text),
        }
    }
}
