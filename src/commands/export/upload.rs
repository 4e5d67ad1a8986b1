//! Uploads a table's batches as one object, in parts of equal size.

use std::pin::pin;
use std::time::Duration;

use anyhow::ensure;
use async_trait::async_trait;
use bytes::Bytes;
use object_store::path::Path;
use object_store::{
    MultipartUpload, ObjectStore, ObjectStoreExt, PutPayload, PutResult, UploadPart, WriteMultipart,
};
use tokio::sync::mpsc::Receiver;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::error::interruptible;

/// Those in flight and the one being filled, which is what bounds memory.
const PARTS_HELD: usize = 3;
/// How long a stop waits for an upload that is just being begun.
const GRACE: Duration = Duration::from_secs(3);

pub struct Upload<'a> {
    pub store: &'a dyn ObjectStore,
    pub path: Path,
    pub part_bytes: usize,
    pub stop: &'a CancellationToken,
}

impl Upload<'_> {
    /// Takes the batches that `extract` sends, and returns the object's size. On a failure or a
    /// stop, neither the object nor its parts are left.
    pub async fn write(
        self,
        extract: impl Future<Output = anyhow::Result<()>>,
        mut batches: Receiver<Bytes>,
    ) -> anyhow::Result<u64> {
        let upload = Stoppable {
            upload: self.begin().await?,
            stop: self.stop.clone(),
        };
        let mut writer = WriteMultipart::new_with_chunk_size(Box::new(upload), self.part_bytes);
        let mut bytes = 0;
        let gather = async {
            while let Some(batch) = batches.recv().await {
                writer.wait_for_capacity(PARTS_HELD).await?;
                bytes += batch.len() as u64;
                writer.put(batch);
            }
            Ok(())
        };
        let both = async { tokio::try_join!(extract, gather) };
        if let Err(failure) = interruptible(self.stop, both).await {
            // The first failure is the one to report, and without a manifest the run is ignored.
            let _ = writer.abort().await;
            return Err(failure);
        }
        writer.finish().await?;
        Ok(bytes)
    }

    /// The store may have begun the upload already, and only its answer lets us abort that.
    async fn begin(&self) -> anyhow::Result<Box<dyn MultipartUpload>> {
        let mut request = pin!(self.store.put_multipart(&self.path));
        ensure!(!self.stop.is_cancelled(), "interrupted");
        let upload = match interruptible(self.stop, async { Ok((&mut request).await) }).await {
            Ok(upload) => upload,
            Err(stopped) => timeout(GRACE, request).await.map_err(|_| stopped)?,
        };
        Ok(upload?)
    }
}

/// An upload whose requests fail on a stop. `WriteMultipart::finish` aborts when one fails, whereas
/// dropping it would leave the parts behind.
#[derive(Debug)]
struct Stoppable {
    upload: Box<dyn MultipartUpload>,
    stop: CancellationToken,
}

#[async_trait]
impl MultipartUpload for Stoppable {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        Box::pin(until(self.stop.clone(), self.upload.put_part(data)))
    }

    async fn complete(&mut self) -> object_store::Result<PutResult> {
        until(self.stop.clone(), self.upload.complete()).await
    }

    async fn abort(&mut self) -> object_store::Result<()> {
        self.upload.abort().await
    }
}

async fn until<T>(
    stop: CancellationToken,
    request: impl Future<Output = object_store::Result<T>>,
) -> object_store::Result<T> {
    let outcome = stop.run_until_cancelled(request).await;
    outcome.ok_or_else(|| object_store::Error::Generic {
        store: "upload",
        source: "interrupted".into(),
    })?
}
