//! One `[providers.NAME]` table, and the checks that turn it into a provider.

use std::num::NonZeroU32;
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use super::Environment;
use crate::actors::Provider;
use crate::protocols::{APIS, ApiKind, Endpoint, SetupError};

const DEFAULT_SILENCE_SECONDS: u32 = 300;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderSettings {
    pub api: String,
    pub base_url: Option<String>,
    pub api_key: Option<SecretString>,
    pub api_key_env: Option<String>,
    pub models: Option<Models>,
    pub headers: IndexMap<String, SecretString>,
    pub extra_body: Map<String, Value>,
    pub max_concurrency: Option<NonZeroU32>,
    pub silence_seconds: Option<NonZeroU32>,
    /// A preset's default among the models that the provider lists.
    #[serde(skip)]
    pub preferred_model: Option<&'static str>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a list of names, or one string with commas between them")]
pub enum Models {
    List(Vec<String>),
    Commas(String),
}

#[derive(Debug, thiserror::Error)]
#[error("provider {id}: {problem}")]
pub struct ProviderFault {
    pub id: String,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("a provider's name may hold only letters, digits, `-`, `_` and `.`. Rename it")]
    Name,
    #[error("`api` is {:?}, but must be one of: {}", .0, APIS.iter().map(|api| api.name).collect::<Vec<_>>().join(", "))]
    Api(String),
    #[error("`base_url` must be set to an address that starts with http:// or https://")]
    BaseUrl,
    #[error("both `api_key` and `api_key_env` are set. Keep one")]
    TwoKeys,
    #[error(
        "`api_key_env` takes the name of a variable. Put the key itself in that variable, or in `api_key`"
    )]
    NotAVariable,
    #[error("the variable {0} is empty or not set. Export this provider's API key in it")]
    NoKey(String),
    #[error(transparent)]
    Setup(#[from] SetupError),
}

impl ProviderSettings {
    pub fn build(&self, id: &str, env: &Environment) -> Result<Provider, ProviderFault> {
        self.try_build(id, env).map_err(|problem| ProviderFault { id: id.to_owned(), problem })
    }

    fn try_build(&self, id: &str, env: &Environment) -> Result<Provider, Problem> {
        if id.is_empty() || !id.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)) {
            return Err(Problem::Name);
        }
        let api = APIS.iter().find(|api| api.name.eq_ignore_ascii_case(self.api.trim()));
        let api = api.ok_or_else(|| Problem::Api(self.api.clone()))?;
        let backend = match api.kind {
            ApiKind::Network(open) => open(self.endpoint(env)?)?,
            ApiKind::InProcess(open) => open(),
        };
        let provider =
            Provider::new(id, api.name, backend).with_models(&self.model_names(), self.preferred_model);
        Ok(provider.with_max_concurrency(self.max_concurrency.map(NonZeroU32::get)))
    }

    fn endpoint(&self, env: &Environment) -> Result<Endpoint, Problem> {
        Ok(Endpoint {
            base_url: self.base_url.as_deref().and_then(http_url).ok_or(Problem::BaseUrl)?,
            key: self.key(env)?,
            headers: self.headers.clone().into_iter().collect(),
            extra_body: self.extra_body.clone(),
            silence: Duration::from_secs(
                self.silence_seconds.map_or(DEFAULT_SILENCE_SECONDS, NonZeroU32::get).into(),
            ),
        })
    }

    fn key(&self, env: &Environment) -> Result<Option<SecretString>, Problem> {
        let trimmed = |key: &str| Some(key.trim()).filter(|key| !key.is_empty()).map(SecretString::from);
        match (&self.api_key, self.api_key_env.as_deref().map(str::trim)) {
            (Some(_), Some(_)) => Err(Problem::TwoKeys),
            (key, None) => Ok(key.as_ref().and_then(|key| trimmed(key.expose_secret()))),
            (None, Some(name)) => match env.get(name).and_then(|key| trimmed(key)) {
                Some(key) => Ok(Some(key)),
                // Anything else may be a key pasted into the wrong place, and must not be echoed.
                None if is_variable_name(name) => Err(Problem::NoKey(name.to_owned())),
                None => Err(Problem::NotAVariable),
            },
        }
    }

    fn model_names(&self) -> Vec<String> {
        let names: Vec<_> = match &self.models {
            Some(Models::List(names)) => names.iter().map(String::as_str).collect(),
            Some(Models::Commas(names)) => names.split(',').collect(),
            None => Vec::new(),
        };
        let distinct: IndexSet<_> =
            names.into_iter().map(str::trim).filter(|name| !name.is_empty()).collect();
        distinct.into_iter().map(str::to_owned).collect()
    }
}

pub fn http_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

fn is_variable_name(name: &str) -> bool {
    let one_case = name == name.to_uppercase() || name.len() < 24;
    one_case && !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
