//! A provider's list of models, kept in memory and refreshed in the background.
//!
//! A provider's `/models` can hang or fail while its calls work. So the last list that was fetched is served however
//! old it is, one fetch runs at a time, and each caller says how long it can wait for that fetch.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::health::Health;
use crate::model::{TurnError, TurnErrorKind};
use crate::protocols::{Backend, http};

/// A list that is older than this is fetched again when it is next used.
const MAX_AGE: Duration = Duration::from_secs(600);
/// How soon to fetch again after a fetch failed, or when the list lacks a model that someone named.
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Ends a fetch that its protocol does not end sooner.
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a call that names its model waits for the list, which only serves to catch a wrong name.
const WAIT_TO_CHECK_NAME: Duration = Duration::from_secs(1);
/// How long [`Purpose::Show`] waits for a provider's first list.
const WAIT_TO_SHOW: Duration = Duration::from_secs(2);
/// How long [`Purpose::Show`] waits after a failed fetch. That is enough for a local provider which has since started.
const WAIT_TO_SHOW_AFTER_ERROR: Duration = Duration::from_millis(100);
/// Words in the names of models that cannot hold a conversation. Such a model must not become the default.
const NOT_FOR_CHAT: [&str; 10] =
    ["embed", "rerank", "whisper", "tts", "audio", "realtime", "transcribe", "dall-e", "image", "moderation"];

/// Why a caller wants the list. This decides how long it waits when the list it needs is not in memory.
///
/// Waits count from the start of the fetch, so one slow fetch delays callers only during its first moments.
#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    /// To show the models to a person. The caller can do without them.
    Show,
    /// To check this model's name before a call. The caller can leave that to the provider.
    CheckName(&'a str),
    /// To find the default model. The caller cannot go on without it, so it waits for the fetch to end.
    FindDefault,
}

/// What is known about a provider's models.
#[derive(Clone, Default)]
pub struct Listing {
    /// The list from the last fetch that succeeded, with the default model first. Empty if none has, or if the
    /// provider lists no models.
    pub models: Arc<[Arc<str>]>,
    /// Why the list is missing or may be out of date.
    pub error: Option<TurnError>,
}

impl Listing {
    /// Whether the list has this model. Ollama's `:latest` tag may be left out.
    pub fn has(&self, wanted: &str) -> bool {
        self.models.iter().any(|model| **model == *wanted || model.strip_suffix(":latest") == Some(wanted))
    }
}

/// Fetches and remembers one provider's models. The provider's assistants share it.
pub struct ModelCache {
    /// The provider's name, for the log.
    provider: Arc<str>,
    backend: Arc<dyn Backend>,
    health: Arc<Health>,
    /// The model to put first, if the provider lists it.
    preferred: Option<&'static str>,
    state: Mutex<ListingState>,
}

#[derive(Default)]
struct ListingState {
    listing: Listing,
    /// Whether any fetch has succeeded.
    has_good_list: bool,
    /// When the last fetch ended, whether or not it worked.
    fetched_at: Option<Instant>,
    latest_fetch: Option<Fetch>,
}

#[derive(Clone)]
struct Fetch {
    started: Instant,
    /// Cancelled when the fetch's task ends, even by a panic.
    ended: CancellationToken,
}

impl ListingState {
    /// Whether the caller is checking a model's name, and the list in memory has models but not that one.
    fn lacks_named_model(&self, purpose: Purpose) -> bool {
        let Purpose::CheckName(wanted) = purpose else { return false };
        !self.listing.models.is_empty() && !self.listing.has(wanted)
    }

    fn is_due_for_fetch(&self, purpose: Purpose) -> bool {
        let is_in_doubt = self.listing.error.is_some() || self.lacks_named_model(purpose);
        let max_age = if is_in_doubt { RETRY_AFTER } else { MAX_AGE };
        self.fetched_at.is_none_or(|at| at.elapsed() >= max_age)
    }

