//! Checks the settings of providers and assistants, and builds them. Nothing is contacted or started yet.
//!
//! `connection` works out a provider's address and key ([`endpoint`]), or the program to launch. `error` has the
//! mistakes that settings can hold.

mod connection;
mod error;

use std::num::NonZeroU32;
use std::sync::Arc;

pub use connection::endpoint;
pub use error::{BuildError, SettingsError};

use super::provider::Provider;
use crate::config::{AssistantSettings, DataDir, Environment, Names, ProviderSettings, Settings};
use crate::model::{Allow, UserSelector};
use crate::protocols::{APIS, ApiKind};

const MAX_NAME_LENGTH: usize = 100;

/// Builds each configured provider and then each assistant, or says what is wrong with it.
pub fn build_all(
    settings: &Settings,
    env: &Environment,
    data_dir: &DataDir,
) -> Vec<Result<Provider, BuildError>> {
    let mut built = Vec::new();
    for (id, provider) in &settings.providers {
        built.push(build(id, provider, env, data_dir));
    }
    for (id, assistant) in &settings.assistants {
        let assistant = build_assistant(id, assistant, settings, &built);
        built.push(assistant.map_err(|cause| BuildError { id: id.clone(), cause }));
    }
    built
}

/// Builds one provider.
pub fn build(
    id: &str,
    settings: &ProviderSettings,
    env: &Environment,
    data_dir: &DataDir,
) -> Result<Provider, BuildError> {
    build_provider(id, settings, env, data_dir).map_err(|cause| BuildError { id: id.to_owned(), cause })
}

fn build_provider(
    id: &str,
    settings: &ProviderSettings,
    env: &Environment,
    data_dir: &DataDir,
) -> Result<Provider, SettingsError> {
    check_name(id)?;
    let Some(api) = APIS.iter().find(|api| api.name.eq_ignore_ascii_case(settings.api.trim())) else {
        return Err(SettingsError::Api(settings.api.clone()));
    };
    // A provider is reached at a URL, started as a child process, or run inside this process, as the simulator is.
    let backend = match api.kind {
        ApiKind::Network(make_backend) => {
            refuse_if_set(&[
                ("command", !settings.command.is_empty()),
                ("cwd", settings.cwd.is_some()),
                ("env", !settings.env.is_empty()),
                ("pass_env", !settings.pass_env.is_empty()),
                ("mode", settings.mode.is_some()),
                ("sandboxed", settings.sandboxed),
                ("idle_seconds", settings.idle_seconds.is_some()),
            ])?;
            make_backend(endpoint(settings, env)?)?
        }
        ApiKind::Child(make_backend) => {
            refuse_if_set(&[
                ("base_url", settings.base_url.is_some()),
                ("api_key", settings.api_key.is_some()),
                ("headers", !settings.headers.is_empty()),
                ("extra_body", !settings.extra_body.is_empty()),
            ])?;
            make_backend(connection::launch(id, settings, env, data_dir)?)
        }
        ApiKind::InProcess(make_backend) => make_backend(),
    };
    let models = settings.models.as_ref().map(Names::distinct).unwrap_or_default();
    let mut provider = Provider::new(id, api.name, backend.into())
        .with_models(&models, settings.preferred_model)
        .with_max_concurrency(settings.max_concurrency.map(NonZeroU32::get));
    // The operator's rules for deciding an agent's approvals.
    provider.approvals = Arc::new(settings.approvals.clone());
    provider.prices = settings.prices.clone();
    if let Some(names) = &settings.allow {
        apply_allow(&mut provider, names, settings);
    }
    Ok(provider)
}

/// Builds an assistant from the provider that it names. `built` starts with the results for `settings.providers`, in
/// the same order.
fn build_assistant(
    id: &str,
    assistant: &AssistantSettings,
    settings: &Settings,
    built: &[Result<Provider, BuildError>],
) -> Result<Provider, SettingsError> {
    check_name(id)?;
    if settings.providers.contains_key(id) {
        return Err(SettingsError::Assistant);
    }
    let (index, _, base_settings) =
        settings.providers.get_full(&assistant.provider).ok_or(SettingsError::Assistant)?;
    let base = built[index].as_ref().map_err(|_| SettingsError::Assistant)?;
    let mut provider = base.assistant(id, assistant.model.as_deref(), assistant.prompt.clone());
    if let Some(names) = &assistant.allow {
        apply_allow(&mut provider, names, base_settings);
    }
    Ok(provider)
}

/// Lets the people in `names` use the provider, unless it runs a program that is not sandboxed.
///
/// Such a program can read all that the server can, including everyone's conversations, so only admins may use it.
fn apply_allow(provider: &mut Provider, names: &Names, settings: &ProviderSettings) {
    if !settings.command.is_empty() && !settings.sandboxed {
        tracing::warn!(
            provider = &*provider.id,
            "only admins may use this agent, whatever `allow` says, until `sandboxed = true` declares its command confined"
        );
        return;
    }
    let names = names.distinct();
    let is_for_everyone = names.iter().any(|name| name.eq_ignore_ascii_case("everyone"));
    provider.allow = if is_for_everyone { Allow::Everyone } else { Allow::Only(UserSelector(names)) };
}

fn check_name(id: &str) -> Result<(), SettingsError> {
    let has_valid_length = (1..=MAX_NAME_LENGTH).contains(&id.len());
    let has_valid_characters = id.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    if has_valid_length && has_valid_characters { Ok(()) } else { Err(SettingsError::Name) }
}

/// Fails on the first setting that is set. Each entry is a setting that does not apply, and whether it is set.
fn refuse_if_set(keys: &[(&'static str, bool)]) -> Result<(), SettingsError> {
    for &(key, is_set) in keys {
        if is_set {
            return Err(SettingsError::Misplaced(key));
        }
    }
    Ok(())
}
