//! One `[providers.NAME]` table, and the checks that turn it into a provider.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use indexmap::{IndexMap, IndexSet};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use super::{DataDir, Environment, child};
use crate::model::{Allow, ApprovalPolicy, Price, UserSelector};
use crate::protocols::{APIS, AgentOptions, ApiKind, Endpoint, SetupError};
use crate::providers::Provider;

const DEFAULT_SILENCE_SECONDS: u32 = 300;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderSettings {
    pub api: String,
    pub base_url: Option<String>,
    pub api_key: Option<SecretString>,
    pub api_key_env: Option<String>,
    pub models: Option<Names>,
    pub allow: Option<Names>,
    pub sandboxed: bool,
    pub unattended: bool,
    pub approvals: ApprovalPolicy,
    pub prices: HashMap<String, Price>,
    pub headers: IndexMap<String, SecretString>,
    pub extra_body: Map<String, Value>,
    pub max_concurrency: Option<NonZeroU32>,
    pub silence_seconds: Option<NonZeroU32>,
    pub approval_seconds: Option<NonZeroU32>,
    pub command: Vec<String>,
    pub cwd: Option<PathBuf>,
    pub env: IndexMap<String, SecretString>,
    pub pass_env: Vec<String>,
    pub mode: Option<String>,
    pub idle_seconds: Option<NonZeroU32>,
    /// A preset's default among the models that the provider lists.
    #[serde(skip)]
    pub preferred_model: Option<&'static str>,
}

#[derive(Clone, Deserialize, serde::Serialize, utoipa::ToSchema)]
#[serde(untagged, expecting = "expected a list of names, or one string with commas between them")]
pub enum Names {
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
    #[error("a provider's name may hold only up to 100 letters, digits, `-`, `_` and `.`. Rename it")]
    Name,
    #[error("`api` is {:?}, but must be one of: {}", .0, APIS.iter().map(|api| api.name).collect::<Vec<_>>().join(", "))]
    Api(String),
    #[error("`base_url` must be set to an address that starts with http://, https://, ws:// or wss://")]
    BaseUrl,
    #[error("both `api_key` and `api_key_env` are set. Keep one")]
    TwoKeys,
    #[error("`api_key_env` and `pass_env` take the name of a variable. Put the key itself in that variable")]
    NotAVariable,
    #[error("the variable {0} is empty or not set. Export this provider's API key in it")]
    NoKey(String),
    #[error("`{0}` does not apply to this `api`. Remove it")]
    Misplaced(&'static str),
    #[error(
        "`command` must be set to the agent's program and its arguments, such as [\"opencode\", \"acp\"]"
    )]
    NoCommand,
    #[error("`cwd` is {}, which is not a folder. Create it, or leave `cwd` out", .0.display())]
    Cwd(PathBuf),
    #[error("the agent would work in {}, inside the data folder. Set `cwd` to a folder outside it", .0.display())]
    WorksInData(PathBuf),
    #[error("greenroom's own token may not be passed to an agent, which could then approve its own commands")]
    PassesToken,
    #[error("an assistant needs a name of its own, and a `provider` from this file")]
    Assistant,
    #[error(transparent)]
    Setup(#[from] SetupError),
}

impl ProviderSettings {
    pub fn build(&self, id: &str, env: &Environment, data_dir: &DataDir) -> Result<Provider, ProviderFault> {
        self.try_build(id, env, data_dir).map_err(|problem| ProviderFault { id: id.to_owned(), problem })
    }

    fn try_build(&self, id: &str, env: &Environment, data_dir: &DataDir) -> Result<Provider, Problem> {
        check_name(id)?;
        let api = APIS.iter().find(|api| api.name.eq_ignore_ascii_case(self.api.trim()));
        let api = api.ok_or_else(|| Problem::Api(self.api.clone()))?;
        let backend = match api.kind {
            ApiKind::Network(open) => {
                refuse([
                    ("command", !self.command.is_empty()),
                    ("cwd", self.cwd.is_some()),
                    ("env", !self.env.is_empty()),
                ])?;
                refuse([
                    ("pass_env", !self.pass_env.is_empty()),
                    ("mode", self.mode.is_some()),
                    ("sandboxed", self.sandboxed),
                    ("idle_seconds", self.idle_seconds.is_some()),
                ])?;
                open(self.endpoint(env)?)?
            }
            ApiKind::Child(open) => {
                refuse([("base_url", self.base_url.is_some()), ("api_key", self.api_key.is_some())])?;
                refuse([("headers", !self.headers.is_empty()), ("extra_body", !self.extra_body.is_empty())])?;
                open(child::launch(id, self, env, data_dir)?)
            }
            ApiKind::InProcess(open) => open(),
        };
        let models = self.models.as_ref().map(Names::distinct).unwrap_or_default();
        let mut provider =
            Provider::new(id, api.name, backend.into()).with_models(&models, self.preferred_model);
        if let Some(allow) = self.allow(id, self.allow.as_ref()) {
            provider.allow = allow;
        }
        (provider.approvals, provider.prices) = (self.approvals.clone().into(), self.prices.clone());
        Ok(provider.with_max_concurrency(self.max_concurrency.map(NonZeroU32::get)))
    }

