//! Where Pub/Sub is, and who we are to it.

use google_cloud_auth::credentials::{self, Credentials};

use crate::error::{Error, Result};
use crate::settings::PubSubSettings;

/// The endpoint, and Application Default Credentials unless that is an emulator.
pub(super) fn access(settings: &PubSubSettings) -> Result<(String, Credentials)> {
    if let Some(host) = &settings.emulator_host {
        return Ok((
            format!("http://{host}"),
            credentials::anonymous::Builder::new().build(),
        ));
    }
    match credentials::Builder::default().build() {
        Ok(credentials) => Ok((settings.endpoint.clone(), credentials)),
        // The cause can quote the credentials file.
        Err(_) => Err(Error::PubSub(
            "cannot read the credentials: check GOOGLE_APPLICATION_CREDENTIALS".into(),
        )),
    }
}
