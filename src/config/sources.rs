//! Merges the built-in defaults, the config file and the `GREENROOM_*` variables.
//!
//! A variable's name is its key in capitals, with `__` between tables: `GREENROOM_STORE__URL` sets `store.url`.

use std::path::Path;

use config::{Config, File, FileFormat, Value};
use regex::Regex;
use serde::de::DeserializeOwned;

use super::environment::{ADMIN_TOKEN_VARIABLE, CLIENT_TOKEN_VARIABLE, Environment};
use super::error::ConfigError;

const PREFIX: &str = "GREENROOM_";
pub const DEFAULTS: &str = include_str!("../../config/defaults.toml");

/// Reads all three sources into `T`. An error names the file or the variable that has the mistake.
pub fn read<T: DeserializeOwned>(path: Option<&Path>, env: &Environment) -> Result<T, ConfigError> {
    let mut builder = Config::builder().add_source(File::from_str(DEFAULTS, FileFormat::Toml));
    if let Some(path) = path {
        let text =
            std::fs::read_to_string(path).map_err(|error| ConfigError::Unreadable(path.into(), error))?;
        builder = builder.add_source(File::from_str(&text, FileFormat::Toml));
    }
    let file_name = path.unwrap_or(Path::new("defaults")).display().to_string();
    let file = builder.build().map_err(|error| invalid(file_name.clone(), &error))?;

    let variables = setting_variables(env, &file);
    override_with(&variables, &file).and_then(Config::try_deserialize).map_err(|error| {
        match variables.keys().find(|name| is_about_variable(&error, name)) {
            Some(name) => invalid(format!("the variable {name}"), &error),
            None => invalid(file_name, &error),
        }
    })
}

/// Picks the variables that set a key. A variable that holds a token or a provider's API key is not a setting.
fn setting_variables(env: &Environment, file: &Config) -> Environment {
    let mut variables = env.clone();
    variables.retain(|name, value| name.starts_with(PREFIX) && !value.is_empty());
    variables.remove(ADMIN_TOKEN_VARIABLE);
    variables.remove(CLIENT_TOKEN_VARIABLE);
    for provider in file.get_table("providers").unwrap_or_default().into_values() {
        if let Ok(mut table) = provider.into_table()
            && let Some(key_variable) = table.shift_remove("api_key_env")
            && let Ok(key_variable) = key_variable.into_string()
        {
            variables.remove(key_variable.trim());
        }
    }
    for (name, key_variable) in env {
        if name.ends_with("__API_KEY_ENV") {
            variables.remove(key_variable.trim());
        }
    }
    variables
}

fn override_with(variables: &Environment, file: &Config) -> Result<Config, config::ConfigError> {
    let mut builder = Config::builder().add_source(file.clone());
    for (name, text) in variables {
        let key = key_of(name, file);
        // A variable's value is text. `extra_body` has no schema to convert that by, so there it is read as JSON.
        let is_extra_body = key.iter().any(|part| part == "extra_body");
        let value: Value = match serde_json::from_str(text) {
            Ok(json) if is_extra_body => json,
            _ => text.as_str().into(),
        };
        builder = builder.set_override(key.join("."), value)?;
    }
    builder.build()
}

/// The parts of the key that the variable `name` sets.
///
/// A variable's name has neither case nor hyphens, so `PROVIDERS__MY_WORK` stands for the file's `providers.My-Work`.
fn key_of(name: &str, file: &Config) -> Vec<String> {
    let mut key: Vec<_> = name[PREFIX.len()..].split("__").map(str::to_lowercase).collect();
    if let [table, entry, ..] = &mut key[..] {
        let mut names_in_file = file.get_table(table).unwrap_or_default().into_keys();
        if let Some(spelled) = names_in_file.find(|name| name.replace('-', "_").to_lowercase() == *entry) {
            *entry = spelled;
        }
    }
    key
}

/// Whether `error` is about the key that the variable `name` sets. Only the error's text can tell.
fn is_about_variable(error: &config::ConfigError, name: &str) -> bool {
    let key = name[PREFIX.len()..].to_lowercase().replace("__", ".");
    let message = error.to_string().to_lowercase();
    message.contains(&format!("for key `{key}`"))
        || key.split('.').any(|part| message.contains(&format!("unknown field `{part}`")))
}

/// Describes the library's error, without the line or value that it quotes, which could be an API key.
fn invalid(origin: String, error: &config::ConfigError) -> ConfigError {
    let quoted_line_or_value =
        Regex::new(r#"(?m)^ *\d* \|.*$| "(?:[^"\\\n]|\\.)*""#).expect("the pattern is a literal");
    let message = match error {
        config::ConfigError::NotFound(key) => format!("`{key}` is missing"),
        other => other.to_string(),
    };
    let message = quoted_line_or_value.replace_all(&message, "");
    let lines: Vec<_> = message.lines().filter(|line| !line.is_empty()).collect();
    ConfigError::Invalid { origin, problem: lines.join(": ") }
}
