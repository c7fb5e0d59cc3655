//! Reads a provider's error for the change that would make the same request acceptable: a field to leave
//! out, or a smaller output budget. `negotiate` applies the change.
//!
//! The *budget* is the limit on output tokens that a request states. A *cap* is a model's own maximum for it.
//! The *window* is the model's context window, which the prompt and the budget share. `Label` finds a number
//! in an error by the words beside it.

mod numbers;

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::params::RequestParams;
use crate::model::{Overflow, TurnErrorKind};
use crate::protocols::error::{ProviderError, Retry, pattern};
use numbers::Label;

/// Tokens that are kept free, because providers count some tokens of message formatting that their errors do
/// not mention.
const MARGIN_TOKENS: u32 = 32;
/// A budget below this is not worth a request.
const MIN_BUDGET: u32 = 64;
/// The budget to try when an error says that ours is too large, but names no limit.
const GUESSED_CAP: u32 = 16_384;
/// How far, in bytes, a field's name may be from words that clearly say that a field is unknown.
const CLEAR_COMPLAINT_REACH: usize = 120;
/// As [`CLEAR_COMPLAINT_REACH`], for vaguer words, which could also be about something else.
const VAGUE_COMPLAINT_REACH: usize = 16;
/// The most complaints that are examined in one error, which bounds the work on a long one.
const MAX_COMPLAINTS: usize = 16;

/// What to change before a rejected request is sent again.
#[derive(Clone, Debug, PartialEq)]
pub enum Correction {
    /// Rename or drop this field, which the provider does not know.
    Field(String),
    /// Lower the budget to the model's own limit on output, which holds for every prompt.
    Cap(u32),
    /// Lower the budget to this, for the present prompt only.
    Shrink(ShrinkCause, u32),
    /// No budget helps, and neither does waiting.
    Hopeless,
}

/// What made a budget too large for one prompt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ShrinkCause {
    /// The prompt and the budget together exceed the context window.
    Window,
    /// As `Window`, but the error gives only this lower bound on the prompt's size. Halving the budget brings
    /// a new bound, which counts as a new cause, so the halving can repeat.
    WindowBound(u32),
    /// The budget alone is as large as the window.
    WholeWindow,
    /// The request is larger than a whole minute's allowance of tokens.
    Allowance,
    /// The account cannot pay for so long an answer.
    Credit,
}

/// Words that clearly say that a field is not known. The Chinese means "not supported".
static CLEAR_COMPLAINT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"unsupported|unrecogni[sz]ed|extra_forbidden|deprecated|不支持",
        r"|(unknown|unexpected|extra|no such|not a valid)[ _](input|param|field|arg|key|name|propert|option)",
        r"|(not|n't|no longer) (be )?(support|permitted|allowed|recogni[sz]ed|accept)|additional propert",
    ))
});
/// Words that say that a field is not known, but only in a bad-request error that does not talk about a
/// value.
static VAGUE_COMPLAINT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(invalid (param|field|arg)\w*|unknown|unexpected|forbidden|not found|not available|(cannot|can't) be (used|set))",
    )
});
/// Words that object to a field's value, and so show that the field itself is known.
static ABOUT_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"too (large|big|high|long)|exceed|greater|less than|range|at most|must be|should be")
});
/// The names that servers give the budget field.
static BUDGET_FIELD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"max_?((output|completion|new)_?)?tokens|max_gen_len|num_predict"));
/// The budget in ordinary words. The Chinese means "maximum output".
static BUDGET_WORDS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"max(imum)?[ -]((new|generated) )?tokens?|(output|completion)[_ ](tokens?|length)|最大输出")
});
/// The prompt and the budget, in either order, and then the window: `5000 + 8192 > 9000`.
static SUM_OVER_WINDOW: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(\d+) ?\+ ?(\d+)(?: ?= ?\d+)? ?> ?(\d+)"));

