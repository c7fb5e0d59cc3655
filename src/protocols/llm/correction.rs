//! Reads a refusal for what would make the same request acceptable.
//!
//! Servers word refusals as they like, so numbers are found by the words beside them.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

use super::params::RequestParams;
use crate::model::{Overflow, TurnErrorKind};
use crate::protocols::error::{ProviderError, Retry, pattern};

/// Providers count a few tokens of framing that their error leaves out.
const MARGIN: u32 = 32;
/// A budget below this is not worth a request.
const LEAST_BUDGET: u32 = 64;
const LEAST_CAP: u32 = 256;
const GUESSED_CAP: u32 = 16_384;

#[derive(Clone, Debug, PartialEq)]
pub enum Correction {
    /// The provider does not know this field.
    Field(String),
    /// The model's own limit on output, which holds for every prompt.
    Cap(u32),
    /// A budget that fits this prompt only.
    Shrink(ShrinkCause, u32),
    /// No budget helps, and neither does waiting.
    Hopeless,
}

/// What made a budget too large for one prompt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ShrinkCause {
    /// Prompt and budget together exceed the context window.
    Window,
    /// The same, with only a lower bound for the prompt. Each halving brings a new bound.
    WindowBound(u32),
    /// The budget alone is as large as the window.
    WholeWindow,
    /// The request is larger than a whole minute's allowance of tokens.
    Allowance,
    /// The account cannot pay for so long an answer.
    Credit,
}

/// Words that may stand between a label and its number.
const FILLER: &str = r#"(?:[\s:=(`'"_]|tokens?|length|size|count|is|has|have|of|only|was|contains?|resulted in|uses?|occupies|takes|needs|requires|too long|at least|about|approximately|a total)*"#;

/// Says outright that a field is not known.
static COMPLAINT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"unsupported|unrecogni[sz]ed|extra_forbidden|deprecated|不支持",
        r"|(unknown|unexpected|extra|no such|not a valid)[ _](input|param|field|arg|key|name|propert|option)",
        r"|(not|n't|no longer) (be )?(support|permitted|allowed|recogni[sz]ed|accept)|additional propert",
    ))
});
/// Means the same only in a refusal, close to the field's name, and with no talk of its value.
static OBJECTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\b(invalid (param|field|arg)\w*|unknown|unexpected|forbidden|not found|not available|(cannot|can't) be (used|set))",
    )
});
static ABOUT_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"too (large|big|high|long)|exceed|greater|less than|range|at most|must be|should be")
});
static BUDGET_FIELD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"max_?((output|completion|new)_?)?tokens|max_gen_len|num_predict"));
static BUDGET_WORDS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"max(imum)?[ -]((new|generated) )?tokens?|(output|completion)[_ ](tokens?|length)|最大输出")
});
static SUM: LazyLock<Regex> = LazyLock::new(|| pattern(r"(\d+) ?\+ ?(\d+)(?: ?= ?\d+)? ?> ?(\d+)"));
static WINDOW: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"(?:context(?:[ _](?:length|window|size|limit))?|window|max_(?:model|seq)_len|max_total_tokens|n_ctx|model token limit){FILLER}(\d+)|(\d+)[ -]tokens? (?:context|window)"
    ))
});
static PROMPT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"(\d+)[ -](?:tokens? )?(?:(?:in|from|of|for) )?(?:the |your )?(?:text )?`?(?:message|prompt|input)|(?:prompt|input|message)s?{FILLER}(\d+)"
    ))
});
static REQUESTED: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"(?:requested|total){FILLER}(\d+)")));
static LIMIT: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"limit{FILLER}(\d+)")));
static AFFORDABLE: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"afford{FILLER}(\d+)")));

/// What to change in `terms`, which the provider has just refused with `fault`.
pub fn correct(fault: &ProviderError, terms: &RequestParams) -> Option<Correction> {
    let prose = &plain_numbers(&fault.prose);
    let budget = terms.sent_budget();
    match fault.kind {
        TurnErrorKind::Quota => shrink(ShrinkCause::Credit, labelled(&AFFORDABLE, prose).next()?, budget?),
        TurnErrorKind::RateLimit => over_allowance(prose, budget),
        TurnErrorKind::Auth | TurnErrorKind::ContentFilter => None,
        // A wait that the provider names shows a passing fault, whatever its words.
        _ if matches!(fault.retry, Retry::After(_)) => None,
        _ => unknown_field(prose, terms, fault.kind).or_else(|| too_large(prose, budget?, fault.kind)),
    }
}

/// `None` unless the request was refused for its size.
pub fn overflow(fault: &ProviderError) -> Option<Overflow> {
    (fault.kind == TurnErrorKind::ContextOverflow || fault.status == Some(413)).then(|| {
        let prose = &plain_numbers(&fault.prose);
        let window = labelled(&WINDOW, prose).next();
        let sizes = labelled(&PROMPT, prose).chain(labelled(&REQUESTED, prose));
        let prompt = { sizes }.find(|&size| Some(size) > window);
        Overflow { room: window.zip(prompt).map(|(window, prompt)| f64::from(window) / f64::from(prompt)) }
    })
}

