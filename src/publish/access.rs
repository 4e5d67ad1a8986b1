//! Where Pub/Sub is, and who we are to it.

use google_cloud_auth::credentials::{
    self, Credentials, anonymous, external_account, external_account_authorized_user, impersonated,
    service_account, user_account,
};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::settings::PubSubSettings;

/// The address and its credentials. A file is read each time, so a rotated key needs no restart.
pub(super) fn access(settings: &PubSubSettings) -> Result<(String, Credentials)> {
    let (credentials, source) = if settings.emulator_host.is_some() {
        return Ok((settings.address(), anonymous::Builder::new().build()));
    } else if let Some(file) = &settings.credentials_file {
        let json = std::fs::read(file).map_err(|error| {
            Error::PubSub(format!("pubsub.credentials_file cannot be read: {error}"))
        })?;
        (from_json(&json), "pubsub.credentials_file")
    } else if let Some(json) = &settings.credentials_json {
        (from_json(&json.0), "pubsub.credentials_base64")
    } else {
        let default = credentials::Builder::default().build();
        (default.ok(), "GOOGLE_APPLICATION_CREDENTIALS")
    };
    // The cause is left out, as it can quote the credentials.
    let unreadable = || Error::PubSub(format!("cannot read the credentials: check {source}"));
    Ok((settings.address(), credentials.ok_or_else(unreadable)?))
}

/// The library makes this choice only for Application Default Credentials.
fn from_json(json: &[u8]) -> Option<Credentials> {
    let json: Value = serde_json::from_slice(json).ok()?;
    let credentials = match json.get("type")?.as_str()? {
        "service_account" => service_account::Builder::new(json).build(),
        "authorized_user" => user_account::Builder::new(json).build(),
        "impersonated_service_account" => impersonated::Builder::new(json).build(),
        "external_account" => external_account::Builder::new(json).build(),
        "external_account_authorized_user" => {
            external_account_authorized_user::Builder::new(json).build()
        }
        _ => return None,
    };
    credentials.ok()
}
