//! Error messages of the kinds that servers send, and the correction that each calls for.

use serde_json::json;

use super::Correction::{Cap, Field, Hopeless, Shrink};
use super::*;
use crate::protocols::llm::chat::Chat;
use crate::protocols::llm::protocol::LlmProtocol;

#[track_caller]
fn check(status: u16, message: &str, expected: impl Into<Option<Correction>>) {
    let extra = json!({"reasoning": {"effort": "low"}});
    let params = Chat::default_params().with_extra_body(extra.as_object().unwrap()).unwrap();
    let body = json!({"error": {"message": message, "code": "20015"}}).to_string();
    assert_eq!(
        correct(&ProviderError::from_response(status, &Default::default(), &body), &params),
        expected.into()
    );
}

#[test]
fn the_field_nearest_to_the_complaint_is_given_up() {
    check(400, "Unknown name \"stream_options\"", Field("stream_options".into()));
    check(
        400,
        "For reasoning models of this family, max_tokens is not supported",
        Field("max_tokens".into()),
    );
    check(400, "Unrecognized request argument: reasoning", Field("reasoning".into()));
    check(400, "Unsupported parameter: reasoning_effort", None);
}

#[test]
fn a_cap_is_the_largest_free_standing_number_below_the_budget() {
    check(400, "max_tokens above 8,192 is not supported", Cap(8192));
    check(400, "max_tokens or max_completion_tokens must be at most 4096 for m-2507", Cap(4096));
    check(400, "expected a value <= 12288, but got 32768 instead", Cap(12288));
    check(422, "max_tokens must be in 1-2048, see https://docs.test/errors/9001", Cap(2048));
    check(400, "max_tokens参数非法：限制数值范围[1,4095]", Cap(4095));
    check(400, "Error code: 400 - max_tokens is too large for model-0613", Cap(16384));
}

#[test]
fn an_exclusive_bound_is_one_too_many() {
    check(400, "maxOutputTokens goes from 1 (inclusive) to 8193 (exclusive)", Cap(8192));
    check(400, "max_tokens must be less than 4096", Cap(4095));
    check(400, "max_tokens must be in [1, 32768)", Cap(32767));
    check(400, "max_tokens must be less than or equal to `4096`", Cap(4096));
}

#[test]
fn a_budget_that_overflows_the_window_shrinks_to_what_the_prompt_leaves() {
    let left = |window: u32, prompt: u32| Shrink(ShrinkCause::Window, window - prompt - MARGIN_TOKENS);
    let sum = "maximum context length is 32768 tokens. You requested about 32790 tokens";
    check(400, &format!("{sum} (22 of text input, 32768 in the output)"), left(32768, 22));
    check(400, sum, left(32768, 22));
    check(400, "context length is 40000 tokens and your request has 24235 input tokens", left(40000, 24235));
    check(
        422,
        "inputs + max_new_tokens must be <= 4096. Given: 900 `inputs` tokens and 32768",
        left(4096, 900),
    );
    check(
        400,
        "max_tokens=32768 cannot exceed max_model_len=max_total_tokens=8192",
        Shrink(ShrinkCause::WholeWindow, 4096),
    );
}

#[test]
fn no_budget_helps_a_prompt_that_fills_the_window() {
    check(400, "context length is 8192 tokens (8170 in the messages, 32768 in the completion)", None);
    check(400, "context length is 8192 tokens, but your messages resulted in 9000 tokens", None);
    check(400, "request (5031 tokens) exceeds the available context size (2048 tokens)", None);
}

#[test]
fn a_budget_beyond_the_allowance_or_the_credit_shrinks_rather_than_waits() {
    check(429, "Request too large (TPM): Limit 8000, Requested 32979", Shrink(ShrinkCause::Allowance, 7757));
    check(429, "Request too large (TPM): Limit 8000, Requested 52979", Hopeless);
    check(
        402,
        "You requested up to 32768 tokens, but can only afford 27342",
        Shrink(ShrinkCause::Credit, 27342),
    );
}

#[test]
fn milder_words_count_close_to_a_field_or_to_a_key_inside_it() {
    let stream_options = || Field("stream_options".into());
    check(400, "Invalid parameter: stream_options", stream_options());
    check(422, "stream_options: field not found", stream_options());
    check(400, "Unknown parameter: include_usage", stream_options());
    check(400, "max_tokens cannot be used here, use max_completion_tokens", Field("max_tokens".into()));
    check(400, "Invalid parameter: max_tokens is too large", Cap(16384));
}

#[test]
fn a_prompt_size_is_never_taken_for_a_cap() {
    let left = |window: u32, prompt: u32| Shrink(ShrinkCause::Window, window - prompt - MARGIN_TOKENS);
    check(400, "A 3000-token prompt plus max_tokens does not fit the 16384-token window", left(16384, 3000));
    check(400, "Context length 40000 exceeded: prompt occupies 20000, max_tokens 32768", left(40000, 20000));
    check(400, "Context length 40000 exceeded by 20000 and max_tokens", Shrink(ShrinkCause::Window, 20000));
}

#[test]
fn an_outage_is_not_read_as_a_rejected_request() {
    check(503, "Overloaded: 512 requests queued, cannot reserve output tokens", None);
    check(503, "Unexpected failure in the reasoning backend", None);
    check(500, "wrapped: max_tokens must be at most 4096", Cap(4096));
}

#[test]
fn an_ordinary_rate_limit_is_no_cap() {
    check(429, "Limit 60000, Used 50000, Requested 32979", None);
    check(429, "Over 8,000 output tokens per minute. Lower max_tokens or wait.", None);
}
