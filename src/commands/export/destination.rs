//! Where runs are kept: numbered folders, each finished by its manifest.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use url::Url;

use super::credentials;
use super::manifest::{FORMAT_VERSION, Manifest};
use crate::settings::ExportSettings;

const MANIFEST: &str = "manifest.json";
/// Taken by the first exporter to create it, so two never share a folder.
const CLAIM: &str = "_started";
/// A request is tried again for this long from its first start, so one that timed out has another
/// go. The client repeats it with the same signature or token, which limits this to five minutes.
const RETRY_FOR: Duration = ExportSettings::LONGEST_TIMEOUT.saturating_add(Duration::from_secs(45));

pub struct Destination {
    pub(super) store: Arc<dyn ObjectStore>,
    root: Path,
}

impl Destination {
    /// A folder, `s3://bucket/prefix` or `gs://bucket/prefix`. Credentials come from the environment.
    pub fn open(address: &str, timeout: Duration) -> anyhow::Result<Self> {
        if !address.contains("://") {
            std::fs::create_dir_all(address).with_context(|| format!("cannot create {address}"))?;
            let store = LocalFileSystem::new_with_prefix(address)?.with_fsync(true);
            return Ok(Self {
                store: Arc::new(store),
                root: Path::default(),
            });
        }
        let url = Url::parse(address).context("--to is not a URL")?;
        let timeout = humantime::format_duration(timeout).to_string();
        let retry = RetryConfig {
            retry_timeout: RETRY_FOR,
            ..RetryConfig::default()
        };
        let store: Arc<dyn ObjectStore> = match url.scheme() {
            "s3" => {
                let builder = AmazonS3Builder::from_env().with_url(address);
                credentials::vet_s3(&builder)?;
                let key = AmazonS3ConfigKey::Client(ClientConfigKey::Timeout);
                Arc::new(
                    builder
                        .with_config(key, timeout)
                        .with_retry(retry)
                        .build()?,
                )
            }
            "gs" => {
                let builder = GoogleCloudStorageBuilder::from_env().with_url(address);
                credentials::vet_cloud_storage(&builder)?;
                let key = GoogleConfigKey::Client(ClientConfigKey::Timeout);
                Arc::new(
                    builder
                        .with_config(key, timeout)
                        .with_retry(retry)
                        .build()?,
                )
            }
            other => bail!("--to must be a folder, s3://… or gs://…, not {other}://…"),
        };
        Ok(Self {
            store,
            root: Path::from_url_path(url.path())?,
        })
    }

    pub fn folder_name(run: u32) -> String {
        format!("{run:06}")
    }

    pub(super) fn path(&self, run: u32, file: &str) -> Path {
        self.root.clone().join(Self::folder_name(run)).join(file)
    }

    /// Finished or not, newest first.
    async fn runs(&self) -> anyhow::Result<Vec<u32>> {
        let folders = self
            .store
            .list_with_delimiter(Some(&self.root))
            .await?
            .common_prefixes;
        let mut runs: Vec<u32> = folders
            .iter()
            .filter_map(|folder| folder.filename()?.parse().ok())
            .collect();
        runs.sort_unstable_by(|a, b| b.cmp(a));
        Ok(runs)
    }

    pub(super) async fn start_run(&self) -> anyhow::Result<u32> {
        let mut run = self.runs().await?.first().copied().unwrap_or(0);
        loop {
            run = run
                .checked_add(1)
                .context("the destination has no run numbers left")?;
            match self
                .store
                .put_opts(&self.path(run, CLAIM), "".into(), PutMode::Create.into())
                .await
            {
                Err(object_store::Error::AlreadyExists { .. }) => {}
                claimed => return Ok(claimed.map(|_| run)?),
            }
        }
    }

    pub(super) async fn finish_run(&self, manifest: &Manifest) -> anyhow::Result<()> {
        self.store
            .put(
                &self.path(manifest.run, MANIFEST),
                serde_json::to_vec_pretty(manifest)?.into(),
            )
            .await?;
        Ok(())
    }

    /// Finished runs, newest first, back to where each of the tables has been seen.
    pub(super) async fn last_finished(&self, tables: &[&str]) -> anyhow::Result<Vec<Manifest>> {
        let mut finished: Vec<Manifest> = Vec::new();
        for run in self.runs().await? {
            if tables.iter().all(|table| {
                finished
                    .iter()
                    .any(|manifest| manifest.table(table).is_some())
            }) {
                break;
            }
            let path = self.path(run, MANIFEST);
            let json = match self.store.get(&path).await {
                Err(object_store::Error::NotFound { .. }) => continue,
                found => found?.bytes().await?,
            };
            let manifest: Manifest = serde_json::from_slice(&json).with_context(|| {
                format!("{path} cannot be read; export once without --incremental")
            })?;
            ensure!(
                manifest.format_version <= FORMAT_VERSION,
                "{path} was written by a newer version"
            );
            finished.push(manifest);
        }
        Ok(finished)
    }
}
