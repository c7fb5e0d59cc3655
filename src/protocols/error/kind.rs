//! Decides the kind of a provider's error from its status and its words.

use std::sync::LazyLock;

use regex::Regex;

use super::pattern::pattern;
use crate::model::TurnErrorKind;

/// How to recognise one kind of error. An error is of this `kind` if either its status or its words match.
struct ErrorPattern {
    kind: TurnErrorKind,
    matches_status: fn(u16) -> bool,
    words: Regex,
}

impl ErrorPattern {
    /// `words` is a regular expression that may be split over indented lines.
    fn new(kind: TurnErrorKind, matches_status: fn(u16) -> bool, words: &str) -> Self {
        let one_line: String = words.lines().map(str::trim_start).collect();
        Self { kind, matches_status, words: pattern(&one_line) }
    }
}

/// The kind of an error whose whole text, in lower case, is `text`. The first pattern that matches wins.
pub fn classify(status: Option<u16>, text: &str) -> TurnErrorKind {
    static PATTERNS: LazyLock<Vec<ErrorPattern>> = LazyLock::new(error_patterns);
    let may_be_quota = !is_brief_rate_limit(status, text);
    for candidate in
        PATTERNS.iter().filter(|candidate| may_be_quota || candidate.kind != TurnErrorKind::Quota)
    {
        if status.is_some_and(candidate.matches_status) || candidate.words.is_match(text) {
            return candidate.kind;
        }
    }
    TurnErrorKind::Upstream
}

/// Whether the error is a limit that lifts within a minute. Such an error may advertise credits or call
/// itself a usage limit, and so read like a quota.
fn is_brief_rate_limit(status: Option<u16>, text: &str) -> bool {
    static BRIEF_LIMIT_WORDS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"rate[ _]limit[ _](reached|exceeded)|per[ -](minute|second)"));
    // `perday` is from the names of Gemini's daily quotas, such as `RequestsPerDayPerModel`.
    status == Some(429)
        && BRIEF_LIMIT_WORDS.is_match(text)
        && !text.contains("perday")
        && !text.contains("insufficient")
}

/// The patterns, in the order in which they are tried.
fn error_patterns() -> Vec<ErrorPattern> {
    // "Quota" and "billing" alone prove nothing: Gemini and Groq use those words for rate limits too. The
    // Chinese phrases mean "insufficient balance" and "in arrears".
    let quota = r"insufficient[ _](quota|balance|credit|funds)|billing_(error|hard_limit|not_active)
        |\b(balance|credits?|funds|(spend|spending|usage|billing) (limit|cap)s?)\b[^.\n]{0,40}
        (exhausted|used up|spent|exceeded|too low|not enough|depleted|insufficient|reached|run out)
        |(reached|exceeded|hit|used all)[^.\n]{0,40}\b(credits|(spend|spending|usage) (limit|cap))
        |\b(out of|no|not enough|requires more) (credits?|funds|balance)\b|budget_exceeded|arrearage|余额不足|欠费|[a-z]perday";
    let auth = r"api[ _-]?key[^.\n]{0,24}(invalid|not valid|expired|missing|revoked|disabled|incorrect)
        |(invalid|incorrect|expired|missing|wrong)[ _](x-)?api[ _-]?key
        |authentication_error|permission_error|unauthenticated|unauthorized";
    let rate = r"rate_limit_(exceeded|error)|too[ _]many[ _]requests|rate limit (reached|exceeded)";
    // The Chinese phrases mean "input too long" and "context length".
    let overflow = r"context[ _](length|size|window|limit)|maximum (context|prompt length|input length)
        |(prompt|input|context|conversation|messages?) (is |are )?too (long|large)
        |input token count[^.\n]{0,30}exceeds|model token limit|range of input length|输入过长|上下文长度";
    let filter =
        r"content_filter|responsibleaipolicyviolation|content_policy_violation|data_inspection_failed";
    let missing = r"not_found_error|model_not_found|unexpected endpoint or method";
    let upstream = r"overloaded_error|\bapi_error|server_error";
    let invalid = "invalid_request_error|invalid_?parameter";
    vec![
        ErrorPattern::new(TurnErrorKind::Quota, |status| status == 402, quota),
        ErrorPattern::new(TurnErrorKind::Auth, |status| matches!(status, 401 | 403), auth),
        ErrorPattern::new(TurnErrorKind::RateLimit, |status| status == 429, rate),
        ErrorPattern::new(TurnErrorKind::ContextOverflow, |_| false, overflow),
        ErrorPattern::new(TurnErrorKind::ContentFilter, |_| false, filter),
        ErrorPattern::new(TurnErrorKind::NotFound, |status| status == 404, missing),
        ErrorPattern::new(TurnErrorKind::Upstream, |status| matches!(status, 408 | 500..), upstream),
        ErrorPattern::new(TurnErrorKind::BadRequest, |status| matches!(status, 400..500), invalid),
    ]
}
