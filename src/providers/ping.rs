//! A *ping*: a small call that checks that a provider answers.
//!
//! An LLM is asked for a few tokens, since a provider can list a model that it does not serve. An agent is sent no
//! prompt, since it might act on one.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::admission::{CallSize, Providers};
use super::call::{CallEnding, CallSource, ProviderCall};
use super::error::ChoiceError;
use super::provider::Provider;
use crate::accounts::AdmissionError;
use crate::model::{Channel, HistoryMessage, ProviderRequest, Role, TurnError, TurnErrorKind, Usage, UserId};
use crate::protocols::{CallOptions, Sink, http};

/// The limit on the wait for a slot under the provider's `max_concurrency`, and again on the wait for the answer.
const TIMEOUT: Duration = Duration::from_secs(15);
/// The bytes that a ping of an LLM is charged for, as input and again as output. This estimate is needed because the
/// ping hangs up before the provider reports any usage.
const PING_BYTES: usize = 64;

/// Why a ping did not get an answer.
#[derive(Debug, thiserror::Error)]
pub enum PingError {
    #[error(transparent)]
    NotAdmitted(#[from] AdmissionError),
    #[error("this provider is at its `max_concurrency`, so the ping was not sent. Try again later")]
    Busy,
    #[error(transparent)]
    Failed(#[from] TurnError),
}

impl Providers {
    /// Pings `provider` for `user`. The ping is a call like any other, and counts as one of their turns.
    pub async fn ping(self: &Arc<Self>, user: &UserId, provider: &Arc<Provider>) -> Result<(), PingError> {
        self.check_use(user, &provider.id)?;
        // A failure to find a model is kept until there is a call, so that it is recorded as a failed ping.
        let model = provider.model_to_ping().await;
        // `CallOptions::PING` are the options of every ping, and `ceiling` is their limit on output tokens.
        let max_output_tokens = CallOptions::PING.ceiling.map(u64::from);
        let size = || CallSize { input_bytes: PING_BYTES, output_tokens: max_output_tokens };
        let mut reservation =
            self.reserve(user, &provider.id, model.as_deref().unwrap_or_default(), size).await?;
        let mut call = self.call(provider.clone(), &mut reservation, CallSource::Ping);
        let pinged = match model {
            Ok(_) => call.ping().await,
            Err(error) => Err(error.into()),
        };
        let ending = match &pinged {
            Ok(()) => CallEnding::Done,
            Err(PingError::Failed(error)) => CallEnding::Failed(error),
            Err(PingError::Busy | PingError::NotAdmitted(_)) => CallEnding::Cancelled,
        };
        call.end(Usage::default(), ending);
        pinged
    }
}

impl ProviderCall {
    async fn ping(&mut self) -> Result<(), PingError> {
        // An agent's ping starts no run, so it needs no slot and uses no tokens.
        let mut bytes = 0;
        if !self.provider.is_agent() {
            timeout(TIMEOUT, self.wait_for_slot(|_| {})).await.map_err(|_| PingError::Busy)?;
            bytes = PING_BYTES;
        }
        self.meter.record_sent(bytes);
        self.provider.send_ping(&self.model).await?;
        self.meter.record_received(bytes);
        Ok(())
    }
}

impl Provider {
    /// Pings the provider from the command line, where no server runs and there is nobody to charge. Returns the
    /// model that was asked.
    pub async fn ping_without_server(&self) -> Result<Arc<str>, TurnError> {
        let model = self.model_to_ping().await?;
        self.send_ping(&model).await?;
        Ok(model)
    }

    async fn model_to_ping(&self) -> Result<Arc<str>, TurnError> {
        self.choose_model(None).await.map_err(|error| match error {
            // The provider's list of models could not be fetched.
            ChoiceError::Unlisted(_, error) => error,
            other => TurnError::new(TurnErrorKind::NotFound, other.to_string()),
        })
    }

    async fn send_ping(&self, model: &Arc<str>) -> Result<(), TurnError> {
        let http = self.client()?;
        let pinging = async {
            match self.backend.agent() {
                Some(agent) => agent.health(&http).await,
                None => self.ask_for_first_word(&http, model).await,
            }
        };
        timeout(TIMEOUT, pinging).await.unwrap_or_else(|_| {
            let message = format!("The provider did not answer in {} s. Try again.", TIMEOUT.as_secs());
            Err(TurnError::new(TurnErrorKind::Network, message))
        })
    }

    /// Hangs up at the first output, which keeps the ping short even if the provider ignores the limit on tokens.
    async fn ask_for_first_word(&self, http: &http::Client, model: &Arc<str>) -> Result<(), TurnError> {
        let request = ProviderRequest {
            model: model.clone(),
            history: vec![HistoryMessage::new(Role::User, "Say OK.".into())],
            ..ProviderRequest::default()
        };
        let has_output = CancellationToken::new();
        let mut sink = CancelOnOutput(has_output.clone());
        let calling = self.backend.call(http, &request, CallOptions::PING, &mut sink);
        if let Some(outcome) = has_output.run_until_cancelled(calling).await {
            outcome.end?;
        }
        Ok(())
    }
}

/// A sink that cancels its token at the first output.
struct CancelOnOutput(CancellationToken);

impl Sink for CancelOnOutput {
    fn write(&mut self, _: Channel, _: &str) {
        self.0.cancel();
    }
}
