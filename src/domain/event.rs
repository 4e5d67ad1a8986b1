use chrono::{DateTime, SecondsFormat, Utc};
use serde_json::json;
use uuid::Uuid;

use super::Job;

/// Pub/Sub takes 10,000,000 bytes a request; this leaves room for the topic's name and framing.
pub const MAX_EVENT_BYTES: usize = 9_999_000;

/// Flipping fixed bits of the row's ID is one-to-one, so message IDs are as unique as row IDs. The
/// version and variant bits are spared. Changing this would give a repeated event a new ID.
const MESSAGE_ID_MASK: u128 = 0x6a6f622d_7072_0f63_2573_736f722d6964;

pub fn message_id(row_id: Uuid) -> Uuid {
    Uuid::from_u128(row_id.as_u128() ^ MESSAGE_ID_MASK)
}

/// The part of an event that a chunk's rows have in common, rendered once.
pub struct Envelope {
    header_start: String,
}

impl Envelope {
    pub fn new(job: &Job, topic: &str, now: DateTime<Utc>) -> Self {
        let header = json!({
            "version": "0.5.0",
            "topic": topic,
            "source": "JOB_PROCESSOR",
            "channel": "RM",
            "dateTime": now.to_rfc3339_opts(SecondsFormat::Micros, true),
            "correlationId": job.id,
            "originatingUser": job.processed_by,
        })
        .to_string();
        let unclosed = &header[..header.len() - 1];
        Self {
            header_start: format!(r#"{{"header":{unclosed},"messageId":""#),
        }
    }

    /// Appends the event of one row to `out`, with the JSON that `payload` writes.
    pub fn write<E>(
        &self,
        row_id: Uuid,
        out: &mut Vec<u8>,
        payload: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let message_id = message_id(row_id).hyphenated();
        out.extend_from_slice(self.header_start.as_bytes());
        out.extend_from_slice(
            message_id
                .encode_lower(&mut Uuid::encode_buffer())
                .as_bytes(),
        );
        out.extend_from_slice(br#""},"payload":"#);
        payload(out)?;
        out.push(b'}');
        Ok(())
    }
}
