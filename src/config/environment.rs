//! The process's environment variables.

use std::collections::BTreeMap;

/// The variable that gives a server the token of its built-in admin account, `owner`.
pub const ADMIN_TOKEN_VARIABLE: &str = "GREENROOM_ADMIN_TOKEN";
/// The variable that holds the token with which a client command, such as `greenroom chat`, signs in.
pub const CLIENT_TOKEN_VARIABLE: &str = "GREENROOM_TOKEN";

/// Variables by name. Code is given these as a value, so that tests can use their own.
pub type Environment = BTreeMap<String, String>;

/// Reads the process's variables. Those that are not UTF-8 are left out, since they cannot be settings.
pub fn environment() -> Environment {
    let mut variables = Environment::new();
    for (name, value) in std::env::vars_os() {
        if let Ok(name) = name.into_string()
            && let Ok(value) = value.into_string()
        {
            variables.insert(name, value);
        }
    }
    variables
}
