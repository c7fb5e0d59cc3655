//! Flags that several commands share, which say where the server's settings and store are.
//!
//! A *preset* is the name of a well-known provider, whose settings are built in.

use std::path::PathBuf;

use clap::Args;

use crate::config::Location;
use crate::config::{self, ConfigError, DataDir, Environment, Settings};

/// The flags that give a server's settings.
#[derive(Args)]
pub struct Sources {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[arg(long, value_name = "PRESET_OR_URL", help = format!(
        "Add a provider: an OpenAI-compatible URL, or one of {}. May be repeated", config::preset_names()
    ))]
    pub provider: Vec<String>,
}

impl Sources {
    /// Reads the config file, the environment and the `--provider` flags.
    pub fn load(&self, env: &Environment) -> Result<Settings, ConfigError> {
        Settings::load(self.config.as_deref(), env, &self.provider)
    }
}

/// The flags by which a command finds a server's store.
#[derive(Args)]
pub struct StoreFlags {
    /// The server's TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The server's data folder
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl StoreFlags {
    /// Returns the store's location and the data folder, as the server would work them out.
    pub fn locate(self) -> Result<(Location, DataDir), ConfigError> {
        let settings = Settings::load(self.config.as_deref(), &config::environment(), &[])?;
        let data_dir = DataDir::new(self.data_dir.or(settings.data_dir.clone()));
        Ok((settings.store(&data_dir)?, data_dir))
    }
}
