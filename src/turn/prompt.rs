//! The system prompt. It is the same bytes on every turn, since providers cache from the first byte.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use crate::model::{Capabilities, Conversation, ReplyPreferences};

/// The contract with the renderer. A model follows a rule better when it knows the reason, so each
/// keeps its own, and a format that models get wrong is mended here rather than in their output.
const RENDERING: &str = "\
Your replies are rendered as Markdown, with tables, highlighted code and math.
- Fence code and name its language, because that gives it highlighting and a copy button. Diagram \
languages are not drawn, so they appear only as source.
- Put inline math between single dollar signs and display math between double ones, as LaTeX, because \
nothing else is typeset. Escape a dollar sign that means money, or it may open a formula.
- Give a table a header row and a blank line before it, or it appears as plain text.
- Use real headings and lists rather than bold lines or typed bullets, because only those are laid out \
and read aloud as such. Keep punctuation outside emphasis marks, or the asterisks may show.
- Write no HTML and no images, because the one appears as typed and the other only as a link. Never invent a link.";

const CHOICES: &str = "\
If you cannot go on until the user picks one of a few distinct paths, you may end your reply with \
CHOICE_REQUEST: and one line of JSON, such as {\"question\": \"Which first?\", \"choices\": [\"Fix the \
tests first\", \"Write the docs first\"]}. Each choice becomes a button that sends it as the user's \
message, so make each a complete one. Do not use this for yes-or-no or open questions.";

/// The operator's part of the system prompt.
#[derive(Clone, Debug, Default)]
pub struct SystemPrompt {
    pub text: Option<String>,
    /// A language's name or tag, such as `es`.
    pub reply_language: Option<String>,
}

impl SystemPrompt {
    /// With an assistant's prompt and then a person's own instructions after the operator's.
    pub fn adapted(&self, assistant: Option<String>, own: &ReplyPreferences) -> Cow<'_, Self> {
        if assistant.is_none() && *own == ReplyPreferences::default() {
            return Cow::Borrowed(self);
        }
        let parts = self.text.iter().chain(&assistant).chain([&own.instructions]);
        let language = Some(own.reply_language.clone()).filter(|language| !language.is_empty());
        Cow::Owned(Self {
            text: Some(super::context::paragraphs(parts.map(|part| part.trim()))),
            reply_language: language.or(self.reply_language.clone()),
        })
    }

    /// Nearly every turn has the same as the one before, so they share one copy.
    pub(super) fn assemble(&self, conversation: &Conversation, capabilities: &Capabilities) -> Arc<str> {
        thread_local!(static LATEST: RefCell<Arc<str>> = RefCell::default());
        let text = self.write(conversation, capabilities);
        LATEST.with_borrow_mut(|latest| {
            if **latest != text {
                *latest = text.into();
            }
            latest.clone()
        })
    }

    fn write(&self, conversation: &Conversation, capabilities: &Capabilities) -> String {
        if conversation.bare {
            return conversation.instructions.as_deref().unwrap_or_default().into();
        }
        if conversation.parent.is_some() {
            return RENDERING.into();
        }
        let language = self.language_line().filter(|_| !capabilities.forgets_language);
        // In the text of a message, the choice hint would read as part of the task.
        let choices = capabilities.takes_system_prompt.then_some(CHOICES);
        let parts = [
            self.text.as_deref(),
            conversation.instructions.as_deref(),
            language.as_deref(),
            Some(RENDERING),
            choices,
        ];
        super::context::paragraphs(parts.into_iter().flatten().map(str::trim))
    }

    pub(super) fn language_line(&self) -> Option<String> {
        let tag = self.reply_language.as_deref().map(str::trim).filter(|tag| !tag.is_empty())?;
        Some(format!("Reply in {} unless asked otherwise.", language_name(tag)))
    }
}

/// Small models follow a name more reliably than a tag.
fn language_name(tag: &str) -> &str {
    match tag.to_ascii_lowercase().as_str() {
        "de" => "German",
        "en" => "English",
        "es" => "Spanish",
        "fr" => "French",
        "it" => "Italian",
        "ja" => "Japanese",
        "ko" => "Korean",
        "pt" => "Portuguese",
        "ru" => "Russian",
        "zh" => "Chinese",
        _ => tag,
    }
}
