//! The demonstration's publisher: the only one that can write events to a file.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::Mutex;

use bytes::Bytes;

use super::PubSub;
use crate::error::Result;

pub struct Showcase {
    destination: Destination,
    first_events: Mutex<HashMap<String, Bytes>>,
}

enum Destination {
    Emulator(PubSub),
    JsonLines(Mutex<BufWriter<File>>),
}

impl Showcase {
    pub fn to_emulator(emulator: PubSub) -> Self {
        Self {
            destination: Destination::Emulator(emulator),
            first_events: Mutex::default(),
        }
    }

    pub fn to_file(file: File) -> Self {
        let file = Mutex::new(BufWriter::with_capacity(256 << 10, file));
        Self {
            destination: Destination::JsonLines(file),
            first_events: Mutex::default(),
        }
    }

    pub fn first_event(&self, topic: &str) -> Option<Bytes> {
        self.first_events
            .lock()
            .expect("not poisoned")
            .get(topic)
            .cloned()
    }

    pub(super) async fn publish(
        &self,
        topic: &str,
        events: Vec<Bytes>,
        acknowledged: &mut [bool],
    ) -> Result<()> {
        self.first_events
            .lock()
            .expect("not poisoned")
            .entry(topic.into())
            .or_insert_with(|| events[0].clone());
        match &self.destination {
            Destination::Emulator(emulator) => emulator.publish(topic, events, acknowledged).await,
            Destination::JsonLines(file) => {
                let mut file = file.lock().expect("not poisoned");
                events.iter().try_for_each(|event| {
                    file.write_all(event).and_then(|()| file.write_all(b"\n"))
                })?;
                file.flush()?;
                acknowledged.fill(true);
                Ok(())
            }
        }
    }
}
