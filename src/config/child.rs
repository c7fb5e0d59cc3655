//! The settings of a provider that runs as a child process.

use std::path::{Path, PathBuf};
use std::time::Duration;

use indexmap::IndexMap;
use secrecy::SecretString;

use super::provider::{Problem, ProviderSettings};
use super::{ADMIN_TOKEN_VARIABLE, CLIENT_TOKEN_VARIABLE, DataDir, Environment};
use crate::protocols::{Folder, Launch};

/// Each takes hundreds of megabytes.
const DEFAULT_PROCESSES: u32 = 8;
const DEFAULT_IDLE_SECONDS: u32 = 300;

pub fn launch(
    id: &str,
    settings: &ProviderSettings,
    env: &Environment,
    data_dir: &DataDir,
) -> Result<Launch, Problem> {
    let (program, arguments) = settings.command.split_first().ok_or(Problem::NoCommand)?;
    let folder = match &settings.cwd {
        Some(cwd) => Folder::Shared(
            cwd.canonicalize().ok().filter(|cwd| cwd.is_dir()).ok_or_else(|| Problem::Cwd(cwd.clone()))?,
        ),
        None => Folder::FreshUnder(
            dirs::data_local_dir().unwrap_or_else(std::env::temp_dir).join("greenroom-work").join(id),
        ),
    };
    let (Folder::Shared(path) | Folder::FreshUnder(path)) = &folder;
    if resolved(path).starts_with(resolved(&data_dir.0)) {
        return Err(Problem::WorksInData(path.clone()));
    }
    Ok(Launch {
        // A relative path must not come to mean a file in the agent's own folder.
        program: if program.contains('/') {
            std::path::absolute(program).unwrap_or_default()
        } else {
            program.into()
        },
        arguments: arguments.to_vec(),
        env: child_environment(settings, env)?,
        folder,
        mode: settings.mode.clone(),
        max_processes: settings.max_concurrency.map_or(DEFAULT_PROCESSES, Into::into),
        idle: Duration::from_secs(settings.idle_seconds.map_or(DEFAULT_IDLE_SECONDS, Into::into).into()),
        options: settings.options(),
    })
}

fn child_environment(
    settings: &ProviderSettings,
    env: &Environment,
) -> Result<IndexMap<String, SecretString>, Problem> {
    let inherited = env.iter().filter(|(name, _)| Launch::inherits(name));
    let mut child: IndexMap<_, _> =
        inherited.map(|(name, value)| (name.clone(), value.as_str().into())).collect();
    for name in settings.pass_env.iter().chain(&settings.api_key_env).map(|name| name.trim()) {
        if [ADMIN_TOKEN_VARIABLE, CLIENT_TOKEN_VARIABLE].contains(&name) {
            return Err(Problem::PassesToken);
        }
        child.insert(name.to_owned(), super::provider::variable(name, env)?);
    }
    child.extend(settings.env.clone());
    Ok(child)
}

/// With links followed as far as the path exists.
fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_default();
    let through_ancestor =
        |ancestor: &Path| Some(ancestor.canonicalize().ok()?.join(path.strip_prefix(ancestor).ok()?));
    path.ancestors().find_map(through_ancestor).unwrap_or_default()
}
