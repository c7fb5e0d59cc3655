//! Where the store is, and the bus that joins nodes. Both addresses may hold a password.

mod security;

use std::path::PathBuf;

use serde::Deserialize;
use url::Url;

use super::{ConfigError, DataDir, Environment, Settings};
use crate::store::Location;
use security::Insecurity;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoreSettings {
    url: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterSettings {
    nats_url: Option<String>,
    nats_ca_file: Option<PathBuf>,
    insecure: bool,
}

pub struct Nats {
    pub servers: Vec<Url>,
    pub ca_file: Option<PathBuf>,
    /// The operator accepts a NATS that anybody can publish to.
    insecure: bool,
}

impl Nats {
    /// Whether a server that takes clients without credentials must be refused.
    pub fn must_authenticate(&self) -> bool {
        !self.insecure && self.servers.iter().any(security::is_remote)
    }

    /// Whether a server that NATS advertises may be used. It could be on another machine.
    pub fn may_discover(&self) -> bool {
        self.insecure || self.servers.iter().any(security::has_credentials)
    }

    /// One `tls://` address requires TLS of every server.
    pub fn requires_tls(&self) -> bool {
        self.ca_file.is_some() || self.servers.iter().any(|url| url.scheme() == "tls")
    }
}

impl Settings {
    pub fn store(&self, data_dir: &DataDir) -> Result<Location, ConfigError> {
        let Some(url) = self.store.url.as_deref().map(str::trim) else {
            return Ok(Location::File(data_dir.store_path()));
        };
        let location = match url.strip_prefix("sqlite://") {
            Some(path) => (!path.is_empty() && !path.contains('?')).then(|| Location::File(path.into())),
            None => parse(url, ["postgres", "postgresql"]).map(Location::Postgres),
        };
        location.ok_or(ConfigError::StoreUrl)
    }

    /// `None` for a server on its own.
    pub fn nats(&self) -> Result<Option<Nats>, ConfigError> {
        let Some(urls) = &self.cluster.nats_url else { return Ok(None) };
        let servers = urls.split(',').map(|url| parse(url, ["nats", "tls"]).filter(Url::has_host));
        let servers = servers.collect::<Option<_>>().ok_or(ConfigError::NatsUrl)?;
        match self.store(&DataDir::new(None))? {
            Location::Postgres(_) => Ok(Some(Nats {
                servers,
                ca_file: self.cluster.nats_ca_file.clone(),
                insecure: self.cluster.insecure,
            })),
            Location::File(_) => Err(ConfigError::ClusterStore),
        }
    }

    /// Why these settings must not start a node of a cluster. Empty for a server on its own.
    pub fn cluster_insecurities(&self, env: &Environment) -> Result<Vec<Insecurity>, ConfigError> {
        match (self.nats()?, self.store(&DataDir::new(None))?) {
            (Some(nats), Location::Postgres(store)) if !nats.insecure => {
                let checks = [
                    security::check_postgres(&store, env),
                    nats.servers.iter().try_for_each(security::check_nats),
                ];
                Ok(checks.into_iter().filter_map(Result::err).collect())
            }
            _ => Ok(Vec::new()),
        }
    }
}

fn parse(url: &str, schemes: [&str; 2]) -> Option<Url> {
    Url::parse(url).ok().filter(|url| schemes.contains(&url.scheme()) && url.has_authority())
}
