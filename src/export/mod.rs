//! Extracts tables to JSON Lines. Each is cut into batches that share all workers, through the
//! engine's own spans and pipeline.

mod destination;
mod manifest;
mod tables;
mod upload;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Context;
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub use destination::Destination;
pub use manifest::{Manifest, TableEntry};
pub use tables::table_names;

use crate::error::{Error, Result, interruptible};
use crate::schedule::Buffer;
use crate::schedule::pipeline::{Limits, Pipeline, Read, Stage};
use crate::store::heap::{self, Allowance, SPAN_BLOCKS, Span};
use crate::store::snapshot::{self, TableReader};
use crate::store::{Connector, Pool};
use upload::Upload;

/// Exported rows are small and need no writing back, so bytes alone should end a batch.
const BATCH_ROWS: usize = 100_000;

pub struct Export {
    pub tables: Vec<&'static str>,
    pub incremental: bool,
    pub include_personal_data: bool,
    pub workers: usize,
    pub buffer_bytes: usize,
    pub part_bytes: usize,
}

/// How far the current table has got.
#[derive(Default)]
pub struct TableProgress {
    pub blocks_read: AtomicU64,
    pub rows: AtomicU64,
}

impl Export {
    /// `on_table` hears of each table as it starts, with its size in blocks.
    pub async fn run(
        &self,
        connector: &Connector,
        destination: &Destination,
        stop: &CancellationToken,
        on_table: impl Fn(&str, u64, Arc<TableProgress>),
    ) -> anyhow::Result<Manifest> {
        let begin = async {
            let mut keeper = connector.connect().await?;
            let earlier = match self.incremental {
                true => destination.last_finished(&self.tables).await?,
                false => Vec::new(),
            };
            let run = destination.start_run().await?;
            let manifest = Manifest::new(run, snapshot::take(&mut keeper, &self.tables).await?);
            anyhow::Ok((keeper, earlier, manifest))
        };
        let (mut keeper, earlier, mut manifest) = interruptible(stop, begin).await?;
        let pool = Arc::new(Pool::new(connector.clone(), self.workers));

        for &table in &self.tables {
            let (oid, columns) = snapshot::describe(&mut keeper, table).await?;
            let mut entry = tables::plan(table, oid, columns, self.include_personal_data);
            let since = self
                .incremental
                .then(|| entry.base_on(&earlier, &manifest.snapshot))
                .flatten();
            let spans = heap::spans(heap::blocks(&mut keeper, table).await?);
            let progress = Arc::<TableProgress>::default();
            on_table(
                table,
                spans.len() as u64 * u64::from(SPAN_BLOCKS),
                progress.clone(),
            );

            let (batches, gathered) = mpsc::channel(1);
            let reader = TableReader::new(&manifest.snapshot, table, &entry.columns, since);
            let extract = self.extract(
                Extractor {
                    pool: pool.clone(),
                    reader,
                    batches,
                    progress: progress.clone(),
                },
                spans,
            );
            let mut upload = Upload::new(destination, manifest.run, &entry.file, self.part_bytes);
            let write = async {
                tokio::try_join!(extract, upload.gather(gathered))?;
                upload.finish().await
            };
            let written = interruptible(stop, write).await;
            if written.is_err() {
                upload.abort().await;
            }
            entry.bytes = written.with_context(|| format!("table {table}"))?;
            entry.rows = progress.rows.load(Relaxed);
            manifest.tables.push(entry);
        }
        interruptible(stop, destination.finish_run(&manifest)).await?;
        Ok(manifest)
    }

    async fn extract(&self, extractor: Extractor, spans: Vec<Span>) -> anyhow::Result<()> {
        let share = Buffer::new(self.buffer_bytes, 1, Default::default()).share();
        let limits = Limits {
            chunk_rows: BATCH_ROWS,
            chunks_in_flight: self.workers + 1,
        };
        let mut pipeline = Pipeline::new(extractor, share, limits);
        pipeline.extend(spans);
        // It is stopped by being dropped: nothing that is in flight needs recording.
        Ok(pipeline.drain(&CancellationToken::new()).await?)
    }
}

struct Extractor {
    pool: Arc<Pool>,
    reader: TableReader,
    batches: mpsc::Sender<Bytes>,
    progress: Arc<TableProgress>,
}

impl Stage for Extractor {
    type Slice = Span;
    type Chunk = Vec<u8>;

    async fn read(&self, span: &mut Span, allowance: Allowance) -> Result<Read<Self>> {
        let (chunk, filled) = self
            .reader
            .read(&mut *self.pool.acquire().await?, span, allowance)
            .await?;
        let rest = filled.split(span);
        self.progress.rows.fetch_add(filled.rows as u64, Relaxed);
        self.progress
            .blocks_read
            .fetch_add(heap::blocks_in(span).into(), Relaxed);
        Ok(Read {
            chunk,
            filled,
            rest,
        })
    }

    async fn handle(&self, lines: Vec<u8>) -> Result<()> {
        // An exact copy: the batch may wait a long time in its part, and spare capacity would too.
        self.batches
            .send(Bytes::copy_from_slice(&lines))
            .await
            .map_err(|_| Error::Withdrawn)
    }
}
