//! A table's manager: gathers the workers' batches into parts, and uploads them.

use std::sync::Arc;

use bytes::Bytes;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStore, ObjectStoreExt, PutPayloadMut};
use tokio::sync::mpsc::Receiver;
use tokio::task::JoinSet;

use super::Destination;

/// With the one being filled, this bounds memory at three parts.
const PARTS_IN_FLIGHT: usize = 2;

pub struct Upload {
    store: Arc<dyn ObjectStore>,
    path: Path,
    part_bytes: usize,
    filling: PutPayloadMut,
    bytes: u64,
    /// Begun with the first full part; a smaller table is a single request.
    multipart: Option<Box<dyn MultipartUpload>>,
    in_flight: JoinSet<object_store::Result<()>>,
}

impl Upload {
    pub fn new(destination: &Destination, run: u32, file: &str, part_bytes: usize) -> Self {
        Self {
            store: destination.store.clone(),
            path: destination.path(run, file),
            part_bytes,
            filling: PutPayloadMut::new(),
            bytes: 0,
            multipart: None,
            in_flight: JoinSet::new(),
        }
    }

    /// Takes batches until their senders are gone. The store's client retries a part that fails.
    pub async fn gather(&mut self, mut batches: Receiver<Bytes>) -> anyhow::Result<()> {
        while let Some(batch) = batches.recv().await {
            self.bytes += batch.len() as u64;
            self.filling.push(batch);
            if self.filling.content_length() >= self.part_bytes {
                self.send_part().await?;
            }
        }
        Ok(())
    }

    /// Makes the object appear, and returns its size.
    pub async fn finish(&mut self) -> anyhow::Result<u64> {
        if self.multipart.is_some() && !self.filling.is_empty() {
            self.send_part().await?;
        }
        self.wait_until_in_flight(0).await?;
        match &mut self.multipart {
            Some(multipart) => multipart.complete().await?,
            None => {
                self.store
                    .put(&self.path, std::mem::take(&mut self.filling).freeze())
                    .await?
            }
        };
        Ok(self.bytes)
    }

    /// The failure that led here is the one to report, and without a manifest the run is ignored.
    pub async fn abort(mut self) {
        self.in_flight.shutdown().await;
        if let Some(mut multipart) = self.multipart {
            let _ = multipart.abort().await;
        }
    }

    async fn send_part(&mut self) -> anyhow::Result<()> {
        self.wait_until_in_flight(PARTS_IN_FLIGHT - 1).await?;
        let multipart = match &mut self.multipart {
            Some(multipart) => multipart,
            None => self
                .multipart
                .insert(self.store.put_multipart(&self.path).await?),
        };
        self.in_flight
            .spawn(multipart.put_part(std::mem::take(&mut self.filling).freeze()));
        Ok(())
    }

    async fn wait_until_in_flight(&mut self, most: usize) -> anyhow::Result<()> {
        while self.in_flight.len() > most {
            self.in_flight.join_next().await.transpose()?.transpose()?;
        }
        Ok(())
    }
}
