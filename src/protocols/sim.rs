//! The simulator's behaviour, which a prompt steers, and the simulator as an in-process provider.
//!
//! `greenroom sim` plays the same [`Script`] over the network protocols.

use std::time::Duration;

use futures_util::future::{self, LocalBoxFuture};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::error::ProviderError;
use super::llm::negotiate::{Attempt, Negotiator};
use super::llm::params::{BudgetField, IfRefused, RequestParams};
use super::{Backend, CallOptions, Sink, http};
use crate::model::{Channel, Outcome, ProviderRequest, Role, Stop, TurnError, TurnErrorKind, Usage, shorten};

pub const MODEL: &str = "sim";
const MAX_TOKENS: u32 = 1_000_000;

/// What one answer will look like.
#[derive(Clone, Debug)]
pub struct Script {
    reasoning: u32,
    words: Words,
    ttft: Duration,
    itl: Duration,
    /// How many answer tokens come before the ending.
    length: u32,
    pub deeds: Deeds,
    pub ending: Ending,
    pub usage: Usage,
}

/// What a simulated agent does before it answers.
#[derive(Clone, Debug)]
pub struct Deeds {
    pub tools: u32,
    pub approvals: u32,
    pub questions: u32,
    /// The status with which each of its commands exits.
    pub exit_code: u32,
}

