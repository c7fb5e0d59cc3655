//! The top level of the settings, and the checks that span several keys. docs/configuration.md describes each key.

use std::num::{NonZeroU16, NonZeroU32};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use secrecy::SecretString;
use serde::Deserialize;
use url::Url;

use super::data_dir::DataDir;
use super::environment::Environment;
use super::error::ConfigError;
use super::location::Location;
use super::oidc::Oidc;
use super::provider::{AssistantSettings, ProviderSettings};
use super::storage::{ClusterSettings, Insecurity, Nats, StoreSettings};
use super::webhook::Webhook;
use super::{presets, sources};
use crate::model::Limits;

/// All of a server's settings.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The address and port to serve on.
    pub listen: String,
    pub data_dir: Option<PathBuf>,
    /// The number of worker threads. Default: one for each core.
    pub workers: Option<NonZeroU16>,
    /// The most turns and gateway calls that may run at once on this node.
    pub max_turns: NonZeroU32,
    /// Goes first in every request to a provider, before a conversation's own instructions.
    pub system_prompt: Option<String>,
    /// The language in which models are asked to reply.
    pub reply_language: Option<String>,
    /// How long a conversation stays in memory with nothing to do.
    pub idle_seconds: NonZeroU32,
    /// How long running turns get to finish when the server is told to stop.
    pub shutdown_grace_seconds: u32,
    /// The limits on what each person may use.
    #[serde(default)]
    pub limits: Limits,
    /// The outside service that is told of each card that waits for a person.
    pub webhook: Option<Webhook>,
    /// Conversations are deleted after this many days without activity.
    pub retention_days: Option<NonZeroU16>,
    /// Encrypts the settings of providers that are added through the API.
    pub secret_key: Option<SecretString>,
    /// The address at which people reach the server.
    pub public_url: Option<Url>,
    /// The other web origins whose pages may use the API.
    #[serde(default)]
    pub allowed_origins: Vec<String>,
    /// Sign-in through an OpenID Connect identity provider.
    pub oidc: Option<Oidc>,
    #[serde(default)]
    pub assistants: IndexMap<String, AssistantSettings>,
    store: StoreSettings,
    cluster: ClusterSettings,
    /// The providers by name. The first is the default.
    #[serde(default)]
    pub providers: IndexMap<String, ProviderSettings>,
}

impl Settings {
    /// Reads and checks the settings.
    ///
    /// `provider_flags` are the presets or URLs given with `--provider`. They come before the file's providers.
    /// If no provider is given anywhere, the built-in simulator is added as the only one.
    pub fn load(
        file: Option<&Path>,
        env: &Environment,
        provider_flags: &[String],
    ) -> Result<Self, ConfigError> {
        let mut settings: Self = sources::read(file, env)?;
        for (position, flag) in provider_flags.iter().enumerate() {
            let (id, provider) = presets::resolve(flag, |id| settings.providers.contains_key(id))?;
            settings.providers.shift_insert(position, id, provider);
        }
        if settings.providers.is_empty() {
            let (id, simulator) = presets::resolve("sim", |_| false)?;
            settings.providers.insert(id, simulator);
        }
        settings.check()?;
        Ok(settings)
    }

    fn check(&self) -> Result<(), ConfigError> {
        if let Some(oidc) = &self.oidc {
            let says_who_gets_in = !oidc.domains.is_empty() || !oidc.groups.is_empty();
            if self.public_url.is_none() || !says_who_gets_in {
                return Err(ConfigError::Oidc);
            }
            if oidc.is_shared_by_tenants() {
                // The issuer is an address that all organisations in Microsoft Entra share, so no sign-in could
                // succeed.
                return Err(ConfigError::SharedIssuer);
            }
        }
        if self.public_url.as_ref().is_some_and(|url| url.path() != "/") {
            return Err(ConfigError::SubPath);
        }
        if let Some(origin) = self.allowed_origins.iter().find(|origin| !is_origin(origin)) {
            return Err(ConfigError::Origin(origin.clone()));
        }
        self.store.location()?;
        self.nats()?;
        Ok(())
    }

    /// Returns the name and settings of the configured provider `name`. If there is none, `name` is read like a
    /// `--provider` flag: as a preset (a well-known provider) or a URL.
    pub fn into_provider(mut self, name: &str) -> Result<(String, ProviderSettings), ConfigError> {
        match self.providers.swap_remove_entry(name.trim()) {
            Some(configured) => Ok(configured),
            None => presets::resolve(name, |_| false),
        }
    }

    /// Where the store is. By default it is a file in the data folder.
    pub fn store(&self, data_dir: &DataDir) -> Result<Location, ConfigError> {
        Ok(self.store.location()?.unwrap_or_else(|| Location::File(data_dir.store_path())))
    }

    /// How this node reaches the others, or `None` for a server on its own.
    pub fn nats(&self) -> Result<Option<Nats>, ConfigError> {
        let nats = self.cluster.nats()?;
        if nats.is_some() && !matches!(self.store.location()?, Some(Location::Postgres(_))) {
            // Nodes cannot share SQLite.
            return Err(ConfigError::ClusterStore);
        }
        Ok(nats)
    }

    /// The reasons why these settings must not start a node of a cluster. There are none for a server on its own.
    pub fn cluster_insecurities(&self, env: &Environment) -> Result<Vec<Insecurity>, ConfigError> {
        if let Some(nats) = self.nats()?
            && let Some(Location::Postgres(store)) = self.store.location()?
        {
            return Ok(nats.insecurities(&store, env));
        }
        Ok(Vec::new())
    }
}

/// Whether `text` is a scheme and a host, with no path.
fn is_origin(text: &str) -> bool {
    Url::parse(text).is_ok_and(|url| url.has_host() && matches!(url.path(), "" | "/"))
}
