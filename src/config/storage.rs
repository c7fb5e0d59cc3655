//! Where the store is, and the bus that joins nodes. Both addresses may hold a password.

use std::path::PathBuf;

use serde::Deserialize;
use url::Url;

use super::{ConfigError, DataDir, Settings};
use crate::store::Location;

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
}

pub struct Nats {
    pub servers: Vec<Url>,
    pub ca_file: Option<PathBuf>,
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
            Location::Postgres(_) => Ok(Some(Nats { servers, ca_file: self.cluster.nats_ca_file.clone() })),
            Location::File(_) => Err(ConfigError::ClusterStore),
        }
    }
}

fn parse(url: &str, schemes: [&str; 2]) -> Option<Url> {
    Url::parse(url).ok().filter(|url| schemes.contains(&url.scheme()) && url.has_authority())
}
