//! The system prompt. It must be the same bytes on every turn, because a provider's cache covers a request
//! only up to the first byte that differs.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use super::context::paragraphs;
use crate::model::{Capabilities, Conversation, ReplyPreferences};

/// Tells the model what the Markdown renderer can show. Each rule gives its reason, because models follow
/// such rules better. If models keep getting a format wrong, fix it here instead of patching their output.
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

/// Tells the model how to offer choices, in the form that the `choices` module reads.
const CHOICES: &str = "\
If you cannot go on until the user picks one of a few distinct paths, you may end your reply with \
CHOICE_REQUEST: and one line of JSON, such as {\"question\": \"Which first?\", \"choices\": [\"Fix the \
tests first\", \"Write the docs first\"]}. Each choice becomes a button that sends it as the user's \
message, so make each a complete one. Do not use this for yes-or-no or open questions.";

/// The operator's part of the system prompt.
#[derive(Clone, Debug, Default)]
pub struct SystemPrompt {
    /// The config's `system_prompt`.
    pub text: Option<String>,
    /// A language's name or tag, such as `es`.
    pub reply_language: Option<String>,
}

impl SystemPrompt {
    /// Adds an assistant's prompt and then the person's own instructions to the operator's text.
    /// The person's reply language replaces the operator's.
    pub fn adapted(&self, assistant: Option<String>, preferences: &ReplyPreferences) -> Cow<'_, Self> {
        if assistant.is_none() && *preferences == ReplyPreferences::default() {
            return Cow::Borrowed(self);
        }
        let texts = self.text.iter().chain(&assistant).chain([&preferences.instructions]);
        let reply_language = if preferences.reply_language.is_empty() {
            self.reply_language.clone()
        } else {
            Some(preferences.reply_language.clone())
        };
        Cow::Owned(Self { text: Some(paragraphs(texts.map(|text| text.trim()))), reply_language })
    }

    /// The whole system prompt for a turn of `conversation`.
    ///
    /// Nearly every turn on a worker has the same prompt as the one before it, so they share one copy.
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

    /// Writes the prompt out. A `bare` conversation, which the gateway made, gets only its client's own system
    /// prompt. A thread gets only the rendering hints.
    fn write(&self, conversation: &Conversation, capabilities: &Capabilities) -> String {
        if conversation.bare {
            return conversation.instructions.as_deref().unwrap_or_default().into();
        }
        if conversation.parent.is_some() {
            return RENDERING.into();
        }
        // An agent that forgets the language is told it in every message instead.
        let language = self.language_line().filter(|_| !capabilities.forgets_language);
        // Some agents get the system prompt inside a user message, where this hint would read as a task.
        let choices = capabilities.takes_system_prompt.then_some(CHOICES);
        let sections = [
            self.text.as_deref(),
            conversation.instructions.as_deref(),
            language.as_deref(),
            Some(RENDERING),
            choices,
        ];
        paragraphs(sections.into_iter().flatten().map(str::trim))
    }

    /// The sentence that names the reply language, if one is set.
    pub(super) fn language_line(&self) -> Option<String> {
        let tag = self.reply_language.as_deref().map(str::trim).filter(|tag| !tag.is_empty())?;
        Some(format!("Reply in {} unless asked otherwise.", language_name(tag)))
    }
}

/// The English name for a common language tag. Small models follow a name more reliably than a tag.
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
