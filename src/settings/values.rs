//! Parsers of a setting's text. A setting whose parser refuses the empty text is required.

use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use tracing::level_filters::LevelFilter;
use url::Url;

use super::JdbcUrl;

/// A fault continues a sentence about the setting, and quotes no value.
pub type Parsed<T> = Result<T, String>;

pub const DAY: Duration = Duration::from_secs(86_400);

/// Bytes that `Debug` does not show.
#[derive(Clone)]
pub struct Secret(pub Vec<u8>);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

fn only_if<T>(valid: bool, value: impl Into<T>, fault: &str) -> Parsed<T> {
    valid.then(|| value.into()).ok_or_else(|| fault.into())
}

fn is_word(text: &str, punctuation: &str) -> bool {
    let legal = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    (1..=255).contains(&text.len()) && text.chars().all(legal)
}

pub fn optional<T>(parse: impl Fn(&str) -> Parsed<T>) -> impl Fn(&str) -> Parsed<Option<T>> {
    move |text| (!text.is_empty()).then(|| parse(text)).transpose()
}

pub fn any_text(text: &str) -> Parsed<String> {
    Ok(text.into())
}

pub fn text<T: From<String>>(text: &str) -> Parsed<T> {
    only_if(!text.is_empty(), text.to_owned(), "is empty")
}

pub fn flag(text: &str) -> Parsed<bool> {
    let flag = text.to_lowercase().parse();
    flag.map_err(|_| "must be true or false".into())
}

pub fn number<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Parsed<T>
where
    T: FromStr + PartialOrd + Display,
{
    move |text| {
        let (least, most) = (range.start(), range.end());
        match text.trim().parse() {
            Ok(number) if range.contains(&number) => Ok(number),
            _ => Err(format!("must be a whole number from {least} to {most}")),
        }
    }
}

pub fn seconds(longest: Duration) -> impl Fn(&str) -> Parsed<Duration> {
    move |text| number(1..=longest.as_secs())(text).map(Duration::from_secs)
}

pub fn milliseconds(text: &str) -> Parsed<Duration> {
    number(1..=DAY.as_secs() * 1000)(text).map(Duration::from_millis)
}

pub fn megabytes(range: RangeInclusive<usize>) -> impl Fn(&str) -> Parsed<usize> {
    move |text| Ok(number(range.clone())(text)? * 1_000_000)
}

/// Zero is no cap.
pub fn cap(text: &str) -> Parsed<Option<u32>> {
    Ok(Some(number(0..=u32::MAX)(text)?).filter(|&cap| cap > 0))
}

/// Zero goes by the cores.
pub fn workers(range: RangeInclusive<usize>) -> impl Fn(&str) -> Parsed<usize> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    move |text| match number(range.clone())(text)? {
        0 => Ok((2 * cores).clamp(4, 16)),
        workers => Ok(workers),
    }
}

pub fn is_structured(profile: &str) -> Parsed<bool> {
    match &*profile.to_ascii_uppercase() {
        "STRUCTURED" => Ok(true),
        "DEV" => Ok(false),
        _ => Err("must be STRUCTURED or DEV".into()),
    }
}

pub fn level(name: &str) -> Parsed<LevelFilter> {
    match name.parse() {
        Ok(level) if !name.is_empty() => Ok(level),
        _ if name.eq_ignore_ascii_case("FATAL") => Ok(LevelFilter::ERROR),
        _ => Err("must be TRACE, DEBUG, INFO, WARN, ERROR or OFF".into()),
    }
}

pub fn file_content(path: &str) -> Parsed<String> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("cannot be read: {error}"))?;
    Ok(text.trim_end_matches(['\r', '\n']).into())
}

pub fn base64(text: &str) -> Parsed<Secret> {
    let bytes = STANDARD_PAD_INDIFFERENT.decode(String::from_iter(text.split_whitespace()));
    bytes.map(Secret).map_err(|_| "must be Base64".into())
}

/// A Spring resource that is a file.
pub fn resource(location: &str) -> Parsed<PathBuf> {
    const FORM: &str = "must be a path or a file: URL";
    match location.split_once(':') {
        Some(("file", path)) if path.starts_with('/') => Url::parse(location)
            .ok()
            .and_then(|url| url.to_file_path().ok())
            .ok_or(FORM.into()),
        Some(("file", relative)) => Ok(relative.into()),
        Some((scheme, _)) if is_word(scheme, "+-*") => Err(format!("{FORM}, not {scheme}:")),
        // A brace is the key itself, given in place of its file.
        _ => only_if(!location.contains('{'), location, FORM),
    }
}

pub fn project(id: &str) -> Parsed<String> {
    only_if(is_word(id, "-_.:"), id, "must be a project ID")
}

pub fn full_topic(project: &str, name: &str) -> Parsed<String> {
    let legal = |part| is_word(part, "-_.~+%:");
    match name.split('/').collect::<Vec<_>>()[..] {
        [topic] if legal(topic) => Ok(format!("projects/{project}/topics/{topic}")),
        ["projects", project, "topics", topic] if legal(project) && legal(topic) => Ok(name.into()),
        _ => Err("must be a topic's name, or projects/<project>/topics/<topic>".into()),
    }
}

/// Spring takes `false` for no emulator.
pub fn emulator(host: &str) -> Parsed<Option<String>> {
    if host.is_empty() || host == "false" {
        return Ok(None);
    }
    let valid = !host.contains(['/', '@']) && Url::parse(&format!("http://{host}")).is_ok();
    only_if(valid, host.to_owned(), "must be host:port")
}

/// Tokens and personal data go to this address, so it is encrypted unless it is on this host.
pub fn endpoint(address: &str) -> Parsed<String> {
    let address = match address.contains('/') {
        true => address.to_owned(),
        false => format!("https://{address}"),
    };
    let safe = Url::parse(&address).is_ok_and(|url| {
        url.scheme() == "https"
            || url.scheme() == "http" && matches!(url.host_str(), Some("127.0.0.1" | "localhost"))
    });
    let valid = safe && !address.contains('@');
    only_if(valid, address, "must be an https:// URL, or host:port")
}

// What may be shown of a value.

pub fn nothing(_: &str) -> Option<String> {
    None
}

pub fn url_without_credentials(text: &str) -> Option<String> {
    Some(JdbcUrl::parse(text).ok()?.to_string())
}

pub fn resource_path(text: &str) -> Option<String> {
    Some(resource(text).ok()?.display().to_string())
}