    /// How long after the start of a fetch the caller still waits for it. `None` if the list in memory will do.
    fn max_wait(&self, purpose: Purpose) -> Option<Duration> {
        if self.has_good_list && !self.lacks_named_model(purpose) {
            return None;
        }
        let last_fetch_failed = self.listing.error.is_some();
        match purpose {
            Purpose::CheckName(_) if last_fetch_failed => None,
            Purpose::CheckName(_) => Some(WAIT_TO_CHECK_NAME),
            Purpose::Show if last_fetch_failed => Some(WAIT_TO_SHOW_AFTER_ERROR),
            Purpose::Show => Some(WAIT_TO_SHOW),
            Purpose::FindDefault => Some(FETCH_TIMEOUT),
        }
    }
}

impl ModelCache {
    pub fn new(
        provider: Arc<str>,
        backend: Arc<dyn Backend>,
        health: Arc<Health>,
        preferred: Option<&'static str>,
    ) -> Arc<Self> {
        Arc::new(Self { provider, backend, health, preferred, state: Mutex::default() })
    }

    /// Returns what is known about the models, and starts a fetch if one is due.
    pub async fn get(self: &Arc<Self>, purpose: Purpose<'_>) -> Listing {
        let (fetch, max_wait) = {
            let mut state = self.state.lock();
            if !state.is_due_for_fetch(purpose) {
                return state.listing.clone();
            }
            let fetch = self.start_or_join_fetch(&mut state);
            let Some(max_wait) = state.max_wait(purpose) else { return state.listing.clone() };
            (fetch, max_wait)
        };
        let is_late = timeout_at(fetch.started + max_wait, fetch.ended.cancelled()).await.is_err();
        let mut listing = self.state.lock().listing.clone();
        if is_late {
            listing.error.get_or_insert_with(not_listed_yet);
        }
        listing
    }

    fn start_or_join_fetch(self: &Arc<Self>, state: &mut ListingState) -> Fetch {
        if let Some(running) = state.latest_fetch.as_ref().filter(|fetch| !fetch.ended.is_cancelled()) {
            return running.clone();
        }
        let fetch = Fetch { started: Instant::now(), ended: CancellationToken::new() };
        state.latest_fetch = Some(fetch.clone());
        let cache = self.clone();
        let signal_end = fetch.ended.clone().drop_guard();
        actix::spawn(async move {
            let _signal_end = signal_end;
            let fetched = cache.fetch().await;
            cache.remember(fetched);
        });
        fetch
    }

    /// Asks the provider for its models. Returns `None` if it has no way to list them.
    async fn fetch(&self) -> Result<Option<Vec<String>>, TurnError> {
        let http = new_client(&*self.backend)?;
        timeout(FETCH_TIMEOUT, self.backend.models(&http)).await.unwrap_or_else(|_| Err(not_listed_yet()))
    }

    fn remember(&self, fetched: Result<Option<Vec<String>>, TurnError>) {
        let mut state = self.state.lock();
        state.fetched_at = Some(Instant::now());
        match fetched {
            Ok(models) => {
                // Some backends return `None` without contacting the provider, which says nothing about its health.
                if models.is_some() {
                    self.health.record_listing(true);
                }
                state.listing =
                    Listing { models: self.default_first(models.unwrap_or_default()), error: None };
                state.has_good_list = true;
            }
            Err(error) => {
                self.health.record_listing(false);
                if state.listing.error.is_none() {
                    tracing::warn!(
                        provider = &*self.provider,
                        error = error.message,
                        "the models cannot be listed"
                    );
                }
                state.listing.error = Some(error);
            }
        }
    }

    /// Puts the preferred model first, and models that cannot chat last.
    fn default_first(&self, mut models: Vec<String>) -> Arc<[Arc<str>]> {
        models.sort_by_cached_key(|model| {
            let is_preferred = self.preferred == Some(model.as_str());
            let name = model.to_lowercase();
            let cannot_chat = NOT_FOR_CHAT.iter().any(|word| name.contains(word));
            // `false` sorts before `true`, and models with equal keys keep the provider's order.
            (!is_preferred, cannot_chat)
        });
        models.into_iter().map(Arc::from).collect()
    }
}

fn not_listed_yet() -> TurnError {
    TurnError::new(
        TurnErrorKind::Network,
        "The provider has not listed its models yet. Try again in a moment.",
    )
}

