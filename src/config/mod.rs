//! The server's settings, as plain data.
//!
//! They are read from the defaults, a TOML file, `GREENROOM_*` variables and flags, each of which overrides those
//! before it. Nothing here opens a connection or starts a service: `providers` builds the providers from their
//! settings, and checks what only a protocol can know. No error repeats a value that could be a secret.
//!
//! | Module | Job |
//! | --- | --- |
//! | `data_dir` | The data folder, and the files in it |
//! | `environment` | The process's variables, and the names of the two that hold tokens |
//! | `error` | Why the settings cannot be used |
//! | `location` | Where the store is: a SQLite file or a PostgreSQL database |
//! | `oidc` | Sign-in through an OpenID Connect identity provider |
//! | `presets` | Well-known providers, which `--provider` adds by name |
//! | `provider` | The settings of providers and assistants, lists of `Names`, and the parsing of HTTP addresses |
//! | `settings` | The top level, and the checks that span several keys |
//! | `sources` | Merges the defaults, the file and the variables |
//! | `storage` | The addresses of the store and of NATS, and the checks that a cluster's connections are secured |
//! | `webhook` | The outside service that is told of each card |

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
