//! One provider, with what all stages share about it: its limit, health and models.

use super::catalog::{ChoiceError, some_of};
use super::slots::{Slot, Slots};
use crate::model::{
    Allow, ApprovalPolicy, Channel, HistoryMessage, Outcome, Price, ProviderRequest, Role, StatusUpdate,
    TurnError, TurnErrorKind, UserId, shorten,
};
use crate::protocols::{Backend, CallOptions, DEFAULT_MODEL, Sink, http};
use crate::store::Store;
use parking_lot::Mutex;
use serde::Serialize;
use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

const LISTING_LIFE: Duration = Duration::from_secs(600);
/// How soon to ask again after a listing failed or lacked a model.
const LISTING_RETRY: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// Listings mix in models that cannot hold a conversation, and must not become the default.
const NOT_FOR_CHAT: [&str; 10] =
    ["embed", "rerank", "whisper", "tts", "audio", "realtime", "transcribe", "dall-e", "image", "moderation"];

pub struct Provider {
    pub id: Arc<str>,
    pub api: &'static str,
    /// It came through the API, not the config file.
    pub added: bool,
    pub allow: Allow,
    pub approvals: Arc<ApprovalPolicy>,
    /// Set for an assistant. It follows the operator's.
    pub prompt: Option<String>,
    /// By model.
    pub prices: HashMap<String, Price>,
    pub backend: Arc<dyn Backend>,
    /// Empty if the provider is to be asked.
    configured: Arc<[Arc<str>]>,
    /// The default among listed models.
    preferred: Option<&'static str>,
    listing: tokio::sync::Mutex<Option<Listing>>,
    slots: Option<Slots>,
    reachable: Mutex<Option<bool>>,
    /// Each call in flight holds a clone.
    calls: Arc<()>,
}

/// A call's room at its provider, until this is dropped.
pub struct ProviderPermit {
    _slot: Option<Slot>,
    _counted: Arc<()>,
}

#[derive(Serialize, ToSchema)]
pub struct ProviderLoad {
    id: Arc<str>,
    reachable: Option<bool>,
    running: usize,
    /// Calls that wait for a place. An assistant shares its provider's line.
    waiting: usize,
    max_concurrency: Option<u32>,
}

struct Listing {
    at: Instant,
    models: Result<Arc<[Arc<str>]>, TurnError>,
}

impl Provider {
    pub fn new(id: &str, api: &'static str, backend: Arc<dyn Backend>) -> Self {
        Self {
            id: id.into(),
            api,
            added: false,
            allow: if backend.agent().is_some() { Allow::Only(Default::default()) } else { Allow::Everyone },
            backend,
            approvals: Arc::default(),
            prices: HashMap::new(),
            prompt: None,
            configured: Arc::default(),
            preferred: None,
            listing: Default::default(),
            slots: None,
            reachable: Mutex::new(None),
            calls: Arc::default(),
        }
    }

    /// The same provider, with the same places and rules, under another name and with a prompt.
    pub fn assistant(&self, id: &str, model: Option<&str>, prompt: String) -> Self {
        Self {
            allow: self.allow.clone(),
            approvals: self.approvals.clone(),
            prices: self.prices.clone(),
            slots: self.slots.clone(),
            preferred: self.preferred,
            prompt: Some(prompt),
            configured: model.map_or_else(|| self.configured.clone(), |model| [model.into()].into()),
            ..Self::new(id, self.api, self.backend.clone())
        }
    }

    pub fn with_models(self, models: &[String], preferred: Option<&'static str>) -> Self {
        Self { configured: models.iter().map(|model| model.as_str().into()).collect(), preferred, ..self }
    }

    pub fn with_max_concurrency(self, most: Option<u32>) -> Self {
        Self { slots: most.map(|count| Slots::new(&self.id, count)), ..self }
    }

    /// How its latest use went; `None` before the first.
    pub fn reachable(&self) -> Option<bool> {
        *self.reachable.lock()
    }

    /// The default model comes first.
    pub async fn models(&self) -> Result<Arc<[Arc<str>]>, TurnError> {
        let models = self.models_within(LISTING_LIFE).await?;
        Ok(if models.is_empty() && self.backend.agent().is_some() {
            [DEFAULT_MODEL.into()].into()
        } else {
            models
        })
    }

    pub async fn choose_model(&self, wanted: Option<&str>) -> Result<Arc<str>, ChoiceError> {
        // An agent has a model of its own, so a conversation can begin without reaching it.
        if self.backend.agent().is_some()
            && self.configured.is_empty()
            && wanted.is_none_or(|name| name == DEFAULT_MODEL)
        {
            return Ok(DEFAULT_MODEL.into());
        }
        let Some(wanted) = wanted else {
            let models =
                self.models().await.map_err(|failure| ChoiceError::Unlisted(self.id.clone(), failure))?;
            return models.first().cloned().ok_or_else(|| ChoiceError::NoModels(self.id.clone()));
        };
        // Without a listing, the provider will judge the name itself. Ollama's tag is optional.
        let allows = |models: &[Arc<str>]| {
            models.is_empty()
                || models.iter().any(|m| **m == *wanted || m.strip_suffix(":latest") == Some(wanted))
        };
        let mut models = self.models_within(LISTING_LIFE).await.unwrap_or_default();
        if !allows(&models) {
            models = self.models_within(LISTING_RETRY).await.unwrap_or(models);
        }
        allows(&models).then(|| wanted.into()).ok_or_else(|| ChoiceError::UnknownModel {
            provider: self.id.clone(),
            wanted: shorten(wanted, 100),
            known: some_of(models.iter()),
        })
    }