/// Makes an HTTP client for `backend`, with no connections yet.
pub fn new_client(backend: &dyn Backend) -> Result<http::Client, TurnError> {
    backend.client().map_err(|error| {
        let message = format!("Cannot set up HTTPS ({error}). Install this system's root certificates.");
        TurnError::new(TurnErrorKind::Network, message)
    })
}

#[cfg(test)]
mod tests {
    use futures_util::future::LocalBoxFuture;
    use tokio::time::sleep;

    use super::*;
    use crate::model::{Outcome, ProviderRequest};
    use crate::protocols::sim::Simulator;
    use crate::protocols::{CallOptions, Sink};

    /// A provider that lists `models`. While that is `None`, its listing hangs for eight seconds and then fails.
    #[derive(Default)]
    struct Lister {
        models: Mutex<Option<Vec<String>>>,
    }

    impl Backend for Lister {
        fn client(&self) -> Result<http::Client, http::Error> {
            Simulator::open().client()
        }

        fn call<'a>(
            &'a self,
            _: &'a http::Client,
            _: &'a ProviderRequest,
            _: CallOptions,
            _: &'a mut dyn Sink,
        ) -> LocalBoxFuture<'a, Outcome> {
            unreachable!("only the models are asked for")
        }

        fn models<'a>(
            &'a self,
            _: &'a http::Client,
        ) -> LocalBoxFuture<'a, Result<Option<Vec<String>>, TurnError>> {
            let models = self.models.lock().clone();
            Box::pin(async move {
                if models.is_some() {
                    return Ok(models);
                }
                sleep(Duration::from_secs(8)).await;
                Err(TurnError::new(TurnErrorKind::Network, "too late"))
            })
        }
    }

    fn start() -> (Arc<Lister>, Arc<ModelCache>) {
        tokio::time::pause();
        let lister = Arc::new(Lister::default());
        let cache = ModelCache::new("p".into(), lister.clone(), Arc::default(), None);
        (lister, cache)
    }

    /// Asks for the list once a second for a minute. Returns the sum of the waits, in whole seconds.
    async fn seconds_waited(cache: &Arc<ModelCache>, purpose: Purpose<'_>) -> u64 {
        let mut waited = Duration::ZERO;
        for _ in 0..60 {
            let began = Instant::now();
            cache.get(purpose).await;
            waited += began.elapsed();
            sleep(Duration::from_secs(1)).await;
        }
        waited.as_secs()
    }

    #[actix::test]
    async fn a_hanging_listing_delays_named_calls_once_and_pages_hardly_at_all() {
        let (_, cache) = start();
        assert_eq!(seconds_waited(&cache, Purpose::CheckName("m")).await, 1);
        assert_eq!(seconds_waited(&cache, Purpose::Show).await, 0);
    }

    #[actix::test]
    async fn the_last_list_is_served_while_refreshing_fails_and_replaced_once_it_works() {
        let (lister, cache) = start();
        *lister.models.lock() = Some(vec!["old".into()]);
        assert!(cache.get(Purpose::Show).await.has("old"));

        *lister.models.lock() = None;
        sleep(MAX_AGE).await;
        assert_eq!(seconds_waited(&cache, Purpose::FindDefault).await, 0);
        let stale = cache.get(Purpose::Show).await;
        assert!(stale.has("old") && stale.error.is_some());

        *lister.models.lock() = Some(vec!["new".into()]);
        assert_eq!(seconds_waited(&cache, Purpose::Show).await, 0);
        let fresh = cache.get(Purpose::Show).await;
        assert!(fresh.has("new") && fresh.error.is_none());
    }

    #[actix::test]
    async fn a_model_that_is_not_listed_is_looked_for_again() {
        let (lister, cache) = start();
        *lister.models.lock() = Some(vec!["old".into()]);
        assert!(!cache.get(Purpose::CheckName("new")).await.has("new"));
        *lister.models.lock() = Some(vec!["new:latest".into()]);
        sleep(RETRY_AFTER).await;
        assert!(cache.get(Purpose::CheckName("new")).await.has("new"));
    }
}
