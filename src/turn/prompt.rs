/// The operator's part of the system prompt.
#[derive(Debug, Default)]
pub struct SystemPrompt {
    pub text: Option<String>,
    /// A language's name or tag, such as `es`.
    pub reply_language: Option<String>,
}

impl SystemPrompt {
    /// The same bytes on every turn, since providers cache a prompt from its first byte.
    pub fn with_instructions(&self, instructions: Option<&str>) -> Option<String> {
        let language = self.reply_language.as_deref().map(str::trim).filter(|tag| !tag.is_empty());
        let language = language.map(|tag| format!("Reply in {} unless asked otherwise.", language_name(tag)));
        let parts = [self.text.as_deref(), instructions, language.as_deref()];
        let parts: Vec<_> =
            parts.into_iter().flatten().map(str::trim).filter(|part| !part.is_empty()).collect();
        (!parts.is_empty()).then(|| parts.join("\n\n"))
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
