//! One provider, with the state that all workers share: its models, its health and its limit on concurrent calls.
//!
//! A *slot* is one of the calls that the provider's `max_concurrency` lets run at once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

use serde::Serialize;
use utoipa::ToSchema;

use super::error::ChoiceError;
use super::health::Health;
use super::listing::{Listing, ModelCache, Purpose, new_client};
use super::slots::{Slot, Slots};
use crate::model::{Allow, ApprovalPolicy, Price, StatusUpdate, TurnError, UserId};
use crate::protocols::{Backend, DEFAULT_MODEL, http};
use crate::store::Store;

/// An LLM or agent that people can choose by name. An assistant is a provider too, with a prompt.
pub struct Provider {
    pub id: Arc<str>,
    /// The name of its protocol.
    pub api: &'static str,
    /// Whether an admin added it through the API. Otherwise it comes from the config file.
    pub added: bool,
    /// Who may use the provider.
    pub allow: Allow,
    /// The operator's rules for deciding an agent's approvals.
    pub approvals: Arc<ApprovalPolicy>,
    /// An assistant's prompt, which is sent after the operator's system prompt. `None` for any other provider.
    pub prompt: Option<String>,
    /// The price of each model that has one.
    pub prices: HashMap<String, Price>,
    pub backend: Arc<dyn Backend>,
    pub(super) health: Arc<Health>,
    /// The models in the settings. If there are none, the provider is asked for its list.
    configured_models: Arc<[Arc<str>]>,
    /// The models that the provider itself lists.
    listed_models: Arc<ModelCache>,
    /// `None` if the provider takes any number of calls at once.
    slots: Option<Slots>,
    /// Each running call holds a clone, so the reference count tells how many there are.
    running_calls: Arc<()>,
}

/// Holds one call's slot at its provider, and counts the call as running, until it is dropped.
pub struct ProviderPermit {
    _slot: Option<Slot>,
    _counted: Arc<()>,
}

/// What one provider is doing now, on this node.
#[derive(Serialize, ToSchema)]
pub struct ProviderLoad {
    id: Arc<str>,
    /// Whether its latest use worked. Null before the first.
    reachable: Option<bool>,
    /// Calls that are running.
    running: usize,
    /// Calls that wait because of `max_concurrency`. An assistant shares its provider's queue.
    waiting: usize,
    max_concurrency: Option<u32>,
}

/// A worker's HTTP client for one provider.
struct CachedClient {
    provider: Weak<Provider>,
    client: http::Client,
}

thread_local! {
    static CLIENTS: RefCell<Vec<CachedClient>> = RefCell::default();
}

impl Provider {
    /// Makes a provider with the default settings: an LLM is open to everyone, and an agent only to admins.
    pub fn new(id: &str, api: &'static str, backend: Arc<dyn Backend>) -> Self {
        let id = Arc::<str>::from(id);
        let health = Arc::<Health>::default();
        Self {
            listed_models: ModelCache::new(id.clone(), backend.clone(), health.clone(), None),
            id,
            api,
            added: false,
            // Admins may use any provider, so an empty `Only` list means admins alone.
            allow: if backend.agent().is_some() { Allow::Only(Default::default()) } else { Allow::Everyone },
            approvals: Arc::default(),
            prompt: None,
            prices: HashMap::new(),
            backend,
            health,
            configured_models: Arc::default(),
            slots: None,
            running_calls: Arc::default(),
        }
    }

    /// Makes an assistant: this provider under another name and with a prompt. The two share slots and health.
    pub fn assistant(&self, id: &str, model: Option<&str>, prompt: String) -> Self {
        Self {
            id: id.into(),
            api: self.api,
            added: false,
            allow: self.allow.clone(),
            approvals: self.approvals.clone(),
            prompt: Some(prompt),
            prices: self.prices.clone(),
            backend: self.backend.clone(),
            health: self.health.clone(),
            configured_models: match model {
                Some(model) => [model.into()].into(),
                None => self.configured_models.clone(),
            },
            listed_models: self.listed_models.clone(),
            slots: self.slots.clone(),
            running_calls: Arc::default(),
        }
    }

    /// Sets the models. If there are none, the provider is asked, and `preferred` is the default if it is listed.
    pub fn with_models(self, models: &[String], preferred: Option<&'static str>) -> Self {
        Self {
            configured_models: models.iter().map(|model| model.as_str().into()).collect(),
            listed_models: ModelCache::new(
                self.id.clone(),
                self.backend.clone(),
                self.health.clone(),
                preferred,
            ),
            ..self
        }
    }

    pub fn with_max_concurrency(self, max_concurrency: Option<u32>) -> Self {
        Self { slots: max_concurrency.map(|count| Slots::new(&self.id, count)), ..self }
    }

    pub fn is_agent(&self) -> bool {
        self.backend.agent().is_some()
    }