    pub fn endpoint(&self, env: &Environment) -> Result<Endpoint, Problem> {
        Ok(Endpoint {
            base_url: self.base_url.as_deref().and_then(http_url).ok_or(Problem::BaseUrl)?,
            key: self.key(env)?,
            headers: self.headers.clone().into_iter().collect(),
            extra_body: self.extra_body.clone(),
            options: self.options(),
        })
    }

    pub fn options(&self) -> AgentOptions {
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        let silence = seconds(self.silence_seconds.map_or(DEFAULT_SILENCE_SECONDS, Into::into));
        AgentOptions {
            silence,
            approval: self.approval_seconds.map(|given| seconds(given.get())),
            unattended: self.unattended,
        }
    }

    fn key(&self, env: &Environment) -> Result<Option<SecretString>, Problem> {
        match (&self.api_key, &self.api_key_env) {
            (Some(_), Some(_)) => Err(Problem::TwoKeys),
            (key, None) => Ok(key.as_ref().and_then(|key| trimmed(key.expose_secret()))),
            (None, Some(name)) => variable(name.trim(), env).map(Some),
        }
    }

    /// A child process can read all that the server can, and so everyone's conversations.
    pub(super) fn allow(&self, id: &str, given: Option<&Names>) -> Option<Allow> {
        let names = given?.distinct();
        if !self.command.is_empty() && !self.sandboxed {
            tracing::warn!(
                provider = id,
                "only admins may use this agent, whatever `allow` says, until `sandboxed = true` declares its command confined"
            );
            return None;
        }
        Some(if names.iter().any(|name| name.eq_ignore_ascii_case("everyone")) {
            Allow::Everyone
        } else {
            Allow::Only(UserSelector(names))
        })
    }
}

impl Names {
    fn distinct(&self) -> Vec<String> {
        let names: Vec<_> = match self {
            Self::List(names) => names.iter().map(String::as_str).collect(),
            Self::Commas(names) => names.split(',').collect(),
        };
        let distinct: IndexSet<_> =
            names.into_iter().map(str::trim).filter(|name| !name.is_empty()).collect();
        distinct.into_iter().map(str::to_owned).collect()
    }
}

pub(super) fn check_name(id: &str) -> Result<(), Problem> {
    let is_sound =
        (1..=100).contains(&id.len()) && id.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    is_sound.then_some(()).ok_or(Problem::Name)
}

/// A WebSocket's address becomes the HTTP one of the same server.
pub fn http_url(text: &str) -> Option<Url> {
    let mut url = Url::parse(text).ok()?;
    let scheme = url.scheme().replace("ws", "http");
    matches!(&*scheme, "http" | "https").then(|| url.set_scheme(&scheme).ok())??;
    Some(url)
}

pub fn variable(name: &str, env: &Environment) -> Result<SecretString, Problem> {
    // Anything but a name may be a key pasted into the wrong place, and must not be echoed.
    let missing =
        || if is_variable_name(name) { Problem::NoKey(name.to_owned()) } else { Problem::NotAVariable };
    env.get(name).and_then(|value| trimmed(value)).ok_or_else(missing)
}

fn trimmed(secret: &str) -> Option<SecretString> {
    Some(secret.trim()).filter(|secret| !secret.is_empty()).map(SecretString::from)
}

/// Fails on the first key that is set.
fn refuse<const N: usize>(keys: [(&'static str, bool); N]) -> Result<(), Problem> {
    keys.into_iter().find(|(_, is_set)| *is_set).map_or(Ok(()), |(key, _)| Err(Problem::Misplaced(key)))
}

fn is_variable_name(name: &str) -> bool {
    let one_case = name == name.to_uppercase() || name.len() < 24;
    one_case && !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
