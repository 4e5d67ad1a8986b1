//! Variables that are not settings: those that do no harm, and those that must not pass in silence.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::declaration::{OWN_PREFIX, Setting};

/// The command line reads it for `--user`.
const USER_VARIABLE: &str = "JOB_PROCESSOR_USER";
const SPRING_JSON: &str = "SPRING_APPLICATION_JSON";
const JAVA_OPTIONS: [&str; 3] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"];

/// Spring ignores case and these separators in a name.
pub fn relaxed(name: &str) -> String {
    name.replace(['-', '_', '.'], "").to_uppercase()
}

/// Whether Kubernetes added it for a Service whose name starts as ours. Only its value tells the
/// `…_PORT` of a Service `job-processor-health` from our setting.
pub fn is_service_link(name: &str, value: &str) -> bool {
    static LINK: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?x) ^JOB_PROCESSOR \w*? _ (
              SERVICE_(HOST | PORT(_\w+)?) =
            | PORT_\d+_(TCP|UDP|SCTP) (_PROTO|_PORT|_ADDR)? =
            | PORT = (tcp|udp|sctp):// )";
        Regex::new(pattern).expect("a valid pattern")
    });
    LINK.is_match(&format!("{name}={value}"))
}

/// Refuses a variable that whoever set it would expect to change a setting, and that does not.
pub fn vet(name: &str, value: &str, settings: &[Setting]) -> Result<(), String> {
    let setting_named = |name: &str| {
        let is_it = |variable: &String| relaxed(variable) == relaxed(name);
        (settings.iter()).find(|setting| setting.variables().iter().any(is_it))
    };
    let is_ours = relaxed(name).starts_with(&relaxed(OWN_PREFIX));
    if is_ours && name != USER_VARIABLE && setting_named(name).is_none() {
        let nearest = (settings.iter().map(Setting::own_variable))
            .min_by_key(|own| strsim::damerau_levenshtein(&relaxed(own), &relaxed(name)))
            .unwrap_or_default();
        return Err(format!("{name} is not a setting; the nearest is {nearest}"));
    }
    let keys =
        properties(name, value).map_err(|_| format!("{name} holds JSON that is not valid"))?;
    for key in keys {
        if let Some(setting) = setting_named(&key) {
            let variables = setting.variables().join(" or ");
            return Err(format!(
                "{name} sets {key}, which is not read from there: take it out, and set {variables}"
            ));
        }
    }
    Ok(())
}

/// The keys of the properties that Spring would have found inside the variable.
fn properties(name: &str, value: &str) -> serde_json::Result<Vec<String>> {
    let mut keys = Vec::new();
    if relaxed(name) == relaxed(SPRING_JSON) {
        for (key, value) in serde_json::from_str::<serde_json::Map<_, _>>(value)? {
            flatten(key, &value, &mut keys);
        }
    } else if JAVA_OPTIONS.contains(&name) {
        for option in split_options(value) {
            if let Some(property) = option.strip_prefix("-D") {
                let (key, value) = property.split_once('=').unwrap_or((property, ""));
                keys.push(key.into());
                keys.extend(properties(key, value)?);
            }
        }
    }
    Ok(keys)
}

fn flatten(key: String, value: &Value, keys: &mut Vec<String>) {
    match value {
        Value::Object(members) => {
            for (name, value) in members {
                flatten(format!("{key}.{name}"), value, keys);
            }
        }
        Value::Null => {}
        _ => keys.push(key),
    }
}

/// As the JVM does: at white space that is outside quotes.
fn split_options(text: &str) -> Vec<String> {
    let (mut options, mut option, mut quote) = (Vec::new(), String::new(), None);
    for c in text.chars() {
        match quote {
            Some(open) if c == open => quote = None,
            None if c == '"' || c == '\'' => quote = Some(c),
            None if c.is_whitespace() => options.push(std::mem::take(&mut option)),
            _ => option.push(c),
        }
    }
    options.push(option);
    options
}
