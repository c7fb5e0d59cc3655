//! What to put under load: an address, a provider from the config, or a greenroom server.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use indexmap::IndexMap;
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::bench::Target;
use crate::cli::client::Client;
use crate::config::{self, DataDir, Environment, ProviderSettings, Settings};
use crate::protocols::{APIS, Backend, DEFAULT_MODEL, Greenroom};

const GREENROOM: &str = "greenroom";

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

/// As in a provider's settings.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RequestSettings {
    extra_body: Map<String, Value>,
    headers: IndexMap<String, SecretString>,
}

impl Options {
    /// `users` is the most that there will be at once.
    pub async fn open(self, request: RequestSettings, users: u32) -> anyhow::Result<Target> {
        let env = config::environment();
        let is_server = self.api.as_ref().is_some_and(|api| api.trim().eq_ignore_ascii_case(GREENROOM));
        let (id, mut settings) =
            if is_server { (GREENROOM.into(), self.server()?) } else { self.provider(&env)? };
        settings.extra_body.extend(request.extra_body);
        settings.headers.extend(request.headers);
        settings.unattended |= self.unattended;
        // No limit of our own may stand between the users and what is measured.
        (settings.max_concurrency, settings.silence_seconds) =
            (users.try_into().ok(), u32::MAX.try_into().ok());
        let address = settings.base_url.as_deref().and_then(config::http_url);
        let address = address.map(|url| {
            format!(" at {}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
        });
        let name = format!("{id}{}", address.unwrap_or_default());

        let (backend, model): (Arc<dyn Backend>, _) = if is_server {
            let backend = Greenroom::open(settings.endpoint(&env)?)?;
            let model = self.server_model(&*backend).await?;
            (backend.into(), model.into())
        } else {
            let provider =
                settings.build(&id, &env, &DataDir::new(self.data_dir)).map_err(|fault| fault.problem)?;
            // If there is no listing, the turns will say what is wrong.
            let model = match self.model {
                Some(model) => model.into(),
                None => provider.choose_model(None).await.unwrap_or(DEFAULT_MODEL.into()),
            };
            (provider.backend, model)
        };
        Ok(Target { name, http: backend.client()?.for_measuring().await, backend, model })
    }

    fn provider(&self, env: &Environment) -> anyhow::Result<(String, ProviderSettings)> {
        let is_direct = self.api.is_some() || self.url.is_some() || self.command.is_some();
        match &self.provider {
            Some(_) if is_direct => bail!("give either --provider, or --api and --url"),
            Some(name) => {
                let (id, mut settings) =
                    Settings::load(self.config.as_deref(), env, &[])?.into_provider(name)?;
                if let Some(variable) = &self.api_key_env {
                    (settings.api_key, settings.api_key_env) = (None, Some(variable.clone()));
                }
                Ok((id, settings))
            }
            None if !is_direct => bail!("say what to test: --api and --url, or --provider. Try `--api sim`"),
            None => {
                let api = self.api.as_deref().unwrap_or("chat").trim().to_lowercase();
                let command = self
                    .command
                    .as_deref()
                    .map(|line| shlex::split(line).context("--command has an unclosed quote"));
                let settings = ProviderSettings {
                    api: api.clone(),
                    base_url: self.url.clone(),
                    api_key_env: self.api_key_env.clone(),
                    command: command.transpose()?.unwrap_or_default(),
                    ..Default::default()
                };
                Ok((api, settings))
            }
        }
    }

    fn server(&self) -> anyhow::Result<ProviderSettings> {
        let url = self
            .url
            .as_deref()
            .map(|url| config::http_url(url).ok_or(anyhow!("--url must start with http:// or https://")));
        let client = Client::new(url.transpose()?, DataDir::new(self.data_dir.clone()))?;
        Ok(ProviderSettings {
            base_url: Some(client.base.to_string()),
            api_key: self.api_key_env.is_none().then(|| client.token()).transpose()?,
            api_key_env: self.api_key_env.clone(),
            ..Default::default()
        })
    }

    /// A bare name may be a provider's or a model's.
    async fn server_model(&self, backend: &dyn Backend) -> anyhow::Result<String> {
        let wanted = match (&self.provider, &self.model) {
            (None, None) => return Ok(DEFAULT_MODEL.into()),
            (Some(provider), Some(model)) => return Ok(format!("{provider}/{model}")),
            (Some(name), None) | (None, Some(name)) => name,
        };
        let listed = backend.models(&backend.client()?).await.ok().flatten().unwrap_or_default();
        let halves = || listed.iter().filter_map(|full| Some((full, full.split_once('/')?)));
        let is_provider = halves().any(|(full, (provider, _))| provider == wanted || full == wanted);
        let by_model = halves().find(|(_, (_, model))| model == wanted).filter(|_| !is_provider);
        Ok(by_model.map_or(wanted, |(full, _)| full).clone())
    }
}