    pub fn is_assistant(&self) -> bool {
        self.prompt.is_some()
    }

    /// Whether the provider's latest use worked, or `None` before the first.
    pub fn reachable(&self) -> Option<bool> {
        self.health.reachable()
    }

    /// The most tokens that `model` is asked to write in one call, unless the caller sets a limit.
    pub fn output_limit(&self, model: &str) -> u64 {
        self.backend.output_limit(model).into()
    }

    /// The models to show to people. This never waits long for the provider.
    pub async fn models(&self) -> Listing {
        let mut listing = self.listing(Purpose::Show).await;
        if self.is_agent() && listing.models.is_empty() && listing.error.is_none() {
            listing.models = [DEFAULT_MODEL.into()].into();
        }
        listing
    }

    /// Checks the model that a caller named, or finds the default model if none was named.
    pub async fn choose_model(&self, wanted: Option<&str>) -> Result<Arc<str>, ChoiceError> {
        match wanted {
            Some(wanted) => self.check_model(wanted).await,
            None => self.default_model(Purpose::FindDefault).await,
        }
    }

    pub(super) async fn default_model(&self, purpose: Purpose<'_>) -> Result<Arc<str>, ChoiceError> {
        if self.has_own_default_model() {
            return Ok(DEFAULT_MODEL.into());
        }
        let listing = self.listing(purpose).await;
        match (listing.models.first(), listing.error) {
            (Some(first), _) => Ok(first.clone()),
            (None, Some(error)) => Err(ChoiceError::Unlisted(self.id.clone(), error)),
            (None, None) => Err(ChoiceError::NoModels(self.id.clone())),
        }
    }

    async fn check_model(&self, wanted: &str) -> Result<Arc<str>, ChoiceError> {
        if wanted == DEFAULT_MODEL && self.has_own_default_model() {
            return Ok(wanted.into());
        }
        let listing = self.listing(Purpose::CheckName(wanted)).await;
        // Without a current list, the provider is left to judge the name.
        let cannot_check = listing.models.is_empty() || listing.error.is_some();
        if cannot_check || listing.has(wanted) {
            Ok(wanted.into())
        } else {
            Err(ChoiceError::unknown_model(self.id.clone(), wanted, &listing.models))
        }
    }

    /// Whether the default model is [`DEFAULT_MODEL`], which stands for whatever model an agent is set up with.
    /// A conversation can then begin without asking the agent for its models.
    fn has_own_default_model(&self) -> bool {
        self.is_agent() && self.configured_models.is_empty()
    }

    async fn listing(&self, purpose: Purpose<'_>) -> Listing {
        if self.configured_models.is_empty() {
            self.listed_models.get(purpose).await
        } else {
            Listing { models: self.configured_models.clone(), error: None }
        }
    }

    /// Makes a new HTTP client, which shares no connection with any other.
    pub fn client(&self) -> Result<http::Client, TurnError> {
        new_client(&*self.backend)
    }

    /// Returns this thread's HTTP client for the provider. A connection is driven by the thread that opened it, so
    /// each worker keeps its own.
    pub fn client_here(self: &Arc<Self>) -> Result<http::Client, TurnError> {
        CLIENTS.with_borrow_mut(|clients| {
            // Close the connections of providers that have been replaced or removed.
            clients.retain(|cached| cached.provider.strong_count() > 0);
            if let Some(cached) = clients.iter().find(|cached| cached.provider.as_ptr() == Arc::as_ptr(self))
            {
                return Ok(cached.client.clone());
            }
            let client = self.client()?;
            clients.push(CachedClient { provider: Arc::downgrade(self), client: client.clone() });
            Ok(client)
        })
    }

    /// Waits until the provider can take one more call. If there is a wait, `on_queued` gets a line for the user.
    pub(super) async fn wait_for_slot(
        &self,
        store: &Store,
        user: &UserId,
        on_queued: impl FnOnce(StatusUpdate),
    ) -> ProviderPermit {
        let report_position = |position| {
            on_queued(StatusUpdate::Queued(format!(
                "Waiting until {} has room for another answer. You are number {position} in line.",
                self.id
            )));
        };
        let slot = match &self.slots {
            // Boxed, so that a long call does not hold the memory that waiting needed.
            Some(slots) => Box::pin(slots.take(store, user, report_position)).await,
            None => None,
        };
        ProviderPermit { _slot: slot, _counted: self.running_calls.clone() }
    }

    /// Reports how busy the provider is on this node.
    pub fn load(&self) -> ProviderLoad {
        ProviderLoad {
            id: self.id.clone(),
            reachable: self.reachable(),
            // One reference is the provider's own.
            running: Arc::strong_count(&self.running_calls) - 1,
            waiting: self.slots.as_ref().map_or(0, Slots::waiting),
            max_concurrency: self.slots.as_ref().map(Slots::count),
        }
    }
}
