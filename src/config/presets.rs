//! Well-known providers, which `--provider` adds by name without a config file.

use serde::Serialize;
use utoipa::ToSchema;

use super::error::ConfigError;
use super::provider::{ProviderSettings, http_url};
use super::storage::is_loopback;

/// The settings of a well-known provider.
#[derive(Serialize, ToSchema)]
pub struct Preset {
    name: &'static str,
    // The name of the protocol: `chat` is OpenAI's Chat Completions, and `sim` is the built-in simulator.
    api: &'static str,
    pub base_url: &'static str,
    /// The variable in which the vendor's own tools look for the API key. Null if the provider needs no key.
    key_variable: Option<&'static str>,
    /// The default model, if the provider lists it.
    pub preferred_model: Option<&'static str>,
}

const fn preset(
    name: &'static str,
    api: &'static str,
    base_url: &'static str,
    key_variable: Option<&'static str>,
    preferred_model: Option<&'static str>,
) -> Preset {
    Preset { name, api, base_url, key_variable, preferred_model }
}

/// Every preset, in the order in which they are offered.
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

/// The names of all presets, with commas between them.
pub fn preset_names() -> String {
    PRESETS.iter().map(|preset| preset.name).collect::<Vec<_>>().join(", ")
}

/// Turns the value of a `--provider` flag into a provider's name and settings.
///
/// The value is a preset's name, or the URL of an OpenAI-compatible server, which is then sent no key. `is_taken`
/// tells whether another provider has a name already.
pub fn resolve(
    flag_value: &str,
    is_taken: impl Fn(&str) -> bool,
) -> Result<(String, ProviderSettings), ConfigError> {
    if let Some(url) = http_url(flag_value) {
        // The provider is named after its host. If that name is taken, it gets a number, as in `local-2`.
        let is_local = url.host_str().is_some_and(is_loopback);
        let host = if is_local { "local" } else { url.domain().unwrap_or("remote") };
        let mut id = host.to_owned();
        let mut number = 1;
        while is_taken(&id) {
            number += 1;
            id = format!("{host}-{number}");
        }
        let settings =
            ProviderSettings { api: "chat".into(), base_url: Some(flag_value.into()), ..Default::default() };
        return Ok((id, settings));
    }
    let Some(preset) = PRESETS.iter().find(|preset| preset.name.eq_ignore_ascii_case(flag_value.trim()))
    else {
        return Err(ConfigError::UnknownPreset { wanted: flag_value.into(), known: preset_names() });
    };
    if is_taken(preset.name) {
        return Err(ConfigError::Duplicate(preset.name.into()));
    }
    let settings = ProviderSettings {
        api: preset.api.into(),
        base_url: Some(preset.base_url.into()),
        api_key_env: preset.key_variable.map(Into::into),
        preferred_model: preset.preferred_model,
        ..Default::default()
    };
    Ok((preset.name.into(), settings))
}
