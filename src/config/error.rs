//! Why the settings cannot be used.

use std::path::PathBuf;

/// The end of each message about an address that can hold a password.
const PASSWORD_ESCAPING_HINT: &str = "with any punctuation in a password percent-encoded";

/// A mistake in the settings. Its message says where the mistake is and how to mend it, and holds no secret.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {}. Give --config the path of a TOML file saved as UTF-8", .0.display(), .1)]
    Unreadable(PathBuf, std::io::Error),
    /// `origin` is the file or the variable that has the mistake.
    #[error("{origin}: {problem}")]
    Invalid { origin: String, problem: String },
    /// `wanted` is the flag's value, and `known` lists the presets: the well-known providers that it may name.
    #[error("--provider {wanted:?} is neither an http(s) URL nor one of: {known}")]
    UnknownPreset { wanted: String, known: String },
    #[error("--provider {0} clashes with the configured provider of that name. Keep one of them")]
    Duplicate(String),
    #[error(
        "`store.url` must be `sqlite://PATH` or `postgres://USER:PASSWORD@HOST/DATABASE`, {PASSWORD_ESCAPING_HINT}"
    )]
    StoreUrl,
    #[error(
        "`cluster.nats_url` must be `nats://HOST` or `tls://HOST`, or several with commas, {PASSWORD_ESCAPING_HINT}"
    )]
    NatsUrl,
    #[error(
        "`cluster.nats_url` needs a `store.url` that begins with `postgres://`, since nodes cannot share SQLite"
    )]
    ClusterStore,
    #[error("`[oidc]` needs `public_url`, and `domains` or `groups` to say who gets in")]
    Oidc,
    #[error(
        "`oidc.issuer` is shared by all Entra tenants. Use your own: https://login.microsoftonline.com/TENANT_ID/v2.0"
    )]
    /// Entra is Microsoft's identity provider, and a tenant is one organisation in it.
    SharedIssuer,
    #[error(
        "`public_url` must be an http(s) address with no path: greenroom needs a host name or a port of its own"
    )]
    SubPath,
    #[error(
        "`allowed_origins` has {0:?}. Write it as a browser does, such as \"http://localhost:3000\", with no path"
    )]
    Origin(String),
}
