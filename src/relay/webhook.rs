//! Tells an outside service that a request waits.

use crate::model::{Card, now};
use crate::protocols::client_for;
use hmac::{Hmac, KeyInit, Mac};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use std::time::Duration;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(10);
const PAUSES: [u64; 3] = [0, 1, 5];

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    url: Url,
    secret: SecretString,
}

impl Webhook {
    pub async fn announce(self, card: Card) {
        let body = serde_json::json!({"type": "pending", "pending": card}).to_string();
        for pause in PAUSES {
            tokio::time::sleep(Duration::from_secs(pause)).await;
            match self.post(&body).await {
                Ok(()) => return,
                Err(error) => tracing::warn!(error = %error.without_url(), "the webhook was not delivered"),
            }
        }
    }

    async fn post(&self, body: &str) -> reqwest::Result<()> {
        let time = now() / 1000;
        let mac = Hmac::<sha2::Sha256>::new_from_slice(self.secret.expose_secret().as_bytes())
            .expect("HMAC takes a key of any length");
        let signature = hex::encode(mac.chain_update(format!("{time}.{body}")).finalize().into_bytes());
        let request = client_for(&self.url)?.post(self.url.clone()).timeout(TIMEOUT).body(body.to_owned());
        let request = request
            .header("content-type", "application/json")
            .header("greenroom-signature", format!("t={time},v1={signature}"));
        request.send().await?.error_for_status().map(drop)
    }
}
