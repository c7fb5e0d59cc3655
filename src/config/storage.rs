//! The `[store]` and `[cluster]` tables. Both addresses can hold a password, so no error repeats them.

mod security;

use std::path::PathBuf;

use serde::Deserialize;
use url::Url;

pub use security::{Insecurity, is_loopback};

use super::environment::Environment;
use super::error::ConfigError;
use super::location::Location;

/// The `[store]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoreSettings {
    url: Option<String>,
}

/// The `[cluster]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClusterSettings {
    /// One address, or several with commas between them.
    nats_url: Option<String>,
    /// A certificate authority to trust for NATS, in place of those of the system.
    nats_ca_file: Option<PathBuf>,
    /// Turns off the checks in `security`, for a network that only the cluster can reach.
    insecure: bool,
}

/// The NATS servers through which the nodes of a cluster reach each other.
pub struct Nats {
    pub servers: Vec<Url>,
    /// A certificate authority to trust, in place of those of the system.
    pub ca_file: Option<PathBuf>,
    /// The operator vouches for the network, so neither NATS nor PostgreSQL has to be secured.
    insecure: bool,
}

impl StoreSettings {
    /// The store that `url` names, or `None` if it is not set.
    pub fn location(&self) -> Result<Option<Location>, ConfigError> {
        let Some(url) = self.url.as_deref().map(str::trim) else { return Ok(None) };
        let location = match url.strip_prefix("sqlite://") {
            Some(path) if path.is_empty() || path.contains('?') => return Err(ConfigError::StoreUrl),
            Some(path) => Location::File(path.into()),
            None => {
                Location::Postgres(parse_url(url, ["postgres", "postgresql"]).ok_or(ConfigError::StoreUrl)?)
            }
        };
        Ok(Some(location))
    }
}

impl ClusterSettings {
    /// The servers that `nats_url` names, or `None` if it is not set.
    pub fn nats(&self) -> Result<Option<Nats>, ConfigError> {
        let Some(urls) = &self.nats_url else { return Ok(None) };
        let mut servers = Vec::new();
        for url in urls.split(',') {
            servers.push(parse_url(url, ["nats", "tls"]).filter(Url::has_host).ok_or(ConfigError::NatsUrl)?);
        }
        Ok(Some(Nats { servers, ca_file: self.nats_ca_file.clone(), insecure: self.insecure }))
    }
}

impl Nats {
    /// Whether this node must refuse a NATS server that lets clients in without credentials.
    pub fn must_authenticate(&self) -> bool {
        !self.insecure && self.servers.iter().any(security::is_remote)
    }

    /// Whether this node may use the further servers that a NATS server advertises. Those could be on other machines,
    /// so that needs credentials, or `insecure`.
    pub fn may_discover(&self) -> bool {
        self.insecure || self.servers.iter().any(security::has_credentials)
    }

    /// Whether every server must use TLS. One `tls://` address is enough to require it of all.
    pub fn requires_tls(&self) -> bool {
        self.ca_file.is_some() || self.servers.iter().any(|url| url.scheme() == "tls")
    }

    /// Checks that the connections to these servers and to PostgreSQL at `store` are secured. Returns at most one
    /// problem for PostgreSQL and one for NATS.
    pub(super) fn insecurities(&self, store: &Url, env: &Environment) -> Vec<Insecurity> {
        let mut found = Vec::new();
        if !self.insecure {
            found.extend(security::check_postgres(store, env).err());
            found.extend(self.servers.iter().find_map(|server| security::check_nats(server).err()));
        }
        found
    }
}

/// Parses an address that must have one of these schemes.
fn parse_url(url: &str, schemes: [&str; 2]) -> Option<Url> {
    Url::parse(url).ok().filter(|url| schemes.contains(&url.scheme()) && url.has_authority())
}
