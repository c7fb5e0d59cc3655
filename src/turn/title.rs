use crate::model::ConversationId;

const LINE_LIMIT: usize = 48;
const SHORT_ID: usize = 6;

/// The title of an agent's session. Give the conversation if the agent refuses duplicate titles.
pub fn session_title(user_text: &str, conversation: Option<ConversationId>) -> String {
    let line = user_text.trim_start().split(['\n', '\r']).next().unwrap_or_default();
    let spaced = line.split_whitespace().flat_map(|word| word.chars().chain([' ']));
    let mut title = format!("greenroom: {}", spaced.take(LINE_LIMIT).collect::<String>().trim_end());
    if let Some(id) = conversation.map(|id| id.to_string()) {
        // An id starts with the time, so its end is what sets it apart.
        title += &format!(" ({})", &id[id.len() - SHORT_ID..]);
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
