//! Repeats a request until the provider answers: corrected after a refusal, later after a passing
//! fault, and never once there has been output. Remembers, for each model, what worked.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;

use super::correction::{Correction, ShrinkCause, correct, overflow};
use super::params::RequestParams;
use crate::model::{Channel, Outcome, StatusUpdate, Stop, TurnError, Usage};
use crate::protocols::error::{ProviderError, Retry};
use crate::protocols::{CallOptions, Sink};

const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// How one request went.
pub struct Attempt {
    pub usage: Usage,
    pub end: Result<Stop, ProviderError>,
}

impl From<ProviderError> for Attempt {
    fn from(fault: ProviderError) -> Self {
        Self { usage: Usage::default(), end: Err(fault) }
    }
}

pub struct Negotiator {
    first: Arc<RequestParams>,
    learned: DashMap<String, Arc<RequestParams>>,
}

/// Each cause gets one corrected request.
#[derive(PartialEq)]
enum Cause {
    BudgetField,
    Field(String),
    Cap,
    ShrinkCause(ShrinkCause),
}

impl Negotiator {
    pub fn new(first: RequestParams) -> Self {
        Self { first: Arc::new(first), learned: DashMap::new() }
    }

    /// The output budget that a request to `model` starts with.
    pub fn budget(&self, model: &str) -> u32 {
        self.learned.get(model).map_or(self.first.budget, |params| params.budget)
    }

    pub async fn call(
        &self,
        model: &str,
        policy: CallOptions,
        sink: &mut dyn Sink,
        show: impl Fn(&ProviderError) -> TurnError,
        attempt: impl AsyncFn(&RequestParams, &mut dyn Sink) -> Attempt,
    ) -> Outcome {
        let mut lasting = self.learned.get(model).map_or_else(|| self.first.clone(), |terms| terms.clone());
        let mut terms = lasting.clone();
        match policy.ceiling {
            Some(ceiling) => Arc::make_mut(&mut terms).limit_to(ceiling),
            None if policy.asks_once => Arc::make_mut(&mut terms).withhold_budget(),
            None => {}
        }
        let (mut causes, mut retries, mut usage) = (Vec::new(), Retries::new(policy), Usage::default());
        loop {
            let lesson = (!causes.is_empty()).then_some((model, &lasting));
            let mut witness = OutputTracker { sink, heard: false, lesson, learned: &self.learned };
            let attempted = attempt(&terms, &mut witness).await;
            usage = usage.plus(attempted.usage);
            let mut fault = match attempted.end {
                Err(fault) if !witness.heard => fault,
                end => {
                    witness.accepted();
                    return Outcome { usage, ..end.map_err(|fault| show(&fault)).into() };
                }
            };

            match correct(&fault, &terms) {
                Some(Correction::Hopeless) => fault.retry = Retry::Never,
                Some(correction) if is_new(&correction, &terms, &mut causes) => {
                    tracing::debug!(?correction, "the provider refused the request; correcting it");
                    apply(correction, Arc::make_mut(&mut terms), &mut lasting, sink);
                    if !policy.asks_once {
                        continue;
                    }
                    self.learned.insert(model.to_owned(), lasting.clone());
                }
                _ => {}
            }

            let Some((wait, status_update)) = retries.next(&mut fault, &show) else {
                return Outcome { usage, overflow: overflow(&fault), ..show(&fault).into() };
            };
            sink.status_update(status_update);
            tokio::time::sleep(wait).await;
        }
    }
}

/// The further attempts that one call has left.
pub struct Retries {
    allowed: u32,
    made: u32,
}

impl Retries {
    pub fn new(policy: CallOptions) -> Self {
        Self { allowed: policy.retries, made: 0 }
    }

    /// How long to wait before trying again, and what to tell the person. `None` to give up.
    pub fn next(
        &mut self,
        fault: &mut ProviderError,
        show: impl Fn(&ProviderError) -> TurnError,
    ) -> Option<(Duration, StatusUpdate)> {
        let wait = match fault.retry {
            Retry::After(wait) if wait > LONGEST_WAIT => {
                fault.message = format!("Not accepted for another {} s. {}", wait.as_secs(), fault.message);
                return None;
            }
            _ if self.made == self.allowed => return None,
            Retry::Never => return None,
            Retry::After(wait) => wait,
            Retry::Soon => (FIRST_WAIT * 2u32.pow(self.made)).mul_f64(rand::random_range(1.0..1.25)),
        };
        self.made += 1;
        let cause = show(&fault.clone().hinting("Trying again in"));
        Some((wait, StatusUpdate::Retrying(format!("{cause} {:.1} s.", wait.as_secs_f32()))))
    }
}