fn plain_numbers(prose: &str) -> Cow<'_, str> {
    static THOUSANDS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b\d{1,3}(,\d{3})+\b"));
    THOUSANDS.replace_all(prose, |number: &regex::Captures| number[0].replace(',', ""))
}

/// The sent field that stands closest to a word such as "unsupported".
fn unknown_field(prose: &str, terms: &RequestParams, kind: TurnErrorKind) -> Option<Correction> {
    let is_refusal = kind == TurnErrorKind::BadRequest && !ABOUT_VALUE.is_match(prose);
    let outright = COMPLAINT.find_iter(prose).map(|found| (found.range(), 120));
    let milder = OBJECTION.find_iter(prose).filter(|_| is_refusal).map(|found| (found.range(), 16));
    let complaints: Vec<_> = outright.chain(milder).take(16).collect();
    let distance = |name: &str| {
        let name = name.to_lowercase();
        let in_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let mentions = prose.match_indices(&name).map(|(at, _)| at..at + name.len());
        let mentions = mentions
            .filter(|at| !prose[..at.start].ends_with(in_word) && !prose[at.end..].starts_with(in_word));
        let gaps = mentions.flat_map(|at| {
            complaints
                .iter()
                .map(move |(c, reach)| (c.start.abs_diff(at.end).min(c.end.abs_diff(at.start)), *reach))
        });
        gaps.filter(|(gap, reach)| gap <= reach).map(|(gap, _)| gap).min()
    };
    // "An unsupported max_tokens above 8192" is about the size, not the field.
    let about_size = stated_cap(prose, terms.budget).is_some();
    let candidates = terms.negotiable().filter(|(_, field)| !(about_size && terms.is_budget(field)));
    let (_, field) = candidates.filter_map(|(name, field)| Some((distance(name)?, field))).min()?;
    Some(Correction::Field(field.to_owned()))
}

fn too_large(prose: &str, budget: u32, kind: TurnErrorKind) -> Option<Correction> {
    if let Some(sum) = SUM.captures(prose) {
        let [a, b, window] = sum.extract().1.map(|number| number.parse().unwrap_or(u32::MAX));
        return fit(ShrinkCause::Window, window, if a == budget { b } else { a }, budget);
    }
    // An outage is worded freely and then passes, so a misreading of one would be remembered as right.
    let is_refusal = kind != TurnErrorKind::Upstream;
    let about_budget = BUDGET_FIELD.is_match(prose)
        || is_refusal && (BUDGET_WORDS.is_match(prose) || numbers(prose).any(|(_, number)| number == budget));
    let window = labelled(&WINDOW, prose).next();
    let prompt = labelled(&PROMPT, prose).find(|&size| size != budget && size > 0);
    let prompt =
        prompt.or_else(|| labelled(&REQUESTED, prose).find(|&n| n > budget).map(|total| total - budget));
    match (window, prompt) {
        // vLLM reports only the least prompt that would overflow: the window less the budget, plus one.
        (Some(window), Some(prompt)) if about_budget && prose.contains("at least") && prompt <= window => {
            shrink(ShrinkCause::WindowBound(prompt), (budget / 2).min(window - prompt), budget)
        }
        (Some(window), Some(prompt)) => fit(ShrinkCause::Window, window, prompt, budget),
        // An unlabelled window, as in "inputs + max_new_tokens must be <= 4096".
        (None, Some(prompt)) if about_budget => {
            let known = [budget, prompt, prompt.saturating_add(budget)];
            let window = numbers(prose).map(|(_, number)| number).filter(|n| !known.contains(n)).max()?;
            fit(ShrinkCause::Window, window, prompt, budget)
        }
        (Some(window), None) if about_budget && window <= budget => {
            shrink(ShrinkCause::WholeWindow, window / 2, budget)
        }
        (_, None) if about_budget => match (stated_cap(prose, budget), kind) {
            // The number may be the size of this prompt, so it is not kept as a cap.
            (cap, TurnErrorKind::ContextOverflow) => {
                shrink(ShrinkCause::Window, cap.unwrap_or(budget / 2), budget)
            }
            (Some(cap), _) => Some(Correction::Cap(cap)),
            (None, _) => (is_refusal && GUESSED_CAP < budget).then_some(Correction::Cap(GUESSED_CAP)),
        },
        _ => None,
    }
}

/// Groq and OpenAI count the budget against the tokens allowed per minute.
fn over_allowance(prose: &str, budget: Option<u32>) -> Option<Correction> {
    let (limit, requested) = (labelled(&LIMIT, prose).next()?, labelled(&REQUESTED, prose).next()?);
    let smaller = || fit(ShrinkCause::Allowance, limit, requested.checked_sub(budget?)?, budget?);
    (requested > limit).then(|| smaller().unwrap_or(Correction::Hopeless))
}

