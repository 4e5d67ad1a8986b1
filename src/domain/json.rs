//! Writing JSON straight into a buffer.

use serde::Serialize;

pub fn write_json(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("our keys are text, and memory takes any write");
}

/// Writes a string. Most need no escape, which is quicker to see than to escape byte by byte.
pub fn write_text(out: &mut Vec<u8>, text: &str) {
    let is_special = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    // Without an early exit, the compiler looks at many bytes at once.
    if text.bytes().fold(false, |any, byte| any | is_special(byte)) {
        return write_json(out, text);
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

/// The keys of an object that is written once for each row, escaped just once.
#[derive(Debug, Clone)]
pub struct ObjectKeys(Vec<Vec<u8>>);

impl ObjectKeys {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a String>) -> Self {
        let key = |(index, name)| {
            format!(
                "{}{}:",
                if index > 0 { "," } else { "" },
                serde_json::json!(name)
            )
        };
        Self(
            names
                .into_iter()
                .enumerate()
                .map(key)
                .map(String::into_bytes)
                .collect(),
        )
    }

    /// Writes an object, with `write_value` for each of the values in turn.
    pub fn write<T>(
        &self,
        out: &mut Vec<u8>,
        values: impl IntoIterator<Item = T>,
        mut write_value: impl FnMut(&mut Vec<u8>, T),
    ) {
        out.push(b'{');
        for (key, value) in self.0.iter().zip(values) {
            out.extend_from_slice(key);
            write_value(out, value);
        }
        out.push(b'}');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_written_as_the_library_writes_it() {
        for character in ('\0'..='\u{2ff}').chain(['\u{2028}', '🏠']) {
            for before in [0, 1, 31, 100] {
                let (text, mut out) = (format!("{}{character}z", "a".repeat(before)), Vec::new());
                write_text(&mut out, &text);
                assert_eq!(out, serde_json::to_vec(&text).unwrap());
            }
        }
    }
}
