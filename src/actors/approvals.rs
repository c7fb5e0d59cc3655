//! Who may answer a request, and telling them that one waits.

use std::sync::Arc;
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use super::Services;
use crate::model::{Access, ApprovalPolicy, Card, Pending, Subject, UserId, now};
use crate::protocols::client_for;

const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(10);
const WEBHOOK_PAUSES: [u64; 3] = [0, 1, 5];

/// Each includes the ones before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Say {
    None,
    /// They see the conversation.
    Watch,
    Deny,
    Allow,
}

impl Services {
    pub fn policy(&self, pending: &Pending) -> Arc<ApprovalPolicy> {
        self.catalog.get(&pending.provider).map(|provider| provider.approvals.clone()).unwrap_or_default()
    }

    /// For someone who has `access` to its conversation.
    pub fn say(&self, pending: &Pending, user: &UserId, access: Option<Access>) -> Say {
        let (policy, Some(person)) = (self.policy(pending), self.roster.person(user)) else {
            return Say::None;
        };
        let is_approval = matches!(pending.ask.subject, Subject::Approval { .. });
        let by_access = match access {
            None => Say::None,
            Some(Access::Viewer | Access::Writer) => Say::Watch,
            Some(_) if is_approval && !policy.approvers.0.is_empty() => Say::Deny,
            Some(_) => Say::Allow,
        };
        match if is_approval && policy.approvers.holds(&person) { Say::Allow } else { by_access } {
            Say::Allow if is_approval && !policy.self_approval && pending.author == *user => Say::Deny,
            say => say,
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    url: Url,
    secret: SecretString,
}

impl Webhook {
    pub(super) async fn announce(self, card: Card) {
        let body = serde_json::json!({"type": "pending", "pending": card}).to_string();
        for pause in WEBHOOK_PAUSES {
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
        let request =
            client_for(&self.url)?.post(self.url.clone()).timeout(WEBHOOK_TIMEOUT).body(body.to_owned());
        let request = request
            .header("content-type", "application/json")
            .header("greenroom-signature", format!("t={time},v1={signature}"));
        request.send().await?.error_for_status().map(drop)
    }
}
