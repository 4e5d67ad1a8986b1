//! Extracts tables to JSON Lines. Each is cut into batches that share all workers, through the
//! engine's own spans and pipeline.

mod credentials;
mod destination;
mod extract;
mod manifest;
mod table_reader;
mod tables;
mod upload;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Context;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

pub use destination::Destination;
pub use manifest::{Manifest, TableEntry};
pub use tables::{PersonalData, table_names};

use crate::db::heap::{self, SPAN_BLOCKS};
use crate::db::{Connector, snapshot};
use crate::error::interruptible;
use extract::Extractor;
use table_reader::TableReader;
use upload::Upload;

pub struct Export {
    pub tables: Vec<&'static str>,
    pub incremental: bool,
    pub personal_data: PersonalData,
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
            // A run's number is not spent on a database that cannot be reached.
            connector.connect().await?;
            let earlier = match self.incremental {
                true => destination.last_finished(&self.tables).await?,
                false => Vec::new(),
            };
            let run = destination.start_run().await?;
            let (snapshot, keeper, readers) =
                snapshot::take(connector, &self.tables, self.workers).await?;
            anyhow::Ok((
                keeper,
                Arc::new(readers),
                earlier,
                Manifest::new(run, snapshot),
            ))
        };
        let (mut keeper, readers, earlier, mut manifest) = interruptible(stop, begin).await?;

        for &table in &self.tables {
            let (oid, columns) = snapshot::describe(&mut keeper, table).await?;
            let mut entry = tables::plan(table, oid, columns, self.personal_data);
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
            let reader = TableReader::new(table, &entry.columns, since);
            let extractor = Extractor {
                readers: readers.clone(),
                reader,
                batches,
                progress: progress.clone(),
            };
            let extract = extractor.run(spans, self.workers, self.buffer_bytes);
            let upload = Upload {
                store: &*destination.store,
                path: destination.path(manifest.run, &entry.file),
                part_bytes: self.part_bytes,
                stop,
            };
            let written = upload.write(extract, gathered).await;
            entry.bytes = written.with_context(|| format!("table {table}"))?;
            entry.rows = progress.rows.load(Relaxed);
            manifest.tables.push(entry);
        }
        interruptible(stop, destination.finish_run(&manifest)).await?;
        Ok(manifest)
    }
}
