//! The `[webhook]` table.

use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

/// The outside service that is told of each card that waits for a person.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub url: Url,
    /// The key with which each request is signed.
    pub secret: SecretString,
}
