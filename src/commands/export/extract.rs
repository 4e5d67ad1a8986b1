//! Reads one table's spans on all workers, as batches of JSON Lines.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::TableProgress;
use super::table_reader::TableReader;
use crate::db::heap::{self, Allowance, Span};
use crate::db::snapshot::Readers;
use crate::error::{Error, Result};
use crate::pipeline::{Buffer, Limits, Pipeline, Read, Work, slices};

/// Exported rows are small and need no writing back, so bytes alone should end a batch.
const BATCH_ROWS: usize = 100_000;

pub struct Extractor {
    pub readers: Arc<Readers>,
    pub reader: TableReader,
    pub batches: mpsc::Sender<Bytes>,
    pub progress: Arc<TableProgress>,
}

impl Extractor {
    pub async fn run(
        self,
        spans: Vec<Span>,
        workers: usize,
        buffer_bytes: usize,
    ) -> anyhow::Result<()> {
        let share = Buffer::new(buffer_bytes, 1, Default::default()).share();
        let limits = Limits {
            chunk_rows: BATCH_ROWS,
            chunks_in_flight: workers + 1,
        };
        let mut pipeline = Pipeline::new(self, share, limits);
        // It is stopped by being dropped: nothing that is in flight needs recording.
        Ok(pipeline
            .drain(&mut slices(spans), &CancellationToken::new())
            .await?)
    }
}

impl Work for Extractor {
    type Slice = Span;
    type Chunk = Vec<u8>;

    async fn read(&self, span: &mut Span, allowance: Allowance) -> Result<Read<Span, Vec<u8>>> {
        let (chunk, usage) = self.reader.read(&self.readers, span, allowance).await?;
        let rest = usage.split(span);
        self.progress.rows.fetch_add(usage.rows as u64, Relaxed);
        self.progress
            .blocks_read
            .fetch_add(heap::blocks_in(span).into(), Relaxed);
        Ok(Read { chunk, usage, rest })
    }

    async fn handle(&self, lines: Vec<u8>) -> Result<()> {
        // An exact copy: the batch may wait a long time in its part, and spare capacity would too.
        self.batches
            .send(Bytes::copy_from_slice(&lines))
            .await
            .map_err(|_| Error::Withdrawn)
    }
}
