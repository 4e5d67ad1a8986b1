//! Refuses credentials that the storage client cannot use, and might pass over for the machine's own.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, bail};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use serde_json::Value;

/// They choose among AWS's shared files, which the client never reads.
const AWS_FILE_VARIABLES: [&str; 4] = [
    "AWS_PROFILE",
    "AWS_DEFAULT_PROFILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_CONFIG_FILE",
];
const GCLOUD_FILE: &str = ".config/gcloud/application_default_credentials.json";

pub fn vet_s3(builder: &AmazonS3Builder) -> anyhow::Result<()> {
    // Keys outrank a profile in AWS's own tools too.
    let keys = builder.get_config_value(&AmazonS3ConfigKey::AccessKeyId);
    let is_set = |name: &&str| env::var_os(name).is_some_and(|value| !value.is_empty());
    match AWS_FILE_VARIABLES.into_iter().find(is_set) {
        Some(name) if keys.is_none() => bail!(
            "{name} is not supported: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
             or unset it to use the pod's or the instance's role"
        ),
        _ => Ok(()),
    }
}

pub fn vet_cloud_storage(builder: &GoogleCloudStorageBuilder) -> anyhow::Result<()> {
    let Some(file) = default_credentials_file(builder) else {
        return Ok(());
    };
    let name = file.display();
    let json = std::fs::read(&file).with_context(|| format!("cannot read {name}"))?;
    // The parser's own words can quote the file.
    let json: Value = serde_json::from_slice(&json).unwrap_or_default();
    match json["type"].as_str() {
        Some("service_account" | "authorized_user") => Ok(()),
        Some(kind) => bail!(
            "{name} holds {kind} credentials, which are not supported for Cloud Storage: use a \
             service_account or authorized_user file, or the pod's or the instance's identity"
        ),
        None => bail!("{name} is not a Google credentials file"),
    }
}

/// The file of Application Default Credentials, if the client is going to read one.
fn default_credentials_file(builder: &GoogleCloudStorageBuilder) -> Option<PathBuf> {
    use GoogleConfigKey::{ApplicationCredentials, BearerToken, ServiceAccount, ServiceAccountKey};
    let stronger = [BearerToken, ServiceAccount, ServiceAccountKey];
    if (stronger.iter()).any(|key| builder.get_config_value(key).is_some()) {
        return None;
    }
    match builder.get_config_value(&ApplicationCredentials) {
        Some(named) => Some(named.into()),
        None => Some(env::home_dir()?.join(GCLOUD_FILE)).filter(|file| file.exists()),
    }
}
