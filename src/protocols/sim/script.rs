//! Plans one simulated answer from a request's history, and plays its tokens on schedule.
//!
//! *Steering* is the `name=value` words in a prompt, such as `tokens=50`. An answer is *cut* when it ends as
//! if it had reached the output limit, which `truncate=N` makes happen N times.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tokio::time::{Instant, sleep_until};

use super::ending::{Ending, SimulatedError};
use super::steering::Steering;
use crate::model::{Channel, Role, Usage, shorten};

const DEFAULT_MS_TO_FIRST_TOKEN: u32 = 50;
const DEFAULT_MS_BETWEEN_TOKENS: u32 = 10;
/// How many tokens come before each cut, if the prompt has `truncate=` but no `tokens=`.
const DEFAULT_TOKENS_PER_CUT: u32 = 20;
/// The simulator counts this many bytes of prompt as one token.
const BYTES_PER_TOKEN: usize = 4;
/// The most characters of the prompt that the greeting quotes.
const MAX_QUOTED_CHARS: usize = 200;

/// The plan for one simulated answer.
#[derive(Clone, Debug)]
pub struct Script {
    /// What a simulated agent does before it answers. A simulated LLM ignores this.
    pub agent_actions: AgentActions,
    pub ending: Ending,
    pub usage: Usage,
    reasoning_tokens: u32,
    /// How many tokens of `words` come before the ending.
    text_tokens: u32,
    words: Words,
    time_to_first_token: Duration,
    time_between_tokens: Duration,
}

/// What a simulated agent does before it answers.
#[derive(Clone, Debug)]
pub struct AgentActions {
    /// How many tools it runs without asking.
    pub tools: u32,
    /// How many approvals it asks for at once.
    pub approvals: u32,
    /// How many questions it asks.
    pub questions: u32,
    /// The status with which each of its commands exits.
    pub exit_code: u32,
}

/// The text of an answer.
#[derive(Clone, Debug)]
enum Words {
    /// "t1 t2 t3.", so that a client can check that no token is lost.
    Numbered {
        /// How many tokens earlier requests gave, when this one continues an answer that was cut.
        offset: u32,
        /// How many tokens this request gives.
        count: u32,
        /// Whether the last token ends the answer with a full stop. If not, it ends in a space like the rest.
        is_complete: bool,
    },
    /// The default answer, which says what the simulator is.
    Greeting(Vec<String>),
}

/// An answer that `truncate=` has cut, and that the present request asks to continue.
struct CutAnswer {
    /// The steering of the prompt that began the answer.
    steering: Steering,
    /// How many times the answer has been cut so far.
    cuts: u32,
}

impl Script {
    /// Plans the answer to `history`, which ends with a user message, within `budget` output tokens.
    ///
    /// An error means that the request is rejected before any output.
    pub fn new(history: &[(Role, &str)], budget: Option<u32>) -> Result<Self, SimulatedError> {
        let prompt = history.last().map_or("", |(_, text)| text);
        let mut steering = Steering::read(prompt)?;
        let mut cuts = 0;
        if steering.is_empty()
            && let Some(cut_answer) = CutAnswer::find(history)
        {
            steering = cut_answer.steering;
            cuts = cut_answer.cuts;
        }
        // `cap=N` stands for a model that rejects a budget above N.
        if let (Some(budget), Some(cap)) = (budget, steering.cap)
            && budget > cap
        {
            return Err(SimulatedError::bad_request(format!(
                "max_tokens is {budget}, but may be at most {cap}"
            )));
        }

        let is_cut = cuts < steering.truncate.unwrap_or(0);
        let words = match steering.tokens.or(steering.truncate.map(|_| DEFAULT_TOKENS_PER_CUT)) {
            Some(count) => {
                Words::Numbered { offset: count.saturating_mul(cuts), count, is_complete: !is_cut }
            }
            None => Words::Greeting(greeting(prompt).split_inclusive(' ').map(str::to_owned).collect()),
        };
        let mut text_tokens = words.count();
        let mut reasoning_tokens = steering.reasoning.unwrap_or(0);
        let mut ending = if is_cut { Ending::Length } else { Ending::Done };
        // `fail=` chooses a failure, and `after=N` lets N tokens come before it.
        match steering.fail {
            Some(Ending::Error(error)) if steering.after.is_none() => return Err(error),
            Some(failure) => {
                ending = failure;
                text_tokens = text_tokens.min(steering.after.unwrap_or(0));
            }
            None => {}
        }
        if let Some(budget) = budget
            && budget < reasoning_tokens + text_tokens
        {
            reasoning_tokens = reasoning_tokens.min(budget);
            text_tokens = budget - reasoning_tokens;
            ending = Ending::Length;
        }

        let input_tokens: usize = history.iter().map(|(_, text)| text.len().div_ceil(BYTES_PER_TOKEN)).sum();
        Ok(Self {
            agent_actions: AgentActions {
                tools: steering.tool.unwrap_or(0),
                approvals: steering.approve.unwrap_or(0),
                questions: steering.ask.unwrap_or(0),
                exit_code: steering.exit.unwrap_or(0),
            },
            ending,
            usage: Usage {
                input_tokens: Some(input_tokens as u64),
                output_tokens: Some(u64::from(reasoning_tokens + text_tokens)),
                ..Usage::default()
            },
            reasoning_tokens,
            text_tokens,
            words,
            time_to_first_token: Duration::from_millis(
                steering.ttft_ms.unwrap_or(DEFAULT_MS_TO_FIRST_TOKEN).into(),
            ),
            time_between_tokens: Duration::from_millis(
                steering.itl_ms.unwrap_or(DEFAULT_MS_BETWEEN_TOKENS).into(),
            ),
        })
    }

