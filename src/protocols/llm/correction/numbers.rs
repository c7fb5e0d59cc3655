//! Finds the sizes that a provider's error message states.
//!
//! Servers word their errors as they like, so each number is recognised by the words beside it. Every
//! function here takes a message in lower case that has been through [`without_separators`].
//!
//! The *budget* is the limit on output tokens that a request states. A *cap* is a model's own maximum for it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::protocols::error::pattern;

/// A smaller number than this is not taken for a model's limit on output.
const MIN_CAP: u32 = 256;
/// How many bytes before a number are searched for words that qualify it.
const LOOK_BEHIND: usize = 24;
/// Words and punctuation that may stand between a label and its number.
const FILLER: &str = r#"(?:[\s:=(`'"_]|tokens?|length|size|count|is|has|have|of|only|was|contains?|resulted in|uses?|occupies|takes|needs|requires|too long|at least|about|approximately|a total)*"#;

/// A kind of number that an error may state, in tokens.
#[derive(Clone, Copy)]
pub enum Label {
    /// The model's context window.
    Window,
    /// The size of the prompt.
    Prompt,
    /// The prompt and the output budget together.
    Requested,
    /// A rate limit.
    Limit,
    /// How much output the account can still pay for.
    Affordable,
}

impl Label {
    /// The first number in `message` that has this label.
    pub fn first(self, message: &str) -> Option<u32> {
        self.all(message).next()
    }

    /// The numbers in `message` that have this label, in order.
    pub fn all(self, message: &str) -> impl Iterator<Item = u32> + '_ {
        self.pattern().captures_iter(message).filter_map(|captures| {
            let number = captures.iter().skip(1).flatten().next()?;
            number.as_str().parse().ok()
        })
    }

    /// A pattern with one group, for the number, in each of its alternatives.
    fn pattern(self) -> &'static Regex {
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
        static REQUESTED: LazyLock<Regex> =
            LazyLock::new(|| pattern(&format!(r"(?:requested|total){FILLER}(\d+)")));
        static LIMIT: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"limit{FILLER}(\d+)")));
        static AFFORDABLE: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"afford{FILLER}(\d+)")));
        match self {
            Self::Window => &WINDOW,
            Self::Prompt => &PROMPT,
            Self::Requested => &REQUESTED,
            Self::Limit => &LIMIT,
            Self::Affordable => &AFFORDABLE,
        }
    }
}

/// Writes `8,192` as `8192`.
pub fn without_separators(message: &str) -> Cow<'_, str> {
    static THOUSANDS: LazyLock<Regex> = LazyLock::new(|| pattern(r"\b\d{1,3}(,\d{3})+\b"));
    THOUSANDS.replace_all(message, |number: &Captures| number[0].replace(',', ""))
}

/// The numbers that stand alone, each with its place. Digits in a model's name, an id or a link do not count.
pub fn standalone(message: &str) -> impl Iterator<Item = (Range<usize>, u32)> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"https?://\S+|[a-z0-9]+(?:[-_./@][a-z0-9]+)*"));
    WORD.find_iter(message).filter_map(|word| {
        // "1-8192" is a range, of which the upper end counts.
        let digits = word.as_str().trim_start_matches("1-").trim_end_matches(".0");
        Some((word.range(), digits.parse().ok()?))
    })
}

/// The largest number in `message` that could be a limit on output below `budget`.
pub fn stated_cap(message: &str, budget: u32) -> Option<u32> {
    /// Text after which a number is an HTTP status.
    static BEFORE_STATUS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?m)(^|code|status|http|error)\W{0,4}\z"));
    /// Text after which a number is itself too large, as in "less than 4096". The Chinese means "less than".
    static BEFORE_EXCLUSIVE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(<|>=|(less|fewer|smaller|lower) than|below|under|小于)[\s`'\x22]*$"));
    static AFTER_EXCLUSIVE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^\W{0,3}exclusive"));
    let mut largest = None;
    for (place, number) in standalone(message) {
        let before =
            &message[message.floor_char_boundary(place.start.saturating_sub(LOOK_BEHIND))..place.start];
        let after = &message[place.end..];
        let is_http_status = (400..600).contains(&number) && BEFORE_STATUS.is_match(before);
        // An interval such as "[1, 4096)" leaves out its upper end.
        let ends_interval = after.starts_with(')') && before.trim_end().ends_with(',');
        let is_exclusive =
            ends_interval || BEFORE_EXCLUSIVE.is_match(before) || AFTER_EXCLUSIVE.is_match(after);
        let cap = if is_exclusive { number.saturating_sub(1) } else { number };
        if !is_http_status && (MIN_CAP..budget).contains(&cap) {
            largest = largest.max(Some(cap));
        }
    }
    largest
}