    /// Says who answered. An agent is sent no prompt, since it might act on one.
    pub async fn ping(&self) -> Result<Arc<str>, TurnError> {
        let http = self.client()?;
        let pinging = async {
            match self.backend.agent() {
                Some(agent) => agent.health(&http).await.map(|()| "the agent".into()),
                None => self.ping_model(&http).await,
            }
        };
        let late = format!("The provider did not answer in {} s. Try again.", PING_TIMEOUT.as_secs());
        let result = tokio::time::timeout(PING_TIMEOUT, pinging)
            .await
            .unwrap_or(Err(TurnError::new(TurnErrorKind::Network, late)));
        *self.reachable.lock() = Some(result.is_ok());
        result
    }

    /// Asks the default model for a few tokens, since listings lie.
    async fn ping_model(&self, http: &http::Client) -> Result<Arc<str>, TurnError> {
        struct FirstWord(CancellationToken);
        impl Sink for FirstWord {
            fn write(&mut self, _: Channel, _: &str) {
                self.0.cancel();
            }
        }

        let model = self.choose_model(None).await.map_err(|error| match error {
            ChoiceError::Unlisted(_, failure) => failure,
            other => TurnError::new(TurnErrorKind::NotFound, other.to_string()),
        })?;
        let request = ProviderRequest {
            model,
            history: vec![HistoryMessage::new(Role::User, "Say OK.".into())],
            ..ProviderRequest::default()
        };
        let heard = CancellationToken::new();
        // Hanging up at the first word keeps it short even where the provider takes no budget.
        let sink = &mut FirstWord(heard.clone());
        let outcome =
            heard.run_until_cancelled(self.backend.call(http, &request, CallOptions::PING, sink)).await;
        outcome.map_or(Ok(()), |outcome| outcome.end.map(drop)).map(|()| request.model)
    }

    pub fn client(&self) -> Result<http::Client, TurnError> {
        self.backend.client().map_err(|error| {
            let message = format!("Cannot set up HTTPS ({error}). Install this system's root certificates.");
            TurnError::new(TurnErrorKind::Network, message)
        })
    }

    /// The one whose connections this thread drives.
    pub fn client_here(self: &Arc<Self>) -> Result<http::Client, TurnError> {
        thread_local!(static CLIENTS: RefCell<Vec<(Weak<Provider>, http::Client)>> = RefCell::default());
        CLIENTS.with_borrow_mut(|clients| {
            clients.retain(|(known, _)| known.strong_count() > 0);
            match clients.iter().find(|(known, _)| known.as_ptr() == Arc::as_ptr(self)) {
                Some((_, client)) => Ok(client.clone()),
                None => Ok(clients.push_mut((Arc::downgrade(self), self.client()?)).1.clone()),
            }
        })
    }

    /// Waits until the provider has room for one more call.
    pub async fn admit(
        &self,
        store: &Store,
        user: &UserId,
        queued: impl FnOnce(StatusUpdate),
    ) -> ProviderPermit {
        let status_update = |place| {
            StatusUpdate::Queued(format!(
                "Waiting until {} has room for another answer. You are number {place} in line.",
                self.id
            ))
        };
        let slot = match &self.slots {
            Some(slots) => slots.take(store, user, |place| queued(status_update(place))).await,
            None => None,
        };
        ProviderPermit { _slot: slot, _counted: self.calls.clone() }
    }

    pub fn load(&self) -> ProviderLoad {
        ProviderLoad {
            id: self.id.clone(),
            reachable: self.reachable(),
            running: Arc::strong_count(&self.calls) - 1,
            waiting: self.slots.as_ref().map_or(0, Slots::waiting),
            max_concurrency: self.slots.as_ref().map(Slots::count),
        }
    }

    pub fn observe(&self, outcome: &Outcome) {
        use TurnErrorKind::*;
        let down = outcome
            .end
            .as_ref()
            .is_err_and(|f| matches!(f.kind, Auth | Quota | Upstream | Network | Protocol));
        *self.reachable.lock() = Some(!down);
    }

    async fn models_within(&self, age: Duration) -> Result<Arc<[Arc<str>]>, TurnError> {
        if !self.configured.is_empty() {
            return Ok(self.configured.clone());
        }
        // Held while asking, so that a crowd of new conversations asks once.
        let mut listing = self.listing.lock().await;
        let is_fresh = |l: &&Listing| l.at.elapsed() < if l.models.is_ok() { age } else { LISTING_RETRY };
        if let Some(listing) = listing.as_ref().filter(is_fresh) {
            return listing.models.clone();
        }
        let listed = self.backend.models(&self.client()?).await;
        if !matches!(listed, Ok(None)) {
            *self.reachable.lock() = Some(listed.is_ok());
        }
        let models = listed.map(|listed| {
            let mut models = listed.unwrap_or_default();
            let is_other = |model: &str| NOT_FOR_CHAT.iter().any(|word| model.to_lowercase().contains(word));
            models.sort_by_cached_key(|model| (Some(model.as_str()) != self.preferred, is_other(model)));
            models.into_iter().map(Arc::from).collect()
        });
        listing.insert(Listing { at: Instant::now(), models }).models.clone()
    }
}