fn is_new(correction: &Correction, terms: &RequestParams, causes: &mut Vec<Cause>) -> bool {
    let cause = match correction {
        Correction::Field(name) if terms.is_budget(name) => Cause::BudgetField,
        Correction::Field(name) => Cause::Field(name.clone()),
        Correction::Cap(_) => Cause::Cap,
        Correction::Shrink(squeeze, _) => Cause::ShrinkCause(*squeeze),
        Correction::Hopeless => return false,
    };
    let new = !causes.contains(&cause);
    causes.push(cause);
    new
}

/// Changes this call's `terms`, and the `lasting` ones unless the cause lay in this prompt.
fn apply(
    correction: Correction,
    terms: &mut RequestParams,
    lasting: &mut Arc<RequestParams>,
    sink: &mut dyn Sink,
) {
    match correction {
        Correction::Field(name) => {
            if !terms.is_budget(&name) {
                sink.status_update(StatusUpdate::Notice(format!(
                    "This model does not accept `{name}`, so it is left out."
                )));
            }
            terms.give_up(&name);
            Arc::make_mut(lasting).give_up(&name);
        }
        Correction::Cap(cap) => (terms.budget, Arc::make_mut(lasting).budget) = (cap, cap),
        Correction::Shrink(_, budget) => terms.budget = budget,
        Correction::Hopeless => {}
    }
}

/// Notices the first output, which proves corrected terms right even if the call is then cancelled.
struct OutputTracker<'a> {
    sink: &'a mut dyn Sink,
    heard: bool,
    lesson: Option<(&'a str, &'a Arc<RequestParams>)>,
    learned: &'a DashMap<String, Arc<RequestParams>>,
}

impl OutputTracker<'_> {
    fn accepted(&mut self) {
        self.heard = true;
        if let Some((model, terms)) = self.lesson.take() {
            self.learned.insert(model.to_owned(), terms.clone());
        }
    }
}

impl Sink for OutputTracker<'_> {
    fn write(&mut self, channel: Channel, text: &str) {
        self.accepted();
        self.sink.write(channel, text);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::Instant;

    use super::*;
    use crate::model::TurnErrorKind;
    use crate::protocols::llm::chat::Chat;
    use crate::protocols::llm::reader::tests::Heard;
    use crate::protocols::llm::stream::Wire;

    /// The budget and the time in ms of each request, when the provider first fails with `faults`.
    async fn requests(negotiator: &Negotiator, model: &str, faults: &[ProviderError]) -> Vec<(u32, u128)> {
        let (began, seen) = (Instant::now(), RefCell::new(Vec::new()));
        let attempt = async |terms: &RequestParams, _: &mut dyn Sink| {
            let end = faults.get(seen.borrow().len()).cloned().map_or(Ok(Stop::Done), Err);
            seen.borrow_mut().push((terms.budget, began.elapsed().as_millis()));
            Attempt { usage: Usage::default(), end }
        };
        negotiator
            .call(model, CallOptions::TURN, &mut Heard::default(), |f| f.shown(str::to_owned), attempt)
            .await;
        seen.into_inner()
    }

    fn refusal(text: &str) -> ProviderError {
        ProviderError::refusal(400, &Default::default(), text)
    }

    fn busy_for(seconds: u64) -> ProviderError {
        ProviderError {
            retry: Retry::After(Duration::from_secs(seconds)),
            ..ProviderError::new(TurnErrorKind::RateLimit, "busy")
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_retry_waits_as_told_happens_twice_and_never_waits_past_two_minutes() {
        let negotiator = Negotiator::new(Chat::terms());
        let times =
            async |faults| requests(&negotiator, "m", faults).await.iter().map(|r| r.1).collect::<Vec<_>>();
        let (patient, too_long) = ([busy_for(3), busy_for(120), busy_for(1)], [busy_for(121)]);
        assert_eq!(times(&patient).await, [0, 3000, 123_000]);
        assert_eq!(times(&too_long).await, [0]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_cap_is_remembered_for_its_model_but_a_shrink_is_not() {
        let negotiator = Negotiator::new(Chat::terms());
        let faults = [refusal("max_tokens: at most 8192"), refusal("context limit: 5000 + 8192 > 9000")];
        assert_eq!(requests(&negotiator, "a", &faults).await, [(32768, 0), (8192, 0), (3968, 0)]);
        assert_eq!(requests(&negotiator, "a", &[]).await, [(8192, 0)]);
        assert_eq!(requests(&negotiator, "b", &[]).await, [(32768, 0)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_cause_is_corrected_once_and_a_correction_that_failed_is_forgotten() {
        let negotiator = Negotiator::new(Chat::terms());
        let faults = [refusal("max_tokens: at most 8192"), refusal("max_tokens: at most 4096")];
        assert_eq!(requests(&negotiator, "a", &faults).await, [(32768, 0), (8192, 0)]);
        assert_eq!(requests(&negotiator, "a", &[]).await, [(32768, 0)]);
    }
}
