//! Settings, from the defaults, a TOML file, `GREENROOM_*` variables and flags, each over the last.

mod child;
mod data_dir;
mod oidc;
mod presets;
mod provider;
mod storage;

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Path, PathBuf};

use config::builder::DefaultState;
use config::{Config, ConfigBuilder, File, FileFormat, Value};
use indexmap::IndexMap;
use regex::Regex;
use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

pub use data_dir::DataDir;
pub use oidc::Oidc;
pub use presets::{PRESETS, Preset, names as preset_names};
pub use provider::{Names, ProviderFault, ProviderSettings, http_url};
pub use storage::Nats;

use crate::model::Limits;
use crate::providers::Provider;
use crate::relay::Webhook;
use provider::Problem;

pub const ADMIN_TOKEN_VARIABLE: &str = "GREENROOM_ADMIN_TOKEN";
pub const CLIENT_TOKEN_VARIABLE: &str = "GREENROOM_TOKEN";
const ESCAPING: &str = "with any punctuation in a password percent-encoded";
const PREFIX: &str = "GREENROOM_";
const DEFAULTS: &str = include_str!("../../config/defaults.toml");

pub type Environment = BTreeMap<String, String>;

/// The process's variables, without those that are not text and so cannot be ours.
pub fn environment() -> Environment {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub listen: String,
    pub data_dir: Option<PathBuf>,
    pub workers: Option<NonZeroU16>,
    pub max_turns: NonZeroU32,
    pub system_prompt: Option<String>,
    pub reply_language: Option<String>,
    pub idle_seconds: NonZeroU32,
    pub shutdown_grace_seconds: u32,
    #[serde(default)]
    pub limits: Limits,
    pub webhook: Option<Webhook>,
    pub retention_days: Option<NonZeroU16>,
    pub secret_key: Option<SecretString>,
    pub public_url: Option<Url>,
    #[serde(default)]
    pub allowed_origins: Vec<String>,
    pub oidc: Option<Oidc>,
    #[serde(default)]
    assistants: IndexMap<String, Assistant>,
    store: storage::StoreSettings,
    cluster: storage::ClusterSettings,
    #[serde(default)]
    providers: IndexMap<String, ProviderSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Assistant {
    provider: String,
    model: Option<String>,
    prompt: String,
    allow: Option<Names>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {}. Give --config the path of a TOML file saved as UTF-8", .0.display(), .1)]
    Unreadable(PathBuf, std::io::Error),
    #[error("{origin}: {fault}")]
    Invalid { origin: String, fault: String },
    #[error("--provider {:?} is neither an http(s) URL nor one of: {}", .0, preset_names())]
    UnknownPreset(String),
    #[error("--provider {0} clashes with the configured provider of that name. Keep one of them")]
    Duplicate(String),
    #[error("`store.url` must be `sqlite://PATH` or `postgres://USER:PASSWORD@HOST/DATABASE`, {ESCAPING}")]
    StoreUrl,
    #[error("`cluster.nats_url` must be `nats://HOST` or `tls://HOST`, or several with commas, {ESCAPING}")]
    NatsUrl,
    #[error(
        "`cluster.nats_url` needs a `store.url` that begins with `postgres://`, since nodes cannot share SQLite"
    )]
    ClusterStore,
    #[error("`[oidc]` needs `public_url`, and `domains` or `groups` to say who gets in")]
    Oidc,
    #[error(
        "`oidc.issuer` is shared by all Entra tenants. Use your own: https://login.microsoftonline.com/TENANT_ID/v2.0"
    )]
    SharedIssuer,
    #[error(
        "`public_url` must be an http(s) address with no path: greenroom needs a host name or a port of its own"
    )]
    SubPath,
    #[error(
        "`allowed_origins` has {0:?}. Write it as a browser does, such as \"http://localhost:3000\", with no path"
    )]
    Origin(String),
}

impl Settings {
    /// `added` are the presets or URLs of `--provider`. They come first, so the first is the default.
    pub fn load(file: Option<&Path>, env: &Environment, added: &[String]) -> Result<Self, ConfigError> {
        let mut builder = Config::builder().add_source(File::from_str(DEFAULTS, FileFormat::Toml));
        if let Some(path) = file {
            let text =
                std::fs::read_to_string(path).map_err(|error| ConfigError::Unreadable(path.into(), error))?;
            builder = builder.add_source(File::from_str(&text, FileFormat::Toml));
        }
        let from_file = |error| invalid(file.unwrap_or(Path::new("defaults")).display().to_string(), &error);
        let layers = builder.build().map_err(from_file)?;

        let variables = setting_variables(env, &layers);
        let overriding = |builder: ConfigBuilder<DefaultState>, (name, value): (&String, &String)| {
            let (key, value) = setting(name, value, &layers);
            builder.set_override(key, value)
        };
        let merged = variables.iter().try_fold(Config::builder().add_source(layers.clone()), overriding);
        let merged = merged.and_then(|builder| builder.build());
        let mut settings: Self = merged.and_then(Config::try_deserialize).map_err(|error| match variables
            .keys()
            .find(|name| is_at_fault(name, &error))
        {
            Some(name) => invalid(format!("the variable {name}"), &error),
            None => from_file(error),
        })?;

        for (place, preset) in added.iter().enumerate() {
            let (id, provider) = presets::resolve(preset, |id| settings.providers.contains_key(id))?;
            settings.providers.shift_insert(place, id, provider);
        }
        if settings.providers.is_empty() {
            settings.providers.extend([presets::resolve("sim", |_| false)?]);
        }
        if settings.oidc.as_ref().is_some_and(|oidc| {
            settings.public_url.is_none() || oidc.domains.is_empty() && oidc.groups.is_empty()
        }) {
            return Err(ConfigError::Oidc);
        }
        if settings.oidc.as_ref().is_some_and(Oidc::is_shared_by_tenants) {
            return Err(ConfigError::SharedIssuer);
        }
        if settings.public_url.as_ref().is_some_and(|url| url.path() != "/") {
            return Err(ConfigError::SubPath);
        }
        if let Some(origin) = settings.allowed_origins.iter().find(|origin| !is_origin(origin)) {
            return Err(ConfigError::Origin(origin.clone()));
        }
        settings.store(&DataDir::new(None))?;
        settings.nats()?;
        Ok(settings)
    }