/// What to change in `params`, which the provider has just rejected with `error`.
pub fn correct(error: &ProviderError, params: &RequestParams) -> Option<Correction> {
    let message = &numbers::without_separators(&error.full_text);
    let budget = params.sent_budget();
    match error.kind {
        TurnErrorKind::Quota => shrink(ShrinkCause::Credit, Label::Affordable.first(message)?, budget?),
        TurnErrorKind::RateLimit => over_allowance(message, budget),
        TurnErrorKind::Auth | TurnErrorKind::ContentFilter => None,
        // If the provider says when to try again, the error is transient, whatever its words.
        _ if matches!(error.retry, Retry::After(_)) => None,
        kind => unknown_field(message, params, kind).or_else(|| smaller_budget(message, budget?, kind)),
    }
}

/// What `error` says about the size of the prompt, or `None` if the request was not rejected for its size.
pub fn overflow(error: &ProviderError) -> Option<Overflow> {
    if error.kind != TurnErrorKind::ContextOverflow && error.status != Some(413) {
        return None;
    }
    let message = &numbers::without_separators(&error.full_text);
    // `room` is the share of the request that would have fitted, from 0 to 1.
    let room = Label::Window.first(message).and_then(|window| {
        let mut sizes = Label::Prompt.all(message).chain(Label::Requested.all(message));
        let prompt = sizes.find(|&size| size > window)?;
        Some(f64::from(window) / f64::from(prompt))
    });
    Some(Overflow { room })
}

/// A place in an error where it says that some field is not known.
struct Complaint {
    place: Range<usize>,
    /// How far from it the field's name may be, in bytes.
    reach: usize,
}

/// Blames the field of the request whose name is closest to a word such as "unsupported".
fn unknown_field(message: &str, params: &RequestParams, kind: TurnErrorKind) -> Option<Correction> {
    let mut complaints = Vec::new();
    for found in CLEAR_COMPLAINT.find_iter(message) {
        complaints.push(Complaint { place: found.range(), reach: CLEAR_COMPLAINT_REACH });
    }
    if kind == TurnErrorKind::BadRequest && !ABOUT_VALUE.is_match(message) {
        for found in VAGUE_COMPLAINT.find_iter(message) {
            complaints.push(Complaint { place: found.range(), reach: VAGUE_COMPLAINT_REACH });
        }
    }
    complaints.truncate(MAX_COMPLAINTS);

    // "An unsupported max_tokens above 8192" objects to the budget's size, and not to its field.
    let is_about_size = numbers::stated_cap(message, params.budget).is_some();
    let mut suspects = Vec::new();
    // Each candidate is a `field` that could be renamed or dropped, with a word (`mention`) by which an error
    // may point to it.
    for candidate in params.negotiable() {
        if is_about_size && params.is_budget(candidate.field) {
            continue;
        }
        if let Some(distance) = distance_to_complaint(message, candidate.mention, &complaints) {
            suspects.push((distance, candidate.field));
        }
    }
    let (_, closest) = suspects.into_iter().min()?;
    Some(Correction::Field(closest.to_owned()))
}

/// The shortest distance between `name`, as a whole word of `message`, and a complaint that reaches it.
fn distance_to_complaint(message: &str, name: &str, complaints: &[Complaint]) -> Option<usize> {
    let name = name.to_lowercase();
    let is_word_character = |character: char| character.is_ascii_alphanumeric() || character == '_';
    let mut distances = Vec::new();
    for (start, _) in message.match_indices(&name) {
        let end = start + name.len();
        if message[..start].ends_with(is_word_character) || message[end..].starts_with(is_word_character) {
            continue;
        }
        for Complaint { place, reach } in complaints {
            let distance = place.start.abs_diff(end).min(place.end.abs_diff(start));
            if distance <= *reach {
                distances.push(distance);
            }
        }
    }
    distances.into_iter().min()
}

