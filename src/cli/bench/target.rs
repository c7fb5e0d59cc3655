//! Turns `bench`'s flags into what it puts under load: an address, a provider from the config, or a greenroom server.
//!
//! A *preset* is the name of a well-known provider, whose settings are built in. `acp` is the Agent Client Protocol,
//! whose agents run as child processes.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};
use indexmap::IndexMap;
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::bench::Target;
use crate::cli::client::Client;
use crate::config::{self, DataDir, Environment, ProviderSettings, Settings};
use crate::protocols::{APIS, Backend, DEFAULT_MODEL, Greenroom};
use crate::providers;

/// The value of `--api` for a greenroom server.
const GREENROOM: &str = "greenroom";

// The flags that choose the target. A doc comment here would become the command's description.
#[derive(clap::Args)]
#[command(next_help_heading = "Target")]
#[group(id = "target")]
pub struct Options {
    #[arg(long, value_name = "KIND", help = format!(
        "The protocol: {}; or {GREENROOM}, for a greenroom server [default: chat]",
        APIS.iter().map(|api| api.name).collect::<Vec<_>>().join(", ")
    ))]
    api: Option<String>,
    /// Its address
    #[arg(long)]
    url: Option<String>,
    /// The model. For a greenroom server, PROVIDER or PROVIDER/MODEL [default: the first]
    #[arg(long)]
    model: Option<String>,
    /// The variable that holds its key. A greenroom server's token is also found as `chat` finds it
    #[arg(long, value_name = "VAR")]
    api_key_env: Option<String>,
    /// For acp: the agent's program and arguments, as one string
    #[arg(long)]
    command: Option<String>,
    /// In place of the above: a provider from --config, or a preset
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// A server's TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The data folder of a local greenroom server
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Accept an agent that runs commands without asking
    #[arg(long)]
    unattended: bool,
}

/// What a load test's scenario file adds to each HTTP request. The keys mean the same as in a provider's settings.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RequestSettings {
    extra_body: Map<String, Value>,
    headers: IndexMap<String, SecretString>,
}

impl Options {
    /// Prepares the target. `users` is the most simulated users that will run at once.
    pub async fn open(self, request: RequestSettings, users: u32) -> anyhow::Result<Target> {
        let env = config::environment();
        let is_server = self.api.as_ref().is_some_and(|api| api.trim().eq_ignore_ascii_case(GREENROOM));
        let (id, mut settings) = if is_server {
            (GREENROOM.into(), self.server_settings()?)
        } else {
            self.provider_settings(&env)?
        };
        settings.extra_body.extend(request.extra_body);
        settings.headers.extend(request.headers);
        settings.unattended |= self.unattended;
        // Lift greenroom's own limits on concurrent calls and on a provider's silence, which would distort the results.
        settings.max_concurrency = NonZeroU32::new(users);
        settings.silence_seconds = Some(NonZeroU32::MAX);
        // The name goes into reports, so it leaves out the address's password and query.
        let name = match settings.base_url.as_deref().and_then(config::http_url) {
            Some(url) => {
                format!("{id} at {}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
            }
            None => id.clone(),
        };

        let (backend, model): (Arc<dyn Backend>, _) = if is_server {
            // `Greenroom` is the backend that speaks a greenroom server's API. An endpoint is an address and its
            // credentials.
            let backend = Greenroom::open(providers::endpoint(&settings, &env)?)?;
            let model = self.server_model(&*backend).await?;
            (backend.into(), model.into())
        } else {
            let provider = providers::build(&id, &settings, &env, &DataDir::new(self.data_dir))
                .map_err(|error| error.cause)?;
            // `choose_model(None)` finds the provider's default. `DEFAULT_MODEL` is a name that leaves the choice to
            // it.
            // If the models cannot be listed, the run goes ahead, and its failed turns say what is wrong.
            let model = match self.model {
                Some(model) => model.into(),
                None => provider.choose_model(None).await.unwrap_or(DEFAULT_MODEL.into()),
            };
            (provider.backend, model)
        };
        // `for_measuring` sets the client up so that it adds no wait or hidden retry to a timed request.
        Ok(Target { name, http: backend.client()?.for_measuring().await, backend, model })
    }

    /// The name and settings of the provider that `--provider`, or else `--api` and `--url`, describe.
    fn provider_settings(&self, env: &Environment) -> anyhow::Result<(String, ProviderSettings)> {
        let is_described_by_flags = self.api.is_some() || self.url.is_some() || self.command.is_some();
        match &self.provider {
            Some(_) if is_described_by_flags => bail!("give either --provider, or --api and --url"),
            Some(name) => {
                let (id, mut settings) =
                    Settings::load(self.config.as_deref(), env, &[])?.into_provider(name)?;
                if let Some(variable) = &self.api_key_env {
                    settings.api_key = None;
                    settings.api_key_env = Some(variable.clone());
                }
                Ok((id, settings))
            }
            None if !is_described_by_flags => {
                bail!("say what to test: --api and --url, or --provider. Try `--api sim`")
            }
            None => {
                let api = self.api.as_deref().unwrap_or("chat").trim().to_lowercase();
                let command = match &self.command {
                    Some(line) => shlex::split(line).context("--command has an unclosed quote")?,
                    None => Vec::new(),
                };
                let settings = ProviderSettings {
                    api: api.clone(),
                    base_url: self.url.clone(),
                    api_key_env: self.api_key_env.clone(),
                    command,
                    ..Default::default()
                };
                Ok((api, settings))
            }
        }
    }

    /// The address and token of a greenroom server, found as `greenroom chat` finds them.
    fn server_settings(&self) -> anyhow::Result<ProviderSettings> {
        let url = match &self.url {
            Some(url) => Some(config::http_url(url).context("--url must start with http:// or https://")?),
            None => None,
        };
        let client = Client::new(url, DataDir::new(self.data_dir.clone()))?;
        Ok(ProviderSettings {
            base_url: Some(client.base.to_string()),
            api_key: if self.api_key_env.is_none() { Some(client.token()?) } else { None },
            api_key_env: self.api_key_env.clone(),
            ..Default::default()
        })
    }

    /// The `PROVIDER` or `PROVIDER/MODEL` to ask a greenroom server for.
    ///
    /// A single name may be a provider's or a model's. If it is both, the provider is meant.
    async fn server_model(&self, backend: &dyn Backend) -> anyhow::Result<String> {
        let wanted = match (&self.provider, &self.model) {
            (None, None) => return Ok(DEFAULT_MODEL.into()),
            (Some(provider), Some(model)) => return Ok(format!("{provider}/{model}")),
            (Some(name), None) | (None, Some(name)) => name,
        };
        // Each entry is `PROVIDER/MODEL`. The list is empty if the server cannot give one.
        let listed = backend.models(&backend.client()?).await.ok().flatten().unwrap_or_default();
        let mut with_that_model = None;
        for full_name in &listed {
            let Some((provider, model)) = full_name.split_once('/') else { continue };
            if provider == wanted || full_name == wanted {
                return Ok(wanted.clone());
            }
            if model == wanted {
                with_that_model.get_or_insert(full_name);
            }
        }
        Ok(with_that_model.unwrap_or(wanted).clone())
    }
}