fn fit(cause: ShrinkCause, room: u32, prompt: u32, budget: u32) -> Option<Correction> {
    shrink(cause, room.checked_sub(prompt)?.checked_sub(MARGIN)?, budget)
}

fn shrink(cause: ShrinkCause, smaller: u32, budget: u32) -> Option<Correction> {
    (LEAST_BUDGET..budget).contains(&smaller).then_some(Correction::Shrink(cause, smaller))
}

/// The largest number that could be a limit below `budget`.
fn stated_cap(prose: &str, budget: u32) -> Option<u32> {
    static STATUS: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)(^|code|status|http|error)\W{0,4}\z"));
    static BELOW: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(<|>=|(less|fewer|smaller|lower) than|below|under|小于)[\s`'\x22]*$"));
    static EXCLUSIVE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\W{0,3}exclusive"));
    let before = |at: usize| &prose[prose.floor_char_boundary(at.saturating_sub(24))..at];
    let bounds = numbers(prose)
        .filter(|(at, number)| !((400..600).contains(number) && STATUS.is_match(before(at.start))))
        .map(|(at, number)| {
            let (before, after) = (before(at.start), &prose[at.end..]);
            let half_open = after.starts_with(')') && before.trim_end().ends_with(',');
            let exclusive = half_open || BELOW.is_match(before) || EXCLUSIVE.is_match(after);
            number.saturating_sub(exclusive.into())
        });
    bounds.filter(|cap| (LEAST_CAP..budget).contains(cap)).max()
}

/// The numbers that stand alone: not digits in a model's name, an id or a link.
fn numbers(prose: &str) -> impl Iterator<Item = (std::ops::Range<usize>, u32)> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"https?://\S+|[a-z0-9]+(?:[-_./@][a-z0-9]+)*"));
    WORD.find_iter(prose).filter_map(|word| {
        // "1-8192" is a range, whose top counts.
        let digits = word.as_str().trim_start_matches("1-").trim_end_matches(".0");
        Some((word.range(), digits.parse().ok()?))
    })
}

/// The numbers that `pattern` captures, in order.
fn labelled<'a>(pattern: &'a Regex, prose: &'a str) -> impl Iterator<Item = u32> + 'a {
    pattern
        .captures_iter(prose)
        .filter_map(|found| found.iter().skip(1).flatten().next()?.as_str().parse().ok())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Correction::*;
    use super::*;
    use crate::protocols::llm::chat::Chat;
    use crate::protocols::llm::stream::Wire;

    #[track_caller]
    fn check(status: u16, message: &str, expected: impl Into<Option<Correction>>) {
        let extra = json!({"reasoning": {"effort": "low"}});
        let terms = Chat::terms().with_extra_body(extra.as_object().unwrap()).unwrap();
        let body = json!({"error": {"message": message, "code": "20015"}}).to_string();
        assert_eq!(
            correct(&ProviderError::refusal(status, &Default::default(), &body), &terms),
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
        let left = |window: u32, prompt: u32| Shrink(ShrinkCause::Window, window - prompt - MARGIN);
        let sum = "maximum context length is 32768 tokens. You requested about 32790 tokens";
        check(400, &format!("{sum} (22 of text input, 32768 in the output)"), left(32768, 22));
        check(400, sum, left(32768, 22));
        check(
            400,
            "context length is 40000 tokens and your request has 24235 input tokens",
            left(40000, 24235),
        );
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
        check(
            429,
            "Request too large (TPM): Limit 8000, Requested 32979",
            Shrink(ShrinkCause::Allowance, 7757),
        );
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
        let left = |window: u32, prompt: u32| Shrink(ShrinkCause::Window, window - prompt - MARGIN);
        check(
            400,
            "A 3000-token prompt plus max_tokens does not fit the 16384-token window",
            left(16384, 3000),
        );
        check(
            400,
            "Context length 40000 exceeded: prompt occupies 20000, max_tokens 32768",
            left(40000, 20000),
        );
        check(
            400,
            "Context length 40000 exceeded by 20000 and max_tokens",
            Shrink(ShrinkCause::Window, 20000),
        );
    }

    #[test]
    fn an_outage_is_not_read_as_a_refusal() {
        check(503, "Overloaded: 512 requests queued, cannot reserve output tokens", None);
        check(503, "Unexpected failure in the reasoning backend", None);
        check(500, "wrapped: max_tokens must be at most 4096", Cap(4096));
    }

    #[test]
    fn an_ordinary_rate_limit_is_no_cap() {
        check(429, "Limit 60000, Used 50000, Requested 32979", None);
        check(429, "Over 8,000 output tokens per minute. Lower max_tokens or wait.", None);
    }
}
