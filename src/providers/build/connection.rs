//! Turns a provider's settings into what its protocol needs: an address to reach, or a program to launch.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use secrecy::{ExposeSecret, SecretString};

use super::error::SettingsError;
use crate::config::{
    ADMIN_TOKEN_VARIABLE, CLIENT_TOKEN_VARIABLE, DataDir, Environment, ProviderSettings, http_url,
};
use crate::protocols::{AgentOptions, Endpoint, Folder, Launch};

/// How long an agent may send nothing before its turn fails.
const DEFAULT_SILENCE: Duration = Duration::from_secs(300);
/// How many of an agent's child processes may run at once. Each takes hundreds of megabytes.
const DEFAULT_MAX_PROCESSES: u32 = 8;
/// How long an agent's child process is kept running while it has no work.
const DEFAULT_CHILD_IDLE: Duration = Duration::from_secs(300);
/// Text of this length or more that has lower-case letters is more likely an API key than the name of a variable.
const LIKELY_KEY_LENGTH: usize = 24;

/// The address and credentials of a provider on the network.
pub fn endpoint(settings: &ProviderSettings, env: &Environment) -> Result<Endpoint, SettingsError> {
    Ok(Endpoint {
        base_url: settings.base_url.as_deref().and_then(http_url).ok_or(SettingsError::BaseUrl)?,
        key: api_key(settings, env)?,
        headers: settings.headers.clone().into_iter().collect(),
        extra_body: settings.extra_body.clone(),
        options: options(settings),
    })
}

/// How to start a provider that runs as a child process.
pub fn launch(
    id: &str,
    settings: &ProviderSettings,
    env: &Environment,
    data_dir: &DataDir,
) -> Result<Launch, SettingsError> {
    let (program, arguments) = settings.command.split_first().ok_or(SettingsError::NoCommand)?;
    let folder = working_folder(id, settings, data_dir)?;
    // The child starts in its own folder, where a relative path would come to mean another file.
    let program =
        if program.contains('/') { std::path::absolute(program).unwrap_or_default() } else { program.into() };
    Ok(Launch {
        program,
        arguments: arguments.to_vec(),
        env: child_environment(settings, env)?,
        folder,
        // The name of one of the agent's own modes, in which its sessions are to run.
        mode: settings.mode.clone(),
        max_processes: settings.max_concurrency.map_or(DEFAULT_MAX_PROCESSES, NonZeroU32::get),
        idle: settings.idle_seconds.map_or(DEFAULT_CHILD_IDLE, seconds),
        options: options(settings),
    })
}

fn options(settings: &ProviderSettings) -> AgentOptions {
    AgentOptions {
        silence: settings.silence_seconds.map_or(DEFAULT_SILENCE, seconds),
        // How long a card waits for a person. `None` leaves that to the protocol.
        approval: settings.approval_seconds.map(seconds),
        // Whether the operator accepts that the agent runs commands without asking.
        unattended: settings.unattended,
    }
}

fn seconds(count: NonZeroU32) -> Duration {
    Duration::from_secs(count.get().into())
}

fn api_key(settings: &ProviderSettings, env: &Environment) -> Result<Option<SecretString>, SettingsError> {
    match (&settings.api_key, &settings.api_key_env) {
        (Some(_), Some(_)) => Err(SettingsError::TwoKeys),
        (Some(key), None) => Ok(non_blank(key.expose_secret())),
        (None, Some(variable)) => Ok(Some(read_variable(variable.trim(), env)?)),
        (None, None) => Ok(None),
    }
}

/// Reads a secret from a variable, which must be set.
fn read_variable(name: &str, env: &Environment) -> Result<SecretString, SettingsError> {
    match env.get(name).and_then(|value| non_blank(value)) {
        Some(secret) => Ok(secret),
        None if looks_like_variable_name(name) => Err(SettingsError::NoKey(name.to_owned())),
        // This may be a key that was pasted into the wrong place, so the error must not repeat it.
        None => Err(SettingsError::NotAVariable),
    }
}

fn looks_like_variable_name(name: &str) -> bool {
    let looks_like_key = name.len() >= LIKELY_KEY_LENGTH && name != name.to_uppercase();
    !looks_like_key && !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn non_blank(secret: &str) -> Option<SecretString> {
    let secret = secret.trim();
    if secret.is_empty() { None } else { Some(secret.into()) }
}

/// Chooses where the agent works. That may not be inside the data folder, which holds the store and the
/// server's own token.
fn working_folder(
    id: &str,
    settings: &ProviderSettings,
    data_dir: &DataDir,
) -> Result<Folder, SettingsError> {
    // All sessions work in a `Shared` folder. With `FreshUnder`, each session gets a new folder inside the given one.
    let folder = match &settings.cwd {
        Some(cwd) => match cwd.canonicalize() {
            Ok(path) if path.is_dir() => Folder::Shared(path),
            _ => return Err(SettingsError::Cwd(cwd.clone())),
        },
        None => {
            let base = dirs::data_local_dir().unwrap_or_else(std::env::temp_dir);
            Folder::FreshUnder(base.join("greenroom-work").join(id))
        }
    };
    let (Folder::Shared(path) | Folder::FreshUnder(path)) = &folder;
    if resolve_links(path).starts_with(resolve_links(&data_dir.0)) {
        return Err(SettingsError::WorksInData(path.clone()));
    }
    Ok(folder)
}

/// Makes `path` absolute, and follows symbolic links in the part of it that exists.
fn resolve_links(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_default();
    for ancestor in path.ancestors() {
        if let Ok(resolved) = ancestor.canonicalize()
            && let Ok(rest) = path.strip_prefix(ancestor)
        {
            return resolved.join(rest);
        }
    }
    PathBuf::new()
}

/// The child's variables: those that every child inherits from the server's `env`, those that the settings name to be
/// passed on, and then those that `settings.env` sets.
fn child_environment(
    settings: &ProviderSettings,
    env: &Environment,
) -> Result<IndexMap<String, SecretString>, SettingsError> {
    let mut child = IndexMap::new();
    for (name, value) in env {
        if Launch::inherits(name) {
            child.insert(name.clone(), value.as_str().into());
        }
    }
    for name in settings.pass_env.iter().chain(&settings.api_key_env) {
        let name = name.trim();
        if name == ADMIN_TOKEN_VARIABLE || name == CLIENT_TOKEN_VARIABLE {
            return Err(SettingsError::PassesToken);
        }
        child.insert(name.to_owned(), read_variable(name, env)?);
    }
    child.extend(settings.env.clone());
    Ok(child)
}
