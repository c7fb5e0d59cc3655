//! Reads the `name=value` words with which a prompt steers the simulator. `docs/simulator.md` lists them.

use super::ending::{Ending, SimulatedError};

/// The largest number that a steering word may give.
const MAX_NUMBER: u32 = 1_000_000;

/// The steering words of one prompt. Each field is named after its word.
#[derive(Default, PartialEq)]
pub struct Steering {
    /// How many numbered tokens the answer has.
    pub tokens: Option<u32>,
    /// How many tokens of reasoning come first.
    pub reasoning: Option<u32>,
    /// The time to the first token.
    pub ttft_ms: Option<u32>,
    /// The time between tokens (inter-token latency).
    pub itl_ms: Option<u32>,
    /// How many times the answer is cut for length.
    pub truncate: Option<u32>,
    /// The largest limit on output tokens that a request may state without being rejected.
    pub cap: Option<u32>,
    /// How the request fails.
    pub fail: Option<Ending>,
    /// How many tokens come before the failure.
    pub after: Option<u32>,
    /// How many tools an agent runs.
    pub tool: Option<u32>,
    /// How many approvals an agent asks for.
    pub approve: Option<u32>,
    /// How many questions an agent asks.
    pub ask: Option<u32>,
    /// The status with which an agent's commands exit.
    pub exit: Option<u32>,
}

impl Steering {
    /// Reads the steering words anywhere in `prompt`. A known name with a bad value is an error.
    pub fn read(prompt: &str) -> Result<Self, SimulatedError> {
        let mut steering = Self::default();
        for (name, value) in prompt.split_whitespace().filter_map(|word| word.split_once('=')) {
            let value = value.trim_end_matches(|character: char| character.is_ascii_punctuation());
            let field = match name {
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
                    steering.fail = Some(read_failure(value)?);
                    continue;
                }
                _ => continue,
            };
            match value.parse() {
                Ok(number) if number <= MAX_NUMBER => *field = Some(number),
                _ => {
                    let message = format!("`{name}=` takes a whole number up to a million");
                    return Err(SimulatedError::bad_request(message));
                }
            }
        }
        Ok(steering)
    }

    /// Whether the prompt had no steering words.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The ending that `fail=NAME` asks for.
fn read_failure(name: &str) -> Result<Ending, SimulatedError> {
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
            let message = format!("`fail=` takes {names}, content_filter, cut or stall");
            return Err(SimulatedError::bad_request(message));
        }
    };
    let message = "The simulator failed as the prompt asked".into();
    Ok(Ending::Error(SimulatedError { status, code, message }))
}