/// A budget that would fit, if `message` says that `budget` is too large.
fn smaller_budget(message: &str, budget: u32, kind: TurnErrorKind) -> Option<Correction> {
    if let Some(sum) = SUM_OVER_WINDOW.captures(message) {
        let (_, digits) = sum.extract();
        let [first, second, window] = digits.map(|number| number.parse().unwrap_or(u32::MAX));
        let prompt = if first == budget { second } else { first };
        return fit_beside_prompt(ShrinkCause::Window, window, prompt, budget);
    }
    // A server error counts only if it names the budget field. An outage can be worded in any way, and ends
    // by itself, so a wrong correction would seem to have worked, and would be remembered.
    let is_server_error = kind == TurnErrorKind::Upstream;
    let quotes_budget = numbers::standalone(message).any(|(_, number)| number == budget);
    let is_about_budget = BUDGET_FIELD.is_match(message)
        || (!is_server_error && (BUDGET_WORDS.is_match(message) || quotes_budget));

    match (Label::Window.first(message), prompt_size(message, budget)) {
        // vLLM reports only the smallest prompt that would overflow: the window less the budget, plus one.
        (Some(window), Some(prompt))
            if is_about_budget && message.contains("at least") && prompt <= window =>
        {
            shrink(ShrinkCause::WindowBound(prompt), (budget / 2).min(window - prompt), budget)
        }
        (Some(window), Some(prompt)) => fit_beside_prompt(ShrinkCause::Window, window, prompt, budget),
        _ if !is_about_budget => None,
        // The window has no label, as in "inputs + max_new_tokens must be <= 4096".
        (None, Some(prompt)) => {
            let known = [budget, prompt, prompt.saturating_add(budget)];
            let stated = numbers::standalone(message).map(|(_, number)| number);
            let window = stated.filter(|number| !known.contains(number)).max()?;
            fit_beside_prompt(ShrinkCause::Window, window, prompt, budget)
        }
        (Some(window), None) if window <= budget => shrink(ShrinkCause::WholeWindow, window / 2, budget),
        (_, None) => match numbers::stated_cap(message, budget) {
            // In an overflow the number may be the size of this prompt, so it is not remembered as a cap.
            cap if kind == TurnErrorKind::ContextOverflow => {
                shrink(ShrinkCause::Window, cap.unwrap_or(budget / 2), budget)
            }
            Some(cap) => Some(Correction::Cap(cap)),
            None if !is_server_error && GUESSED_CAP < budget => Some(Correction::Cap(GUESSED_CAP)),
            None => None,
        },
    }
}

/// The size of the prompt, as `message` states it or as it follows from the stated total.
fn prompt_size(message: &str, budget: u32) -> Option<u32> {
    if let Some(stated) = Label::Prompt.all(message).find(|&size| size != budget && size > 0) {
        return Some(stated);
    }
    let total = Label::Requested.all(message).find(|&total| total > budget)?;
    Some(total - budget)
}

/// Corrects a request that is larger than a whole minute's allowance, for which waiting would never help.
/// Groq and OpenAI count the budget against that allowance.
fn over_allowance(message: &str, budget: Option<u32>) -> Option<Correction> {
    let limit = Label::Limit.first(message)?;
    let requested = Label::Requested.first(message)?;
    if requested <= limit {
        return None;
    }
    let smaller = budget.and_then(|budget| {
        let prompt = requested.checked_sub(budget)?;
        fit_beside_prompt(ShrinkCause::Allowance, limit, prompt, budget)
    });
    Some(smaller.unwrap_or(Correction::Hopeless))
}

/// Shrinks `budget` to what `prompt` leaves of `limit`. All three are in tokens.
fn fit_beside_prompt(cause: ShrinkCause, limit: u32, prompt: u32, budget: u32) -> Option<Correction> {
    shrink(cause, limit.checked_sub(prompt)?.checked_sub(MARGIN_TOKENS)?, budget)
}

/// Shrinks `budget` to `smaller`, if that really is smaller and is still worth a request.
fn shrink(cause: ShrinkCause, smaller: u32, budget: u32) -> Option<Correction> {
    (MIN_BUDGET..budget).contains(&smaller).then_some(Correction::Shrink(cause, smaller))
}

#[cfg(test)]
mod tests;
