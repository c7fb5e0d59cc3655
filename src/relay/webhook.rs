//! Tells an outside service that a card waits, with a signed HTTP request.

use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use secrecy::ExposeSecret;
use sha2::Sha256;

use crate::config::Webhook;
use crate::model::{Card, now};
use crate::protocols::client_for;

const TIMEOUT: Duration = Duration::from_secs(10);
/// The pause before each attempt.
const PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(5)];

/// Posts `card` to the webhook. If every attempt fails, people still find the card in greenroom itself.
pub async fn announce(webhook: Webhook, card: Card) {
    let body = serde_json::json!({"type": "pending", "pending": card}).to_string();
    for pause in PAUSES {
        tokio::time::sleep(pause).await;
        match post(&webhook, &body).await {
            Ok(()) => return,
            // The URL is left out of the log because it may hold a secret.
            Err(error) => tracing::warn!(error = %error.without_url(), "the webhook was not delivered"),
        }
    }
}

async fn post(webhook: &Webhook, body: &str) -> reqwest::Result<()> {
    // The time is signed too, so that a receiver can refuse a request that is replayed later.
    let seconds = now() / 1000;
    let mut mac = Hmac::<Sha256>::new_from_slice(webhook.secret.expose_secret().as_bytes())
        .expect("HMAC takes a key of any length");
    mac.update(format!("{seconds}.{body}").as_bytes());
    let signature = hex::encode(mac.finalize().into_bytes());
    // `client_for` makes a reqwest client. In the signature header, `t` is the time and `v1` is the HMAC.
    let request = client_for(&webhook.url)?
        .post(webhook.url.clone())
        .timeout(TIMEOUT)
        .header("content-type", "application/json")
        .header("greenroom-signature", format!("t={seconds},v1={signature}"))
        .body(body.to_owned());
    request.send().await?.error_for_status()?;
    Ok(())
}
