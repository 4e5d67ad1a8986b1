//! The email rule. Its steps run in Java's order, because the first failure gives the message.

use std::borrow::Cow;

use super::java;

const MALFORMED: &str = "Email didn't match regex";
const LOCAL_PUNCTUATION: &[u8] = b".!#$%&'*+/=?^_`{|}~-";
const PUNYCODE_PREFIX: &str = "xn--";

pub fn check(address: &str) -> Result<(), Cow<'static, str>> {
    let host = host_of(address).ok_or(MALFORMED)?;
    ensure(java::fits(address, 320), "Email longer than: 320")?;
    ensure(
        !address.contains(".."),
        "Email contains consecutive periods",
    )?;
    let host = to_ascii(host)
        .ok_or_else(|| format!("Non-ASCII character found in email's host name: {host}"))?;
    ensure(host.len() <= 253, "Email hostname longer than: 253")?;

    let host = host.trim_end_matches('.');
    let (_, last) = host
        .rsplit_once('.')
        .ok_or("Email hostname parts less than 2")?;
    ensure(
        host.split('.').all(is_host_label),
        "part of hostname does not match REGEX",
    )?;
    ensure(is_top_level_label(last), MALFORMED)
}

fn ensure(holds: bool, message: &'static str) -> Result<(), Cow<'static, str>> {
    if holds { Ok(()) } else { Err(message.into()) }
}

fn host_of(address: &str) -> Option<&str> {
    let (local, host) = address.split_once('@')?;
    let mut chars = host.chars();
    let well_formed = !local.is_empty()
        && local
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || LOCAL_PUNCTUATION.contains(&byte))
        && !matches!(chars.next()?, '.' | '@')
        && !chars.as_str().is_empty()
        && !chars.any(|c| matches!(c, '@' | ' ' | '\t'..='\r'));
    well_formed.then_some(host)
}

/// IDNA2003, as `java.net.IDN.toASCII`.
fn to_ascii(host: &str) -> Option<String> {
    const DOTS: [char; 4] = ['.', '\u{3002}', '\u{ff0e}', '\u{ff61}'];
    let mut ascii = String::with_capacity(host.len());
    for part in host.split_inclusive(DOTS) {
        let label = part.strip_suffix(DOTS).unwrap_or(part);
        ascii += &label_to_ascii(label).filter(|label| (1..=63).contains(&label.len()))?;
        if label.len() < part.len() {
            ascii.push('.');
        }
    }
    Some(ascii)
}

fn label_to_ascii(label: &str) -> Option<Cow<'_, str>> {
    if label.is_ascii() {
        return Some(label.into());
    }
    // `nameprep` looks only after normalising, when a newer Unicode has mapped some of these away.
    if label.chars().any(stringprep::tables::unassigned_code_point) {
        return None;
    }
    match stringprep::nameprep(label).ok()? {
        prepared if prepared.is_ascii() => Some(prepared),
        prepared if prepared.starts_with(PUNYCODE_PREFIX) => None,
        prepared => Some(
            format!(
                "{PUNYCODE_PREFIX}{}",
                idna::punycode::encode_str(&prepared)?
            )
            .into(),
        ),
    }
}

/// Runs of letters and digits, joined by one or two hyphens.
fn is_host_label(label: &str) -> bool {
    !label.is_empty()
        && label
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        && !(label.starts_with('-') || label.ends_with('-') || label.contains("---"))
}

fn is_top_level_label(label: &str) -> bool {
    match label.split_at_checked(PUNYCODE_PREFIX.len()) {
        Some((prefix, rest)) if prefix.eq_ignore_ascii_case(PUNYCODE_PREFIX) => {
            !rest.contains("--")
        }
        _ => {
            (2..=63).contains(&label.len()) && label.bytes().all(|byte| byte.is_ascii_alphabetic())
        }
    }
}
