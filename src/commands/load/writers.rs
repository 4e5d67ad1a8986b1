//! Copies a job's rows on one or several connections, each in a transaction of its own.
//!
//! With one, the job and its rows are a single commit. Several need the job's row to be there first.
//! It stays `STAGING_IN_PROGRESS` until the last commit, so a load that is killed is never processed.

use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::{Stream, StreamExt, TryStreamExt};
use tokio::sync::Mutex;
use uuid::Uuid;

use crate::db::{Connection, Connector};
use crate::error::Result;
use crate::store::staging::{self, NewJob, Staged};

const BYTES_PER_COPY: usize = 4 << 20;

pub struct Writers {
    main: Connection,
    others: Vec<Connection>,
    job: Uuid,
}

impl Writers {
    pub async fn begin(
        mut main: Connection,
        connector: &Connector,
        connections: usize,
        job: &NewJob<'_>,
    ) -> Result<Self> {
        let mut others = try_join_all((1..connections).map(|_| async {
            let mut db = connector.connect().await?;
            db.without_deadlines().await.map(|()| db)
        }))
        .await?;
        if others.is_empty() {
            main.script("begin").await?;
        }
        staging::create(&mut main, job).await?;
        if !others.is_empty() {
            try_join_all(
                others
                    .iter_mut()
                    .chain([&mut main])
                    .map(staging::begin_beside_others),
            )
            .await?;
        }
        let job = job.id;
        Ok(Self { main, others, job })
    }

    pub async fn copy(
        &mut self,
        tuples: impl Stream<Item = anyhow::Result<Vec<u8>>> + Unpin,
    ) -> anyhow::Result<()> {
        let tuples = Mutex::new(tuples.fuse());
        let next_batch = async || {
            let (mut tuples, mut batch, mut bytes) = (tuples.lock().await, Vec::new(), 0);
            while bytes < BYTES_PER_COPY
                && let Some(part) = tuples.try_next().await?
            {
                bytes += part.len();
                batch.push(Bytes::from(part));
            }
            anyhow::Ok((bytes > 0).then_some(batch))
        };
        let connections = self.others.iter_mut().chain([&mut self.main]);
        try_join_all(connections.map(async |db| {
            while let Some(batch) = next_batch().await? {
                staging::copy(db, batch).await?;
            }
            anyhow::Ok(())
        }))
        .await
        .map(drop)
    }

    pub fn main(&mut self) -> &mut Connection {
        &mut self.main
    }

    pub async fn commit(mut self, staged: &Staged) -> Result<()> {
        // First, so that a job which was cancelled meanwhile gets no rows.
        staging::finish(&mut self.main, self.job, staged).await?;
        try_join_all(self.others.iter_mut().map(|db| db.script("commit"))).await?;
        self.main.script("commit").await
    }
}
