//! An answer may end by offering choices. The model writes them as text; clients get them as data.
//!
//! That text is the *offer*: [`MARKER`], and then JSON with a question and the replies that a person can pick from.

use serde::de::IgnoredAny;

use crate::model::Choices;

/// What the system prompt tells the model to write before the JSON of its choices.
const MARKER: &str = "CHOICE_REQUEST:";
/// The most bytes in an offer of choices, with its marker. Anything longer is ordinary text.
const MAX_OFFER_BYTES: usize = 16 << 10;
const MAX_CHOICES: usize = 20;

/// Splits `answer` into its text and its choices, if it ends in a well-formed offer.
pub fn split_offered_replies(answer: &str) -> Option<(&str, Choices)> {
    let search_start = answer.floor_char_boundary(answer.len().saturating_sub(MAX_OFFER_BYTES));
    for (offset, _) in answer[search_start..].match_indices(MARKER) {
        let (text, offer) = answer.split_at(search_start + offset);
        if let Ok(choices) = serde_json::from_str(&offer[MARKER.len()..])
            && is_well_formed(&choices)
        {
            return Some((text.trim_end(), choices));
        }
    }
    None
}

fn is_well_formed(offer: &Choices) -> bool {
    (1..=MAX_CHOICES).contains(&offer.choices.len())
        && !offer.question.trim().is_empty()
        && offer.choices.iter().all(|choice| !choice.trim().is_empty())
}

/// How many bytes of `unshown`, the end of a streaming answer, can be shown now. The rest is held back,
/// because it may turn out to be an offer of choices.
///
/// Once the answer `has_ended`, an incomplete marker is ordinary text.
pub fn showable_len(unshown: &str, has_ended: bool) -> usize {
    // 'C' is the first letter of the marker.
    let mut starts = unshown.match_indices('C').map(|(start, _)| start);
    starts.find(|&start| may_become_offer(&unshown[start..], has_ended)).unwrap_or(unshown.len())
}

/// Whether `tail`, which runs to the end of the answer so far, is an offer or the beginning of one.
fn may_become_offer(tail: &str, has_ended: bool) -> bool {
    let Some(after_marker) = tail.strip_prefix(MARKER) else {
        return !has_ended && MARKER.starts_with(tail);
    };
    let json = after_marker.trim_start();
    if tail.len() > MAX_OFFER_BYTES || !(json.is_empty() || json.starts_with('{')) {
        return false;
    }
    match serde_json::from_str::<IgnoredAny>(json) {
        Ok(_) => true,
        Err(error) => error.is_eof(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OFFER: &str = r#"CHOICE_REQUEST: {"question": "Which?", "choices": ["Tea", "Café"]}"#;

    #[test]
    fn no_prefix_of_an_offer_is_visible() {
        let answer = format!("Choose. {OFFER}\n");
        for (end, _) in answer.char_indices().skip("Choose. ".len()) {
            assert_eq!(showable_len(&answer[..end], false), "Choose. ".len(), "{}", &answer[..end]);
        }
        assert_eq!(
            split_offered_replies(&answer).map(|(text, offer)| (text, offer.choices.len())),
            Some(("Choose.", 2))
        );
    }

    #[test]
    fn what_is_not_a_well_formed_offer_at_the_very_end_is_text() {
        let followed = format!("{OFFER} And more.");
        let empty = r#"CHOICE_REQUEST: {"question": "?", "choices": []}"#;
        for answer in [
            &followed,
            empty,
            "CHOICE_REQUEST: {broken}",
            r#"CHOICE_REQUEST: {"question": "?", "choices": [1]}"#,
        ] {
            assert_eq!(split_offered_replies(answer), None, "{answer}");
        }
        assert_eq!(showable_len(&followed, false), followed.len());
        assert_eq!(showable_len("Plan C", true), "Plan C".len());
    }
}
