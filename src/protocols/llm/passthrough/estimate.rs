//! Measures chat completion requests and replies, for when the provider reports no usage.
//!
//! The JSON is searched for a few field names and is not parsed, which would cost more than passing it on. A name
//! inside a string never matches, since its quotes are escaped there.
//!
//! A *frame* is one server-sent event.

use std::sync::LazyLock;

use regex::Regex;

use crate::protocols::error::pattern;

/// What an image or other embedded file counts as. Its base64 text says nothing about its tokens.
const FILE_BYTES: usize = 4000;
/// A frame with any output holds at least one token, which is about this many bytes.
const MIN_FRAME_OUTPUT_BYTES: usize = 4;
/// A frame whose length is this close to that of the last measured frame is taken to hold as much output.
const SIMILAR_LENGTH_BYTES: usize = 16;
/// After this many similar frames, the next one is measured anyway.
const MAX_UNMEASURED_FRAMES: u32 = 32;

/// The size of a request's `messages`, with each image, sound or document counted as [`FILE_BYTES`].
pub fn messages_size(json: &str) -> usize {
    static FILE_FIELD: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#""(?:url|image_url|file_data|data)"\s*:\s*""#));
    let mut size = json.len();
    for file in string_values(&FILE_FIELD, json) {
        size = size - file.len() + FILE_BYTES;
    }
    size
}

/// The bytes that the model wrote in a reply or in one of its frames: text, reasoning and the arguments of tool calls.
pub fn output_size(json: &str) -> usize {
    static OUTPUT_FIELD: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#""(?:content|text|reasoning|reasoning_content|refusal|name|arguments|transcript)"\s*:\s*""#)
    });
    let mut size = 0;
    let mut previous = "";
    for text in string_values(&OUTPUT_FIELD, json) {
        // Some providers send the same reasoning under two names.
        if text != previous {
            // A `\uXXXX` escape takes six bytes for a character that has about three.
            size += text.len().saturating_sub(3 * text.matches("\\u").count());
        }
        previous = text;
    }
    size
}

/// The string that follows each match of `field`, still escaped. A match must end with the string's opening quote.
fn string_values<'a>(field: &'a Regex, json: &'a str) -> impl Iterator<Item = &'a str> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let start = field.find_at(json, position)?.end();
        position = start + string_length(&json[start..]);
        Some(&json[start..position])
    })
}

/// The number of bytes in `rest` before the first quote that is not escaped.
fn string_length(rest: &str) -> usize {
    for (quote, _) in rest.match_indices('"') {
        let backslashes = quote - rest[..quote].trim_end_matches('\\').len();
        if backslashes.is_multiple_of(2) {
            return quote;
        }
    }
    rest.len()
}

/// Estimates the output in a stream's frames, without searching each one.
///
/// Nearly all frames hold one token and differ little in length. So a measured frame stands for the similar frames
/// that follow it, and these cost only a comparison.
#[derive(Default)]
pub struct FrameSampler {
    sample_length: usize,
    sample_output: usize,
    /// How many more frames the sample may stand for.
    uses_left: u32,
}

impl FrameSampler {
    /// About how many bytes of output `frame` holds.
    pub fn output_size(&mut self, frame: &str) -> usize {
        if self.uses_left > 0 && frame.len().abs_diff(self.sample_length) <= SIMILAR_LENGTH_BYTES {
            self.uses_left -= 1;
            return self.sample_output;
        }
        let output = output_size(frame);
        if output == 0 {
            return 0;
        }
        self.sample_length = frame.len();
        self.sample_output = output.max(MIN_FRAME_OUTPUT_BYTES);
        self.uses_left = MAX_UNMEASURED_FRAMES;
        self.sample_output
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_embedded_file_counts_a_fixed_amount_but_text_that_looks_like_one_counts_in_full() {
        let size = |part: Value| messages_size(&json!([{"role": "user", "content": [part]}]).to_string());
        let base64 = "A".repeat(1 << 20);
        let data_url = format!("data:image/png;base64,{base64}");
        let image = json!({"type": "image_url", "image_url": {"url": data_url}});
        for part in [
            image.clone(),
            json!({"type": "image_url", "image_url": {"url": "https://host.test/a.png"}}),
            json!({"type": "input_audio", "input_audio": {"data": base64, "format": "wav"}}),
            json!({"type": "file", "file": {"file_data": data_url}}),
        ] {
            assert!((FILE_BYTES..FILE_BYTES + 200).contains(&size(part)));
        }
        assert!(size(json!({"type": "text", "text": image.to_string()})) > base64.len());
    }

    #[test]
    fn output_is_text_reasoning_and_tool_calls_without_what_surrounds_them() {
        for (delta, expected) in [
            (r#"{"role": "assistant", "content": ""}"#, 0),
            (r#"{"content": "four"}"#, 4),
            (r#"{"content": "a\"b\\", "obfuscation": "padding"}"#, 6),
            (r#"{"content": "\u4f60\u597d"}"#, 6),
            (r#"{"reasoning": "think", "reasoning_content": "think"}"#, 5),
            (r#"{"tool_calls": [{"id": "call", "function": {"name": "ls", "arguments": "{}"}}]}"#, 4),
            (r#"{"content": "cut short"#, 11),
        ] {
            assert_eq!(
                output_size(&format!(r#"{{"id": "x", "choices": [{{"delta": {delta}]}}"#)),
                expected,
                "{delta}"
            );
        }
    }

    #[test]
    fn frames_of_one_length_each_count_for_all_that_they_hold() {
        for (text_bytes, expected) in [(1, MIN_FRAME_OUTPUT_BYTES), (40, 40), (320, 320)] {
            let frame = json!({"choices": [{"delta": {"content": "x".repeat(text_bytes)}}]}).to_string();
            let mut sampler = FrameSampler::default();
            let total: usize = (0..100).map(|_| sampler.output_size(&frame)).sum();
            assert_eq!(total, 100 * expected);
        }
    }
}