#[derive(Clone, Debug)]
enum Words {
    /// "t1 t2 t3.", counting on after `from`, so that a client can check that none is lost.
    Numbered {
        from: u32,
        last: u32,
    },
    Greeting(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Done,
    Length,
    /// An error inside the stream.
    Error(SimulatedError),
    Filtered,
    /// The stream stops with no finish signal.
    Cut,
    /// Nothing more comes, and the stream stays open.
    Stall,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SimulatedError {
    pub status: u16,
    pub code: &'static str,
    pub message: String,
}

impl SimulatedError {
    pub fn bad_request(message: String) -> Self {
        Self { status: 400, code: "invalid_request_error", message }
    }

    /// Reads as an error in all three protocols.
    pub fn body(&self) -> serde_json::Value {
        json!({"type": "error", "error": {"type": self.code, "code": self.code, "message": self.message}})
    }
}

/// The `name=value` words of a prompt.
#[derive(Default, PartialEq)]
struct Steering {
    tokens: Option<u32>,
    reasoning: Option<u32>,
    ttft_ms: Option<u32>,
    itl_ms: Option<u32>,
    truncate: Option<u32>,
    cap: Option<u32>,
    after: Option<u32>,
    tool: Option<u32>,
    approve: Option<u32>,
    ask: Option<u32>,
    exit: Option<u32>,
    fail: Option<Ending>,
}

impl Steering {
    fn read(prompt: &str) -> Result<Self, SimulatedError> {
        let mut steering = Self::default();
        for (name, value) in prompt.split_whitespace().filter_map(|word| word.split_once('=')) {
            let value = value.trim_end_matches(|c: char| c.is_ascii_punctuation());
            let slot = match name {
                "tokens" => &mut steering.tokens,
                "reasoning" => &mut steering.reasoning,
                "ttft_ms" => &mut steering.ttft_ms,
                "itl_ms" => &mut steering.itl_ms,
                "truncate" => &mut steering.truncate,
                "cap" => &mut steering.cap,
                "after" => &mut steering.after,
                "tool" => &mut steering.tool,
                "approve" => &mut steering.approve,
                "ask" => &mut steering.ask,
                "exit" => &mut steering.exit,
                "fail" => {
                    steering.fail = Some(failure(value)?);
                    continue;
                }
                _ => continue,
            };
            let wrong =
                || SimulatedError::bad_request(format!("`{name}=` takes a whole number up to a million"));
            *slot = Some(value.parse().ok().filter(|&number| number <= MAX_TOKENS).ok_or_else(wrong)?);
        }
        Ok(steering)
    }
}

fn failure(name: &str) -> Result<Ending, SimulatedError> {
    let (status, code) = match name {
        "cut" => return Ok(Ending::Cut),
        "stall" => return Ok(Ending::Stall),
        "content_filter" => return Ok(Ending::Filtered),
        "auth" => (401, "authentication_error"),
        "quota" => (402, "insufficient_quota"),
        "rate_limit" => (429, "rate_limit_error"),
        "context_overflow" => (400, "context_length_exceeded"),
        "bad_request" => (400, "invalid_request_error"),
        "not_found" => (404, "not_found_error"),
        "upstream" => (500, "server_error"),
        _ => {
            let names = "auth, quota, rate_limit, context_overflow, bad_request, not_found, upstream";
            return Err(SimulatedError::bad_request(format!(
                "`fail=` takes {names}, content_filter, cut or stall"
            )));
        }
    };
    Ok(Ending::Error(SimulatedError {
        status,
        code,
        message: "The simulator failed as the prompt asked".into(),
    }))
}

impl Script {
    /// `history` ends with the user's message. A failure before any output is a refusal.
    pub fn new(history: &[(Role, &str)], budget: Option<u32>) -> Result<Self, SimulatedError> {
        let prompt = history.last().map_or("", |(_, text)| text);
        let mut steering = Steering::read(prompt)?;
        let mut parts = 0;
        if steering == Steering::default()
            && let Some(cut) = Self::unfinished(history)
        {
            (steering, parts) = cut;
        }
        if let Some((budget, cap)) = budget.zip(steering.cap).filter(|(budget, cap)| budget > cap) {
            return Err(SimulatedError::bad_request(format!(
                "max_tokens is {budget}, but may be at most {cap}"
            )));
        }

        let is_cut = parts < steering.truncate.unwrap_or(0);
        let (words, mut length) = match steering.tokens.or(steering.truncate.map(|_| 20)) {
            Some(count) => {
                let from = count.saturating_mul(parts);
                (Words::Numbered { from, last: if is_cut { u32::MAX } else { count } }, count)
            }
            None => {
                let words: Vec<_> = greeting(prompt).split_inclusive(' ').map(str::to_owned).collect();
                let length = words.len() as u32;
                (Words::Greeting(words), length)
            }
        };
        let mut reasoning = steering.reasoning.unwrap_or(0);
        let mut ending = if is_cut { Ending::Length } else { Ending::Done };
        match (steering.fail, steering.after) {
            (Some(Ending::Error(refusal)), None) => return Err(refusal),
            (Some(failure), after) => (ending, length) = (failure, length.min(after.unwrap_or(0))),
            (None, _) => {}
        }
        if let Some(budget) = budget.filter(|&budget| budget < reasoning + length) {
            reasoning = reasoning.min(budget);
            (ending, length) = (Ending::Length, budget - reasoning);
        }
        let input: usize = history.iter().map(|(_, text)| text.len().div_ceil(4)).sum();
        let output = u64::from(reasoning + length);
        let millis = |given: Option<u32>, default| Duration::from_millis(given.unwrap_or(default).into());
        Ok(Self {
            reasoning,
            words,
            ttft: millis(steering.ttft_ms, 50),
            itl: millis(steering.itl_ms, 10),
            length,
            deeds: Deeds {
                tools: steering.tool.unwrap_or(0),
                approvals: steering.approve.unwrap_or(0),
                questions: steering.ask.unwrap_or(0),
                exit_code: steering.exit.unwrap_or(0),
            },
            ending,
            usage: Usage {
                input_tokens: Some(input as u64),
                output_tokens: Some(output),
                ..Usage::default()
            },
        })
    }

    /// If the history ends in parts that `truncate=` cut: the steering that asked, and their number.
    fn unfinished(history: &[(Role, &str)]) -> Option<(Steering, u32)> {
        let exchanges = history.split_last()?.1.rchunks_exact(2);
        let cut = exchanges.take_while(|exchange| exchange[1].1.ends_with(' ')).zip(1..);
        let mut steered =
            cut.filter_map(|(exchange, parts)| Some((Steering::read(exchange[0].1).ok()?, parts)));
        steered.find(|(steering, _)| *steering != Steering::default()).filter(|(s, _)| s.truncate.is_some())
    }

    pub fn is_greeting(&self) -> bool {
        matches!(self.words, Words::Greeting(_))
    }

    /// The tokens on a fixed schedule, so that lateness does not add up. A stall never ends.
    pub fn play(&self) -> impl Stream<Item = (Channel, String)> + use<> {
        let (script, first_due, itl) = (self.clone(), Instant::now() + self.ttft, self.itl);
        let tokens = stream::iter(0..self.reasoning + self.length).then(move |index| {
            let (due, token) = (first_due + itl * index, script.token(index));
            async move {
                match due > Instant::now() {
                    true => sleep_until(due).await,
                    false => tokio::task::coop::consume_budget().await,
                }
                token
            }
        });
        tokens.chain(stream::pending().take((self.ending == Ending::Stall).into()))
    }

    fn token(&self, index: u32) -> (Channel, String) {
        let Some(index) = index.checked_sub(self.reasoning) else {
            return (Channel::Reasoning, format!("r{} ", index + 1));
        };
        let text = match &self.words {
            Words::Numbered { from, last } => {
                format!("t{}{}", from.saturating_add(index + 1), if index + 1 == *last { '.' } else { ' ' })
            }
            Words::Greeting(words) => words[index as usize].clone(),
        };
        (Channel::Text, text)
    }
}

fn greeting(prompt: &str) -> String {
    format!(
        "This is greenroom's simulator, not a model. You wrote: “{}”. Steer it with words such as \
         `tokens=50`, `reasoning=5` or `fail=upstream`, or add a real provider in Settings or with `--provider`.",
        shorten(prompt.trim(), 200)
    )
}

pub struct Simulator(Negotiator);

impl Simulator {
    pub fn open() -> Box<dyn Backend> {
        let budget = BudgetField { name: "max_tokens", if_refused: IfRefused::Fail };
        Box::new(Self(Negotiator::new(RequestParams::new(budget, []))))
    }
}

async fn attempt(request: &ProviderRequest, terms: &RequestParams, sink: &mut dyn Sink) -> Attempt {
    let history: Vec<_> = request.history.iter().map(|entry| (entry.role, &*entry.text)).collect();
    let script = match Script::new(&history, terms.sent_budget()) {
        Ok(script) => script,
        Err(refusal) => {
            return ProviderError::refusal(refusal.status, &Default::default(), &refusal.body().to_string())
                .into();
        }
    };
    script.play().map(|(channel, text)| sink.write(channel, &text)).collect::<()>().await;
    let end = match script.ending {
        Ending::Done => Ok(Stop::Done),
        Ending::Length => Ok(Stop::Length),
        Ending::Error(refusal) => Err(ProviderError::in_stream(&refusal.body().to_string())),
        Ending::Filtered => Err(ProviderError::filtered()),
        Ending::Cut | Ending::Stall => {
            Err(ProviderError::new(TurnErrorKind::Network, "The simulator cut its stream"))
        }
    };
    Attempt { usage: script.usage, end }
}

impl Backend for Simulator {
    fn client(&self) -> Result<http::Client, http::Error> {
        super::endpoint::no_client()
    }

    fn call<'a>(
        &'a self,
        _: &'a http::Client,
        request: &'a ProviderRequest,
        policy: CallOptions,
        sink: &'a mut dyn Sink,
    ) -> LocalBoxFuture<'a, Outcome> {
        let attempt =
            async move |terms: &RequestParams, sink: &mut dyn Sink| attempt(request, terms, sink).await;
        self.0.call(&request.model, policy, sink, |fault| fault.shown(str::to_owned), attempt).boxed_local()
    }

    fn models<'a>(
        &'a self,
        _: &'a http::Client,
    ) -> LocalBoxFuture<'a, Result<Option<Vec<String>>, TurnError>> {
        future::ok(Some(vec![MODEL.to_owned()])).boxed_local()
    }
}
