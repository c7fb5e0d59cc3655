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
    // Here and below, `file` is the config file laid over the defaults.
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
    // A provider's `api_key_env` names the variable that has its API key. It can be set in the file or by a variable.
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

/// Returns the settings of `file`, with each of `variables` laid over the key that it sets.
fn override_with(variables: &Environment, file: &Config) -> Result<Config, config::ConfigError> {
    let mut builder = Config::builder().add_source(file.clone());
    for (name, text) in variables {
        let key = key_of(name, file);
        // A variable's value is text. Other keys have a Rust type that the text is converted to, but the fields of a
        // provider's `extra_body` have none, so those are read as JSON.
        let is_extra_body = key.iter().any(|segment| segment == "extra_body");
        let value: Value = match serde_json::from_str(text) {
            Ok(json) if is_extra_body => json,
            _ => text.as_str().into(),
        };
        builder = builder.set_override(key.join("."), value)?;
    }
    builder.build()
}

/// The key that the variable `name` sets, as its segments, such as `["store", "url"]`.
///
/// A variable's name has neither case nor hyphens, so `PROVIDERS__MY_WORK` stands for the file's `providers.My-Work`.
fn key_of(name: &str, file: &Config) -> Vec<String> {
    let mut key: Vec<_> = name[PREFIX.len()..].split("__").map(str::to_lowercase).collect();
    if let [table, entry, ..] = &mut key[..] {
        let mut names_in_file = file.get_table(table).unwrap_or_default().into_keys();
        if let Some(spelling_in_file) =
            names_in_file.find(|name| name.replace('-', "_").to_lowercase() == *entry)
        {
            *entry = spelling_in_file;
        }
    }
    key
}

/// Whether `error` is about the key that the variable `name` sets. Only the error's text can tell.
fn is_about_variable(error: &config::ConfigError, name: &str) -> bool {
    let key = name[PREFIX.len()..].to_lowercase().replace("__", ".");
    let message = error.to_string().to_lowercase();
    message.contains(&format!("for key `{key}`"))
        || key.split('.').any(|segment| message.contains(&format!("unknown field `{segment}`")))
}

/// Describes the library's error, without the line or value that it quotes, which could be an API key.
fn invalid(origin: String, error: &config::ConfigError) -> ConfigError {
    // Matches a line of a source excerpt, such as `4 | key = value`, or a string in double quotes.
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
