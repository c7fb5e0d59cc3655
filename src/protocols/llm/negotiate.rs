//! Repeats a request until the provider answers it.
//!
//! A request whose parameters were rejected is corrected and sent again at once. One that met a transient
//! error is retried after a wait. Nothing is repeated once there has been output. The corrections that
//! worked are remembered for each model, so that its next call starts with them.
//!
//! The *budget* is the limit on output tokens that a request states. A correction may lower it to a *cap*,
//! the model's own maximum, or *shrink* it to fit one prompt.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;

use super::correction::{Correction, ShrinkCause, correct, overflow};
use super::params::RequestParams;
use crate::model::{Channel, Outcome, Signature, StatusUpdate, Stop, TurnError, Usage};
use crate::protocols::error::{ProviderError, Retry};
use crate::protocols::{CallOptions, Sink};

/// The wait before the first retry, when the provider names none. It doubles for each later retry.
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// If the provider asks for a longer wait than this, the call fails instead.
const MAX_WAIT: Duration = Duration::from_secs(120);

/// The result of one request.
pub struct Attempt {
    pub usage: Usage,
    pub end: Result<Stop, ProviderError>,
}

impl From<ProviderError> for Attempt {
    fn from(error: ProviderError) -> Self {
        Self { usage: Usage::default(), end: Err(error) }
    }
}

/// Finds and remembers the request parameters that each model of one provider accepts.
pub struct Negotiator {
    /// The parameters for a model that has needed no correction.
    defaults: Arc<RequestParams>,
    /// The corrected parameters, by model.
    learned: DashMap<String, Arc<RequestParams>>,
}

/// What a correction was for. A call corrects each cause only once, so that it cannot loop.
#[derive(PartialEq)]
enum Cause {
    /// The name of the budget field, under either of its spellings.
    BudgetField,
    Field(String),
    Cap,
    Shrink(ShrinkCause),
}

impl Negotiator {
    pub fn new(defaults: RequestParams) -> Self {
        Self { defaults: Arc::new(defaults), learned: DashMap::new() }
    }

    /// The output budget that a request to `model` starts with.
    pub fn budget(&self, model: &str) -> u32 {
        self.params_for(model).budget
    }

    /// Runs `attempt`, which sends one request, until it gives output or is not worth repeating.
    /// `redact` turns an error into the form that people may see.
    pub async fn call(
        &self,
        model: &str,
        options: CallOptions,
        sink: &mut dyn Sink,
        redact: impl Fn(&ProviderError) -> TurnError,
        attempt: impl AsyncFn(&RequestParams, &mut dyn Sink) -> Attempt,
    ) -> Outcome {
        // `model_params` holds what is true of every call to this model. `params` also has this call's own limits.
        let mut model_params = self.params_for(model);
        let mut params = model_params.clone();
        if let Some(ceiling) = options.ceiling {
            Arc::make_mut(&mut params).limit_to(ceiling);
        } else if options.skips_corrections {
            // No correction would follow a rejection, so state no budget, or one that is safe.
            Arc::make_mut(&mut params).withhold_budget();
        }
        // The causes that this call has already corrected.
        let mut corrected = Vec::new();
        let mut retries = Retries::new(options);
        let mut usage = Usage::default();
        loop {
            let unconfirmed = (!corrected.is_empty()).then_some(&model_params);
            let mut tracker = OutputTracker { sink, has_output: false, negotiator: self, model, unconfirmed };
            let result = attempt(&params, &mut tracker).await;
            usage = usage.plus(result.usage);
            let mut error = match result.end {
                Err(error) if !tracker.has_output => error,
                end => {
                    tracker.confirm();
                    return Outcome { usage, ..end.map_err(|error| redact(&error)).into() };
                }
            };

            if let Some(correction) = correct(&error, &params) {
                match Cause::of(&correction, &params) {
                    // No correction can help, and neither can waiting.
                    None => error.retry = Retry::Never,
                    Some(cause) if corrected.contains(&cause) => {}
                    Some(cause) => {
                        tracing::debug!(?correction, "the provider refused the request; correcting it");
                        corrected.push(cause);
                        apply(correction, Arc::make_mut(&mut params), &mut model_params, sink);
                        if !options.skips_corrections {
                            continue;
                        }
                        // No second request will confirm this correction, so it is taken on trust.
                        self.remember(model, &model_params);
                    }
                }
            }

            let Some((wait, status_update)) = retries.next(&mut error, &redact) else {
                // `overflow` is set if the request was rejected for its size, so that a smaller one might
                // succeed.
                return Outcome { usage, overflow: overflow(&error), ..redact(&error).into() };
            };
            sink.status_update(status_update);
            // While the call waits, the provider has refused every request, and has billed only what it reported.
            sink.usage_so_far(Usage { input_tokens: Some(0), ..Usage::default() }.updated(usage));
            tokio::time::sleep(wait).await;
            sink.usage_so_far(Usage::default());
        }
    }

