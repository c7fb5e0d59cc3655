//! The `[providers.NAME]` and `[assistants.NAME]` tables, as written. `providers` checks them and builds from them.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use indexmap::{IndexMap, IndexSet};
use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use url::Url;
use utoipa::ToSchema;

use crate::model::{ApprovalPolicy, Price};

/// One provider's settings. Which of them apply depends on `api`; docs/configuration.md lists them.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProviderSettings {
    /// The name of the protocol.
    pub api: String,
    pub base_url: Option<String>,
    pub api_key: Option<SecretString>,
    /// The name of the variable that holds the API key.
    pub api_key_env: Option<String>,
    /// If this is unset, the provider is asked for its models.
    pub models: Option<Names>,
    /// The people and groups that may use the provider, besides the admins.
    pub allow: Option<Names>,
    /// The operator declares that `command` runs in a sandbox. Without this, only admins may use an agent that runs as
    /// a child process, whatever `allow` says.
    pub sandboxed: bool,
    /// The operator accepts an agent that runs commands without asking.
    pub unattended: bool,
    /// The rules that decide an agent's approvals without a person.
    pub approvals: ApprovalPolicy,
    /// The price of each model.
    pub prices: HashMap<String, Price>,
    /// HTTP headers to add to each request.
    pub headers: IndexMap<String, SecretString>,
    /// Fields to add to the JSON body of each request.
    pub extra_body: Map<String, Value>,
    /// The most calls that may run at once. Further ones wait.
    pub max_concurrency: Option<NonZeroU32>,
    /// How long the provider may send nothing before its call fails.
    pub silence_seconds: Option<NonZeroU32>,
    /// How long a card waits for a person.
    pub approval_seconds: Option<NonZeroU32>,
    /// The program and arguments of an agent that runs as a child process. The keys from here to `idle_seconds` apply
    /// only to such an agent.
    pub command: Vec<String>,
    /// The folder in which the child works.
    pub cwd: Option<PathBuf>,
    /// Variables to set for the child.
    pub env: IndexMap<String, SecretString>,
    /// The names of the server's own variables that the child gets.
    pub pass_env: Vec<String>,
    /// The mode that each new session is put in. Each agent defines its own modes.
    pub mode: Option<String>,
    /// How long a child is kept with nothing to do.
    pub idle_seconds: Option<NonZeroU32>,
    /// A preset's default among the models that the provider lists. No config file can set this.
    #[serde(skip)]
    pub preferred_model: Option<&'static str>,
}

/// One assistant's settings. An assistant is a provider and model under another name, with a prompt.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AssistantSettings {
    pub provider: String,
    pub model: Option<String>,
    pub prompt: String,
    /// If this is unset, the provider's `allow` applies.
    pub allow: Option<Names>,
}

/// A list of names, which may also be written as one string with commas between them.
#[derive(Clone, Deserialize, Serialize, ToSchema)]
#[serde(untagged, expecting = "expected a list of names, or one string with commas between them")]
pub enum Names {
    List(Vec<String>),
    Commas(String),
}

impl Names {
    /// The names exactly as they were written.
    pub fn as_written(&self) -> Vec<&str> {
        match self {
            Self::List(names) => names.iter().map(String::as_str).collect(),
            Self::Commas(names) => names.split(',').collect(),
        }
    }

    /// The names in order and trimmed, without blanks or repeats.
    pub fn distinct(&self) -> Vec<String> {
        let trimmed = self.as_written().into_iter().map(str::trim);
        let distinct: IndexSet<_> = trimmed.filter(|name| !name.is_empty()).collect();
        distinct.into_iter().map(str::to_owned).collect()
    }
}

/// Parses an HTTP address. A WebSocket's address becomes the HTTP address of the same server.
pub fn http_url(text: &str) -> Option<Url> {
    let mut url = Url::parse(text).ok()?;
    let scheme = match url.scheme() {
        "http" | "ws" => "http",
        "https" | "wss" => "https",
        _ => return None,
    };
    url.set_scheme(scheme).ok()?;
    Some(url)
}
