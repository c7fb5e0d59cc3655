//! Why a provider cannot be built from its settings.

use std::path::PathBuf;

use crate::protocols::{APIS, SetupError};

/// A mistake in the settings of the provider or assistant `id`.
#[derive(Debug, thiserror::Error)]
#[error("provider {id}: {cause}")]
pub struct BuildError {
    pub id: String,
    pub cause: SettingsError,
}

/// A mistake in one provider's settings. Its message says how to mend it, and holds no secret.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("a provider's name may hold only up to 100 letters, digits, `-`, `_` and `.`. Rename it")]
    Name,
    #[error("`api` is {:?}, but must be one of: {}", .0, api_names())]
    Api(String),
    #[error("`base_url` must be set to an address that starts with http://, https://, ws:// or wss://")]
    BaseUrl,
    #[error("both `api_key` and `api_key_env` are set. Keep one")]
    TwoKeys,
    #[error("`api_key_env` and `pass_env` take the name of a variable. Put the key itself in that variable")]
    NotAVariable,
    #[error("the variable {0} is empty or not set. Export this provider's API key in it")]
    NoKey(String),
    #[error("`{0}` does not apply to this `api`. Remove it")]
    Misplaced(&'static str),
    #[error(
        "`command` must be set to the agent's program and its arguments, such as [\"opencode\", \"acp\"]"
    )]
    NoCommand,
    #[error("`cwd` is {}, which is not a folder. Create it, or leave `cwd` out", .0.display())]
    Cwd(PathBuf),
    #[error("the agent would work in {}, inside the data folder. Set `cwd` to a folder outside it", .0.display())]
    WorksInData(PathBuf),
    #[error("greenroom's own token may not be passed to an agent, which could then approve its own commands")]
    PassesToken,
    /// The assistant has a provider's name, or the provider that it names is missing or could not be built.
    #[error("an assistant needs a name of its own, and a `provider` from this file")]
    Assistant,
    /// The protocol's backend refused the settings.
    #[error(transparent)]
    Setup(#[from] SetupError),
}

fn api_names() -> String {
    APIS.iter().map(|api| api.name).collect::<Vec<_>>().join(", ")
}