    fn params_for(&self, model: &str) -> Arc<RequestParams> {
        self.learned.get(model).map_or_else(|| self.defaults.clone(), |params| params.clone())
    }

    fn remember(&self, model: &str, params: &Arc<RequestParams>) {
        self.learned.insert(model.to_owned(), params.clone());
    }
}

impl Cause {
    /// What `correction` to `params` is for, or `None` if no request can succeed.
    fn of(correction: &Correction, params: &RequestParams) -> Option<Self> {
        match correction {
            Correction::Field(name) if params.is_budget(name) => Some(Self::BudgetField),
            Correction::Field(name) => Some(Self::Field(name.clone())),
            Correction::Cap(_) => Some(Self::Cap),
            Correction::Shrink(cause, _) => Some(Self::Shrink(*cause)),
            Correction::Hopeless => None,
        }
    }
}

/// Counts the retries that one call makes after transient errors.
pub struct Retries {
    allowed: u32,
    made: u32,
}

impl Retries {
    pub fn new(options: CallOptions) -> Self {
        Self { allowed: options.retries, made: 0 }
    }

    /// Gives the wait before the next retry and what to tell the person, or `None` if the call should fail.
    ///
    /// If the provider asked for too long a wait, that wait is added to the message of `error`.
    pub fn next(
        &mut self,
        error: &mut ProviderError,
        redact: impl Fn(&ProviderError) -> TurnError,
    ) -> Option<(Duration, StatusUpdate)> {
        let wait = match error.retry {
            Retry::After(wait) if wait > MAX_WAIT => {
                error.message = format!("Not accepted for another {} s. {}", wait.as_secs(), error.message);
                return None;
            }
            _ if self.made == self.allowed => return None,
            Retry::Never => return None,
            Retry::After(wait) => wait,
            // The jitter keeps calls that failed together from retrying together.
            // It adds up to a quarter to the wait.
            Retry::Soon => (FIRST_WAIT * 2u32.pow(self.made)).mul_f64(rand::random_range(1.0..1.25)),
        };
        self.made += 1;
        // The error's usual hint is replaced, to give "<error>. Trying again in 0.5 s."
        let beginning = redact(&error.clone().with_hint("Trying again in"));
        Some((wait, StatusUpdate::Retrying(format!("{beginning} {:.1} s.", wait.as_secs_f32()))))
    }
}

/// Applies `correction` to this call's `params`, and also to `model_params` unless it is for this prompt only.
fn apply(
    correction: Correction,
    params: &mut RequestParams,
    model_params: &mut Arc<RequestParams>,
    sink: &mut dyn Sink,
) {
    match correction {
        Correction::Field(name) => {
            if !params.is_budget(&name) {
                // This is about the provider's settings and not about this answer, so it is not stored.
                let progress_text = format!("This model does not accept `{name}`, so it is left out.");
                sink.status_update(StatusUpdate::Progress(progress_text));
            }
            // `give_up` drops the field, or renames it if it has another name.
            params.give_up(&name);
            Arc::make_mut(model_params).give_up(&name);
        }
        Correction::Cap(cap) => {
            params.budget = cap;
            Arc::make_mut(model_params).budget = cap;
        }
        Correction::Shrink(_, budget) => params.budget = budget,
        Correction::Hopeless => {}
    }
}

