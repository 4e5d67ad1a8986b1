//! Writing JSON straight into a buffer.

use serde::Serialize;

pub fn write_json(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("our keys are text, and memory takes any write");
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
