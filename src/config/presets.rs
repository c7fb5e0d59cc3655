//! What `--provider` adds without a file.

use super::ConfigError;
use super::provider::{ProviderSettings, http_url};
use crate::protocols::is_loopback;

#[derive(serde::Serialize, utoipa::ToSchema)]
pub struct Preset {
    name: &'static str,
    api: &'static str,
    pub base_url: &'static str,
    /// The vendor's usual variable. Null if it needs no key.
    key_variable: Option<&'static str>,
    /// The default, if the provider lists it.
    pub preferred_model: Option<&'static str>,
}

type Name = &'static str;

const fn preset(
    name: Name,
    api: Name,
    base_url: Name,
    key_variable: Option<Name>,
    preferred_model: Option<Name>,
) -> Preset {
    Preset { name, api, base_url, key_variable, preferred_model }
}

#[rustfmt::skip]
pub const PRESETS: &[Preset] = &[
    preset("openai",     "chat",      "https://api.openai.com/v1",      Some("OPENAI_API_KEY"),     Some("gpt-5-mini")),
    preset("anthropic",  "anthropic", "https://api.anthropic.com",      Some("ANTHROPIC_API_KEY"),  None),
    preset("openrouter", "chat",      "https://openrouter.ai/api/v1",   Some("OPENROUTER_API_KEY"), Some("openrouter/auto")),
    preset("gemini",     "chat",      "https://generativelanguage.googleapis.com/v1beta/openai", Some("GEMINI_API_KEY"), Some("gemini-flash-latest")),
    preset("deepseek",   "chat",      "https://api.deepseek.com/v1",    Some("DEEPSEEK_API_KEY"),   Some("deepseek-chat")),
    preset("groq",       "chat",      "https://api.groq.com/openai/v1", Some("GROQ_API_KEY"),       Some("openai/gpt-oss-120b")),
    preset("mistral",    "chat",      "https://api.mistral.ai/v1",      Some("MISTRAL_API_KEY"),    Some("mistral-medium-latest")),
    preset("together",   "chat",      "https://api.together.xyz/v1",    Some("TOGETHER_API_KEY"),   Some("openai/gpt-oss-120b")),
    preset("xai",        "chat",      "https://api.x.ai/v1",            Some("XAI_API_KEY"),        None),
    preset("ollama",     "chat",      "http://127.0.0.1:11434",         None,                       None),
    preset("lmstudio",   "chat",      "http://127.0.0.1:1234",          None,                       None),
    preset("llamacpp",   "chat",      "http://127.0.0.1:8080",          None,                       None),
    preset("vllm",       "chat",      "http://127.0.0.1:8000",          None,                       None),
    preset("sim",        "sim",       "",                               None,                       None),
];

pub fn names() -> String {
    PRESETS.iter().map(|preset| preset.name).collect::<Vec<_>>().join(", ")
}

/// A preset by name, or an OpenAI-compatible server by URL, which is sent no key.
pub fn resolve(
    wanted: &str,
    is_taken: impl Fn(&str) -> bool,
) -> Result<(String, ProviderSettings), ConfigError> {
    let settings = |api: &str, url: &str| ProviderSettings {
        api: api.into(),
        base_url: Some(url.into()),
        ..Default::default()
    };
    if let Some(url) = http_url(wanted) {
        let host = if is_loopback(&url) { "local" } else { url.domain().unwrap_or("remote") };
        let numbered = (2..).map(|number| format!("{host}-{number}"));
        let id =
            std::iter::once(host.to_owned()).chain(numbered).find(|id| !is_taken(id)).unwrap_or_default();
        return Ok((id, settings("chat", wanted)));
    }
    let preset = PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(wanted.trim()));
    let &Preset { name: id, api, base_url: url, key_variable, preferred_model } =
        preset.ok_or_else(|| ConfigError::UnknownPreset(wanted.into()))?;
    if is_taken(id) {
        return Err(ConfigError::Duplicate(id.into()));
    }
    Ok((
        id.into(),
        ProviderSettings { api_key_env: key_variable.map(Into::into), preferred_model, ..settings(api, url) },
    ))
}
