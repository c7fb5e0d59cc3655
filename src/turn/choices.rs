//! A reply may end by offering choices. The model writes them as text; clients get them as data.

use serde::de::IgnoredAny;

use crate::model::Choices;

const MARKER: &str = "CHOICE_REQUEST:";
const LONGEST: usize = 16 << 10;
const MAX_CHOICES: usize = 20;

/// The reply without its choices, if it ends in well-formed ones.
pub fn split_choices(reply: &str) -> Option<(&str, Choices)> {
    let tail = reply.floor_char_boundary(reply.len().saturating_sub(LONGEST));
    reply[tail..].match_indices(MARKER).find_map(|(at, _)| {
        let (text, request) = reply.split_at(tail + at);
        let offer: Choices = serde_json::from_str(&request[MARKER.len()..]).ok()?;
        let is_sound = (1..=MAX_CHOICES).contains(&offer.choices.len())
            && offer.choices.iter().chain([&offer.question]).all(|text| !text.trim().is_empty());
        is_sound.then_some((text.trim_end(), offer))
    })
}

/// How much of `unshown`, the end of a growing reply, cannot turn out to be its choices. Once the
/// reply `has_ended`, the mere beginning of a marker is text.
pub fn visible_end(unshown: &str, has_ended: bool) -> usize {
    let may_be_choices = |&at: &usize| match unshown[at..].strip_prefix(MARKER).map(str::trim_start) {
        Some("") => unshown.len() - at <= LONGEST,
        Some(json) if json.starts_with('{') && unshown.len() - at <= LONGEST => {
            serde_json::from_str::<IgnoredAny>(json).err().is_none_or(|error| error.is_eof())
        }
        Some(_) => false,
        None => !has_ended && MARKER.starts_with(&unshown[at..]),
    };
    unshown.match_indices('C').map(|(at, _)| at).find(may_be_choices).unwrap_or(unshown.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    const OFFER: &str = r#"CHOICE_REQUEST: {"question": "Which?", "choices": ["Tea", "Café"]}"#;

    #[test]
    fn no_prefix_of_an_offer_is_visible() {
        let reply = format!("Choose. {OFFER}\n");
        for (end, _) in reply.char_indices().skip("Choose. ".len()) {
            assert_eq!(visible_end(&reply[..end], false), "Choose. ".len(), "{}", &reply[..end]);
        }
        assert_eq!(
            split_choices(&reply).map(|(text, offer)| (text, offer.choices.len())),
            Some(("Choose.", 2))
        );
    }

    #[test]
    fn what_is_not_a_sound_offer_at_the_very_end_is_text() {
        let (followed, empty) =
            (format!("{OFFER} And more."), r#"CHOICE_REQUEST: {"question": "?", "choices": []}"#);
        for reply in [
            &followed,
            empty,
            "CHOICE_REQUEST: {broken}",
            r#"CHOICE_REQUEST: {"question": "?", "choices": [1]}"#,
        ] {
            assert_eq!(split_choices(reply), None, "{reply}");
        }
        assert_eq!(visible_end(&followed, false), followed.len());
        assert_eq!(visible_end("Plan C", true), "Plan C".len());
    }
}
