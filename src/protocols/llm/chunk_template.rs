//! A fast path for decoding chat chunks.
//!
//! From most servers, one text chunk differs from the next only in its text. So once a chunk has been
//! parsed, the JSON around its text becomes a template, and later chunks need only be compared with that.

use std::borrow::Cow;

/// After this many chunks in a row have failed to match, no new template is made. Some servers put a
/// counter or random padding in every chunk.
const MAX_MISSES: u8 = 8;

/// The template that was learned from the latest text chunk that had to be parsed.
#[derive(Default)]
pub struct ChunkTemplate {
    surroundings: Option<Surroundings>,
    /// How many text chunks in a row had to be parsed.
    misses: u8,
}

/// The JSON on either side of one string value.
struct Surroundings {
    before: Box<str>,
    after: Box<str>,
}

impl ChunkTemplate {
    /// The text of the chunk `data`, if everything else in it matches the template.
    pub fn extract<'a>(&mut self, data: &'a str) -> Option<Cow<'a, str>> {
        let Surroundings { before, after } = self.surroundings.as_ref()?;
        let quoted = data.strip_prefix(&**before)?.strip_suffix(&**after)?;
        // A string can be borrowed only if it has no escapes.
        let text = match serde_json::from_str(quoted) {
            Ok(unescaped) => Cow::Borrowed(unescaped),
            Err(_) => Cow::Owned(serde_json::from_str(quoted).ok()?),
        };
        self.misses = 0;
        Some(text)
    }

    /// Makes a template from `data`, a chunk that said nothing but `text`. `key` is the name of the field
    /// that holds the text, written as `"name":`.
    pub fn learn(&mut self, data: &str, key: &str, text: &str) {
        self.misses = self.misses.saturating_add(1);
        self.surroundings =
            if self.misses <= MAX_MISSES { Surroundings::find(data, key, text) } else { None };
    }
}

impl Surroundings {
    /// Splits `data` around the value of `key`, if the key occurs once and its value is `text`.
    fn find(data: &str, key: &str, text: &str) -> Option<Self> {
        let (_, after_key) = data.split_once(key)?;
        let mut values = serde_json::Deserializer::from_str(after_key).into_iter::<String>();
        if after_key.contains(key) || values.next()?.ok()? != text {
            return None;
        }
        let value_start = data.len() - after_key.len();
        Some(Self { before: data[..value_start].into(), after: after_key[values.byte_offset()..].into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_chunk_that_differs_in_nothing_but_its_string_matches() {
        let mut chunk_template = ChunkTemplate::default();
        chunk_template.learn(r#"{"id":1,"content": "a","end":null}"#, r#""content":"#, "a");
        assert_eq!(chunk_template.extract(r#"{"id":1,"content": "b\"\u00e9","end":null}"#).unwrap(), "b\"é");
        for other in [
            r#"{"id":1,"content": "b","end":"stop"}"#,
            r#"{"id":1,"content": "b","error":"c","end":null}"#,
            r#"{"id":1,"content": null,"end":null}"#,
        ] {
            assert_eq!(chunk_template.extract(other), None);
        }
    }
}
