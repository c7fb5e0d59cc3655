//! Cuts a step's result or arguments down to a size. A cut keeps the start and the end, where commands put
//! what matters, and says how much is missing between them.

use serde_json::Value;

/// The room that is set aside for the marker of a cut.
const MARKER_BYTES: usize = 48;

/// Returns `text` cut in the middle to at most `limit` bytes. The marker is kept even if it is longer.
pub fn text_excerpt(text: String, limit: usize) -> String {
    if text.len() <= limit.max(MARKER_BYTES) {
        return text;
    }
    let half = limit.saturating_sub(MARKER_BYTES) / 2;
    let head_end = text.floor_char_boundary(half);
    let tail_start = text.ceil_char_boundary(text.len() - half);
    let left_out = tail_start - head_end;
    format!("{}\n[… {left_out} bytes left out …]\n{}", &text[..head_end], &text[tail_start..])
}

/// Returns `arguments` cut to about `limit` bytes of JSON. Long strings are cut first, so that the shape and
/// the short arguments survive. If that is not enough, the result is an excerpt of the JSON, as a string.
pub fn json_excerpt(arguments: Value, limit: usize) -> Value {
    let json = arguments.to_string();
    if json.len() <= limit {
        return arguments;
    }
    // A quarter each leaves room for an edit's old and new text, and for escapes.
    let shortened = map_strings(&arguments, &|text| text_excerpt(text.to_owned(), limit / 4));
    if shortened.to_string().len() <= limit { shortened } else { Value::String(text_excerpt(json, limit)) }
}

/// Copies `json` with `change` applied to every string value in it.
pub fn map_strings(json: &Value, change: &dyn Fn(&str) -> String) -> Value {
    match json {
        Value::String(text) => Value::String(change(text)),
        Value::Array(items) => items.iter().map(|item| map_strings(item, change)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (name.clone(), map_strings(value, change))).collect()
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_long_text_keeps_its_start_and_end_and_says_how_much_is_missing() {
        let text = format!("start{}end", "é".repeat(1000));
        for limit in 100..104 {
            let excerpt = text_excerpt(text.clone(), limit);
            let (head, rest) = excerpt.split_once("\n[… ").unwrap();
            let (left_out, tail) = rest.split_once(" bytes left out …]\n").unwrap();
            assert!(excerpt.len() <= limit && head.starts_with("start") && tail.ends_with("end"));
            assert_eq!(head.len() + left_out.parse::<usize>().unwrap() + tail.len(), text.len());
        }
        assert_eq!(text_excerpt(text.clone(), text.len()), text);
    }

    #[test]
    fn large_arguments_keep_their_shape_where_that_fits() {
        let write = json_excerpt(json!({"path": "a.txt", "content": "x".repeat(9000)}), 1000);
        assert_eq!(write["path"], "a.txt");
        assert!(write.to_string().len() <= 1000);

        let numbers = json_excerpt(json!({"numbers": vec![1; 9000]}), 1000);
        assert!(numbers.as_str().unwrap().len() <= 1000);
    }
}