    /// The provider of that name, or else the preset.
    pub fn into_provider(mut self, name: &str) -> Result<(String, ProviderSettings), ConfigError> {
        self.providers.swap_remove_entry(name.trim()).map_or_else(|| presets::resolve(name, |_| false), Ok)
    }

    /// Each provider, or what is wrong with it.
    pub fn providers(&self, env: &Environment, data_dir: &DataDir) -> Vec<Result<Provider, ProviderFault>> {
        let mut built: Vec<_> =
            self.providers.iter().map(|(id, settings)| settings.build(id, env, data_dir)).collect();
        for (id, assistant) in &self.assistants {
            built.push(
                self.assistant(id, assistant, &built)
                    .map_err(|problem| ProviderFault { id: id.clone(), problem }),
            );
        }
        built
    }

    fn assistant(
        &self,
        id: &str,
        assistant: &Assistant,
        built: &[Result<Provider, ProviderFault>],
    ) -> Result<Provider, Problem> {
        provider::check_name(id)?;
        let (index, _, settings) = self
            .providers
            .get_full(&assistant.provider)
            .filter(|_| !self.providers.contains_key(id))
            .ok_or(Problem::Assistant)?;
        let mut made = built[index].as_ref().map_err(|_| Problem::Assistant)?.assistant(
            id,
            assistant.model.as_deref(),
            assistant.prompt.clone(),
        );
        made.allow = settings.allow(id, assistant.allow.as_ref()).unwrap_or(made.allow);
        Ok(made)
    }
}

fn is_origin(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| url.has_host() && matches!(url.path(), "" | "/"))
}

/// The variables that stand for keys: not the tokens, and not one that holds a provider's key.
fn setting_variables(env: &Environment, file: &Config) -> Environment {
    let providers = file.get_table("providers").unwrap_or_default().into_values();
    let named_in_file =
        providers.filter_map(|p| p.into_table().ok()?.shift_remove("api_key_env")?.into_string().ok());
    let named_in_env =
        env.iter().filter(|(name, _)| name.ends_with("__API_KEY_ENV")).map(|(_, value)| value.clone());
    let mut variables = env.clone();
    variables.retain(|name, value| name.starts_with(PREFIX) && !value.is_empty());
    for name in
        named_in_file.chain(named_in_env).chain([ADMIN_TOKEN_VARIABLE, CLIENT_TOKEN_VARIABLE].map(Into::into))
    {
        variables.remove(name.trim());
    }
    variables
}

/// The key and value that a variable sets. A variable's name has no case, and its value no type.
fn setting(name: &str, value: &str, file: &Config) -> (String, Value) {
    let mut path: Vec<_> = name[PREFIX.len()..].split("__").map(str::to_lowercase).collect();
    if let [table, provider, ..] = &mut path[..]
        && let Some(known) = file
            .get_table(table)
            .into_iter()
            .flatten()
            .find(|(id, _)| id.replace('-', "_").to_lowercase() == *provider)
    {
        *provider = known.0;
    }
    let typed = serde_json::from_str(value).ok().filter(|_| path.iter().any(|key| key == "extra_body"));
    (path.join("."), typed.unwrap_or_else(|| value.into()))
}

/// Whether `error` is about the key that the variable `name` sets.
fn is_at_fault(name: &str, error: &config::ConfigError) -> bool {
    let (key, error) =
        (name[PREFIX.len()..].to_lowercase().replace("__", "."), error.to_string().to_lowercase());
    let names = |part: &str| error.contains(&format!("unknown field `{part}`"));
    error.contains(&format!("for key `{key}`")) || key.split('.').any(names)
}

/// The library quotes the offending line or value, which may be an API key.
fn invalid(origin: String, error: &config::ConfigError) -> ConfigError {
    let quotes = Regex::new(r#"(?m)^ *\d* \|.*$| "(?:[^"\\\n]|\\.)*""#).expect("the pattern is a literal");
    let text = match error {
        config::ConfigError::NotFound(key) => format!("`{key}` is missing"),
        other => other.to_string(),
    };
    let fault =
        quotes.replace_all(&text, "").lines().filter(|l| !l.is_empty()).collect::<Vec<_>>().join(": ");
    ConfigError::Invalid { origin, fault }
}

#[cfg(test)]
mod tests;
