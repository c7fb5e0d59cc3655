//! Fits an answer's final text into the places of its streamed texts.
//!
//! The two differ when an agent gives its own version, when a further call has extended or rewritten the text, and
//! when an offer of choices (JSON that clients show as buttons) is taken off the end. The texts of the result always
//! join to exactly the final text.

use crate::model::{Channel, Part};

/// Returns `parts` with `final_text` in place of their texts. All other parts keep their order.
///
/// Each streamed text keeps its place if the final text goes on with the same words, and is dropped if not.
/// Whatever is left over comes after the last step.
pub fn replace_text(parts: Vec<Part>, final_text: &str) -> Vec<Part> {
    if joins_to(&parts, final_text) {
        return parts;
    }
    let receiver = receiver_of_rest(&parts, final_text);
    let mut rest = final_text;
    let mut replaced = Vec::with_capacity(parts.len() + 1);
    for (index, part) in parts.into_iter().enumerate() {
        let Part::Text { text: streamed } = &part else {
            replaced.push(part);
            continue;
        };
        let length = match receiver {
            Receiver::OnlyText(only) | Receiver::LastText(only) if only == index => rest.len(),
            Receiver::OnlyText(_) => 0,
            Receiver::LastText(_) | Receiver::NewPart => matching_length(streamed, rest),
        };
        let (kept, later) = rest.split_at(length);
        if !kept.is_empty() {
            replaced.push(Part::new(Channel::Text, kept));
        }
        rest = later;
    }
    if !rest.is_empty() {
        replaced.push(Part::new(Channel::Text, rest));
    }
    replaced
}

/// Which part receives what is left of the final text, once the earlier parts have taken theirs.
#[derive(Clone, Copy)]
enum Receiver {
    /// The final text repeats the streamed text at this index, and leaves out those before it.
    OnlyText(usize),
    /// The text at this index is the last, and no step follows it.
    LastText(usize),
    /// A new part at the end, because there is no streamed text, or a step came after the last one.
    NewPart,
}

fn receiver_of_rest(parts: &[Part], final_text: &str) -> Receiver {
    let Some(index) = parts.iter().rposition(|part| matches!(part, Part::Text { .. })) else {
        return Receiver::NewPart;
    };
    if parts[index].written(Channel::Text).is_some_and(|text| text.trim() == final_text.trim()) {
        Receiver::OnlyText(index)
    } else if parts[index..].iter().any(|part| part.tool().is_some()) {
        Receiver::NewPart
    } else {
        Receiver::LastText(index)
    }
}

/// Returns whether the texts of `parts`, joined, are `text`.
fn joins_to(parts: &[Part], text: &str) -> bool {
    let mut texts = parts.iter().filter_map(|part| part.written(Channel::Text));
    texts.try_fold(text, |rest, piece| rest.strip_prefix(&**piece)) == Some("")
}

/// Returns how many bytes at the start of `rest` say what `streamed` says, ignoring white space around it.
fn matching_length(streamed: &str, rest: &str) -> usize {
    if rest.starts_with(streamed) {
        return streamed.len();
    }
    let words = streamed.trim();
    match rest.trim_start().strip_prefix(words) {
        Some(after) => rest.len() - after.len(),
        // The final text ends inside this part.
        None if words.starts_with(rest.trim()) => rest.len(),
        None => 0,
    }
}