    /// Whether the answer is the default greeting, because the prompt asked for no numbered tokens.
    pub fn is_greeting(&self) -> bool {
        matches!(self.words, Words::Greeting(_))
    }

    /// Yields the tokens on a fixed schedule, so that one late token does not delay the rest.
    /// If the script stalls, the stream never ends.
    pub fn play(&self) -> impl Stream<Item = (Channel, String)> + use<> {
        let script = self.clone();
        let first_due = Instant::now() + self.time_to_first_token;
        let tokens = stream::iter(0..self.reasoning_tokens + self.text_tokens).then(move |index| {
            let due = first_due + script.time_between_tokens * index;
            let token = script.token(index);
            async move {
                if due > Instant::now() {
                    sleep_until(due).await;
                } else {
                    // An answer with no delay must still let the thread's other tasks run.
                    tokio::task::coop::consume_budget().await;
                }
                token
            }
        });
        // Waiting for one item of a pending stream never ends, and waiting for none ends at once.
        let items_to_await = if self.ending == Ending::Stall { 1 } else { 0 };
        tokens.chain(stream::pending().take(items_to_await))
    }

    /// The token at `index`, counting the reasoning first and then the text.
    fn token(&self, index: u32) -> (Channel, String) {
        let Some(text_index) = index.checked_sub(self.reasoning_tokens) else {
            return (Channel::Reasoning, format!("r{} ", index + 1));
        };
        let text = match &self.words {
            Words::Numbered { offset, count, is_complete } => {
                let number = text_index + 1;
                let end = if *is_complete && number == *count { '.' } else { ' ' };
                format!("t{}{end}", offset.saturating_add(number))
            }
            Words::Greeting(words) => words[text_index as usize].clone(),
        };
        (Channel::Text, text)
    }
}

impl Words {
    fn count(&self) -> u32 {
        match self {
            Self::Numbered { count, .. } => *count,
            Self::Greeting(words) => words.len() as u32,
        }
    }
}

impl CutAnswer {
    /// Looks back through the cut answers just before the last message, for the prompt that began them.
    fn find(history: &[(Role, &str)]) -> Option<Self> {
        let (_, earlier) = history.split_last()?;
        // Each exchange is a user message and its answer, the latest first.
        for (cuts, exchange) in (1..).zip(earlier.rchunks_exact(2)) {
            let (_, prompt) = exchange[0];
            let (_, answer) = exchange[1];
            // A complete answer ends in a full stop, and a cut one in a space.
            if !answer.ends_with(' ') {
                return None;
            }
            if let Ok(steering) = Steering::read(prompt)
                && !steering.is_empty()
            {
                return steering.truncate.is_some().then_some(Self { steering, cuts });
            }
        }
        None
    }
}

fn greeting(prompt: &str) -> String {
    format!(
        "This is greenroom's simulator, not a model. You wrote: “{}”. Steer it with words such as \
         `tokens=50`, `reasoning=5` or `fail=upstream`, or add a real provider in Settings or with `--provider`.",
        shorten(prompt.trim(), MAX_QUOTED_CHARS)
    )
}
