//! The title that greenroom gives an agent's session, so that people can find it in the agent's own interface.

use crate::model::ConversationId;

/// The most characters of the user's text in a title.
const MAX_TEXT_CHARS: usize = 48;
/// How many characters of a conversation's id are added to make a title unique.
const ID_SUFFIX_CHARS: usize = 6;

/// Makes a title from the first line of `user_text`. Pass `conversation` if the agent rejects duplicate titles.
pub fn session_title(user_text: &str, conversation: Option<ConversationId>) -> String {
    let first_line = user_text.trim_start().split(['\n', '\r']).next().unwrap_or_default();
    let single_spaced = first_line.split_whitespace().flat_map(|word| word.chars().chain([' ']));
    let shortened: String = single_spaced.take(MAX_TEXT_CHARS).collect();
    let mut title = format!("greenroom: {}", shortened.trim_end());
    if let Some(id) = conversation.map(|id| id.to_string()) {
        // An id starts with its time of creation, so its end is what sets it apart.
        title += &format!(" ({})", &id[id.len() - ID_SUFFIX_CHARS..]);
    }
    title
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_is_the_first_line_cut_at_48_code_points() {
        assert_eq!(session_title("\n Fix \t the build \r\nplease", None), "greenroom: Fix the build");
        let id = "01ARZ3NDEKTSV4RRFFQ69G5FAV".parse().ok();
        assert_eq!(session_title(&"🦀".repeat(60), id), format!("greenroom: {} (9G5FAV)", "🦀".repeat(48)));
    }
}