/// Wraps the sink of one attempt to notice its first output.
///
/// Output proves that corrected parameters are right, so they are remembered at that moment. Waiting for
/// the end of the answer would lose them whenever the call is cancelled.
struct OutputTracker<'a> {
    sink: &'a mut dyn Sink,
    has_output: bool,
    negotiator: &'a Negotiator,
    model: &'a str,
    /// Corrected parameters that the provider has not accepted yet.
    unconfirmed: Option<&'a Arc<RequestParams>>,
}

impl OutputTracker<'_> {
    /// Records that the provider has accepted the request.
    fn confirm(&mut self) {
        self.has_output = true;
        if let Some(params) = self.unconfirmed.take() {
            self.negotiator.remember(self.model, params);
        }
    }
}

/// An LLM's decoder uses only these methods; the others are for agents.
impl Sink for OutputTracker<'_> {
    fn usage_so_far(&mut self, usage: Usage) {
        self.sink.usage_so_far(usage);
    }

    fn write(&mut self, channel: Channel, text: &str) {
        self.confirm();
        self.sink.write(channel, text);
    }

    fn signature(&mut self, signature: Signature) {
        self.confirm();
        self.sink.signature(signature);
    }

    fn image(&mut self, url: Arc<str>) {
        self.confirm();
        self.sink.image(url);
    }

    fn status_update(&mut self, update: StatusUpdate) {
        self.sink.status_update(update);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::Instant;

    use super::*;
    use crate::model::TurnErrorKind;
    use crate::protocols::llm::chat::Chat;
    use crate::protocols::llm::protocol::LlmProtocol;
    use crate::protocols::llm::tests::RecordingSink;

    /// The budget and the time in ms of each request, when the provider first fails with `errors`.
    async fn requests(negotiator: &Negotiator, model: &str, errors: &[ProviderError]) -> Vec<(u32, u128)> {
        let began = Instant::now();
        let seen = RefCell::new(Vec::new());
        let attempt = async |params: &RequestParams, _: &mut dyn Sink| {
            let end = errors.get(seen.borrow().len()).cloned().map_or(Ok(Stop::Done), Err);
            seen.borrow_mut().push((params.budget, began.elapsed().as_millis()));
            Attempt { usage: Usage::default(), end }
        };
        negotiator
            .call(
                model,
                CallOptions::TURN,
                &mut RecordingSink::default(),
                |error| error.to_turn_error(str::to_owned),
                attempt,
            )
            .await;
        seen.into_inner()
    }

    fn rejection(text: &str) -> ProviderError {
        ProviderError::from_response(400, &Default::default(), text)
    }

    fn busy_for(seconds: u64) -> ProviderError {
        ProviderError {
            retry: Retry::After(Duration::from_secs(seconds)),
            ..ProviderError::new(TurnErrorKind::RateLimit, "busy")
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_retry_waits_as_told_happens_twice_and_never_waits_past_two_minutes() {
        let negotiator = Negotiator::new(Chat::default_params());
        let times = async |errors| {
            requests(&negotiator, "m", errors).await.iter().map(|(_, time)| *time).collect::<Vec<_>>()
        };
        let within_limit = [busy_for(3), busy_for(120), busy_for(1)];
        let too_long = [busy_for(121)];
        assert_eq!(times(&within_limit).await, [0, 3000, 123_000]);
        assert_eq!(times(&too_long).await, [0]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_cap_is_remembered_for_its_model_but_a_shrink_is_not() {
        let negotiator = Negotiator::new(Chat::default_params());
        let errors = [rejection("max_tokens: at most 8192"), rejection("context limit: 5000 + 8192 > 9000")];
        assert_eq!(requests(&negotiator, "a", &errors).await, [(32768, 0), (8192, 0), (3968, 0)]);
        assert_eq!(requests(&negotiator, "a", &[]).await, [(8192, 0)]);
        assert_eq!(requests(&negotiator, "b", &[]).await, [(32768, 0)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_cause_is_corrected_once_and_a_correction_that_failed_is_forgotten() {
        let negotiator = Negotiator::new(Chat::default_params());
        let errors = [rejection("max_tokens: at most 8192"), rejection("max_tokens: at most 4096")];
        assert_eq!(requests(&negotiator, "a", &errors).await, [(32768, 0), (8192, 0)]);
        assert_eq!(requests(&negotiator, "a", &[]).await, [(32768, 0)]);
    }
}
