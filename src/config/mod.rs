//! The server's settings, as plain data.
//!
//! They are read from the defaults, a TOML file, `GREENROOM_*` variables and flags, each of which overrides those
//! before it. Nothing here opens a connection or starts a service: `providers` builds the providers from their
//! settings, and checks what only a protocol can know. No error repeats a value that could be a secret.

mod data_dir;
mod environment;
mod error;
mod location;
mod oidc;
mod presets;
mod provider;
mod settings;
mod sources;
mod storage;
mod webhook;

pub use data_dir::DataDir;
pub use environment::{ADMIN_TOKEN_VARIABLE, CLIENT_TOKEN_VARIABLE, Environment, environment};
pub use error::ConfigError;
pub use location::Location;
pub use oidc::Oidc;
pub use presets::{PRESETS, Preset, preset_names};
pub use provider::{AssistantSettings, Names, ProviderSettings, http_url};
pub use settings::Settings;
pub use storage::Nats;
pub use webhook::Webhook;

#[cfg(test)]
mod tests;
