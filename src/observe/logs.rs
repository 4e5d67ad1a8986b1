//! One line for each event: JSON for machines, or text for people.

use std::fmt::{self, Write as _};

use chrono::{SecondsFormat, Utc};
use serde_json::{Map, Value, json};
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::FmtContext;
use tracing_subscriber::fmt::format::{FormatEvent, FormatFields, Writer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::settings::LoggingSettings;

/// Sends this program's events to standard output. Libraries' events are dropped at every level,
/// because they quote queries, requests and connection parameters.
pub fn init(settings: &LoggingSettings) {
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), settings.level);
    let lines = tracing_subscriber::fmt::layer().event_format(Line {
        structured: settings.structured,
    });
    tracing_subscriber::registry().with(lines).with(ours).init();

    // A panic's message can quote the text that caused it.
    std::panic::set_hook(Box::new(|panic| {
        tracing::error!(
            location = panic.location().map(ToString::to_string),
            "Panic"
        );
    }));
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
        _: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut fields = Fields::default();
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
