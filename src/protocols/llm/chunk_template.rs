//! Most servers' chunks differ only in their text. Once one has been parsed, the rest need only be compared.

use std::borrow::Cow;

/// The JSON on either side of one string.
#[derive(Default)]
pub struct ChunkTemplate {
    sides: Option<(Box<str>, Box<str>)>,
    /// A server whose chunks all differ is soon left to the parser.
    misses: u8,
}

impl ChunkTemplate {
    const PATIENCE: u8 = 8;

    /// The string in `data`, if all else is as it was.
    pub fn fit<'a>(&mut self, data: &'a str) -> Option<Cow<'a, str>> {
        let (before, after) = self.sides.as_ref()?;
        let quoted = data.strip_prefix(&**before)?.strip_suffix(&**after)?;
        let text = serde_json::from_str(quoted)
            .map(Cow::Borrowed)
            .or_else(|_| serde_json::from_str(quoted).map(Cow::Owned));
        text.ok().inspect(|_| self.misses = 0)
    }

    /// For a chunk that meant nothing but `text`, the value of its one field `key`, which is given as `"key":`.
    pub fn take_from(&mut self, data: &str, key: &str, text: &str) {
        self.misses = self.misses.saturating_add(1);
        self.sides = (self.misses <= Self::PATIENCE).then(|| sides(data, key, text)).flatten();
    }
}

fn sides(data: &str, key: &str, text: &str) -> Option<(Box<str>, Box<str>)> {
    let (_, rest) = data.split_once(key).filter(|(_, rest)| !rest.contains(key))?;
    let mut values = serde_json::Deserializer::from_str(rest).into_iter::<String>();
    values.next()?.ok().filter(|found| found == text)?;
    Some((data[..data.len() - rest.len()].into(), rest[values.byte_offset()..].into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_chunk_that_differs_in_nothing_but_its_string_fits() {
        let mut chunk_template = ChunkTemplate::default();
        chunk_template.take_from(r#"{"id":1,"content": "a","end":null}"#, r#""content":"#, "a");
        assert_eq!(chunk_template.fit(r#"{"id":1,"content": "b\"\u00e9","end":null}"#).unwrap(), "b\"é");
        for other in [
            r#"{"id":1,"content": "b","end":"stop"}"#,
            r#"{"id":1,"content": "b","error":"c","end":null}"#,
            r#"{"id":1,"content": null,"end":null}"#,
        ] {
            assert_eq!(chunk_template.fit(other), None);
        }
    }
}
