//! What a cluster requires of PostgreSQL and NATS when they are not on this machine.
//!
//! Only the settings are read, and no connection is made. Whether NATS demands the credentials that it is given is
//! checked in `cluster::Bus`, the connection to NATS.

use std::net::IpAddr;

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

use crate::config::Environment;

/// The end of each message: how the operator can accept the risk instead.
const ACCEPT_RISK_HINT: &str =
    "Or, on a network that only the cluster can reach, set `cluster.insecure = true`";

/// A reason not to start a cluster. Its message holds no password.
#[derive(Debug, thiserror::Error)]
pub enum Insecurity {
    #[error("`store.url` cannot be read: {0}")]
    UnreadableStore(sqlx::Error),
    #[error(
        "the TLS certificate of PostgreSQL at {0} would not be verified. Add `sslmode=verify-full` to `store.url`, \
         with `sslrootcert=FILE` for a private authority. {ACCEPT_RISK_HINT}"
    )]
    UnverifiedStore(String),
    #[error(
        "`sslmode=verify-ca` lets any holder of a public certificate pose as PostgreSQL at {0}. Use \
         `sslmode=verify-full` in `store.url`. {ACCEPT_RISK_HINT}"
    )]
    UnverifiedStoreName(String),
    #[error(
        "NATS at {0} has no credentials, and whoever can publish there can act as any user. Require them in NATS, \
         and write each address of `cluster.nats_url` as `tls://USER:PASSWORD@HOST` or `tls://TOKEN@HOST`. \
         {ACCEPT_RISK_HINT}"
    )]
    AnonymousNats(String),
}

/// Checks that PostgreSQL is on this machine, or that its certificate would be verified.
///
/// The address is read by the database driver (sqlx) itself, so that its other spellings of parameters and the `PG*`
/// variables count here just as they do when it connects.
pub fn check_postgres(url: &Url, env: &Environment) -> Result<(), Insecurity> {
    let options = PgConnectOptions::from_url(url).map_err(Insecurity::UnreadableStore)?;
    // A Unix socket is always on this machine.
    if options.get_socket().is_some() || options.get_host().starts_with('/') {
        return Ok(());
    }
    // The driver connects to `hostaddr` if there is one, but has no getter for it, so it is looked up again here.
    let parameter = url.query_pairs().filter(|(name, _)| name == "hostaddr").last();
    let address = parameter.map(|(_, value)| value.into_owned()).or_else(|| env.get("PGHOSTADDR").cloned());
    let address = address.filter(|address| address.parse::<IpAddr>().is_ok());
    let host = address.unwrap_or_else(|| options.get_host().to_owned());
    match options.get_ssl_mode() {
        _ if is_loopback(&host) => Ok(()),
        PgSslMode::VerifyFull => Ok(()),
        // The driver trusts the public authorities as well as `sslrootcert`, so anyone can get a certificate that it
        // accepts. Only a check of the host name proves anything, and this mode makes none.
        PgSslMode::VerifyCa => Err(Insecurity::UnverifiedStoreName(host)),
        PgSslMode::Disable | PgSslMode::Allow | PgSslMode::Prefer | PgSslMode::Require => {
            Err(Insecurity::UnverifiedStore(host))
        }
    }
}

/// Checks that a NATS server is on this machine, or that its address has credentials.
pub fn check_nats(server: &Url) -> Result<(), Insecurity> {
    if is_remote(server) && !has_credentials(server) {
        return Err(Insecurity::AnonymousNats(server.host_str().unwrap_or_default().to_owned()));
    }
    Ok(())
}

pub fn has_credentials(server: &Url) -> bool {
    !server.username().is_empty() || server.password().is_some()
}

pub fn is_remote(server: &Url) -> bool {
    !server.host_str().is_some_and(is_loopback)
}

/// Whether `host` is this machine. No name is looked up, since its address can change after the check.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost")
        || address.is_ok_and(|address| address.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn postgres_must_be_verified_unless_it_is_on_this_machine() {
        for (address, is_accepted) in [
            ("db.test/d?sslmode=verify-full", true),
            ("db.test/d?ssl-mode=VERIFY-FULL", true),
            ("db.test/d?sslmode=disable&sslmode=verify-full", true),
            ("LocalHost/d?sslmode=disable", true),
            ("127.8.0.1/d?sslmode=disable", true),
            ("[::1]/d?sslmode=disable", true),
            ("%2Frun%2Fpostgresql/d?sslmode=disable", true),
            ("db.test/d?host=/run/postgresql&sslmode=disable", true),
            ("db.test/d?hostaddr=127.0.0.1&sslmode=disable", true),
            ("db.test/d?sslmode=prefer", false),
            ("db.test/d?sslmode=require&sslrootcert=ca.pem", false),
            ("db.test/d?sslmode=verify-ca&sslrootcert=ca.pem", false),
            ("db.test/d?sslmode=verify-full&ssl-mode=allow", false),
            ("db.test/d?sslmode=verify_full", false),
            ("localhost.test/d?sslmode=disable", false),
            ("127.0.0.1.test/d?sslmode=disable", false),
            ("localhost/d?host=db.test&sslmode=disable", false),
            ("localhost/d?hostaddr=192.0.2.1&sslmode=disable", false),
            ("localhost/d?hostaddr=127.0.0.1&hostaddr=192.0.2.1&sslmode=disable", false),
        ] {
            let url = format!("postgres://me:SECRET@{address}").parse().unwrap();
            let checked = check_postgres(&url, &Environment::new()).map_err(|error| error.to_string());
            assert_eq!(checked.is_ok(), is_accepted, "{address}: {checked:?}");
            assert!(!format!("{checked:?}").contains("SECRET"));
        }
    }

    #[test]
    fn nats_needs_credentials_unless_it_is_on_this_machine() {
        for (url, is_accepted) in [
            ("tls://me:secret@bus.test", true),
            ("nats://token@bus.test", true),
            ("nats://127.0.0.1:4222", true),
            ("nats://[::1]", true),
            ("tls://bus.test", false),
            ("nats://:@bus.test", false),
            ("nats://192.0.2.1", false),
        ] {
            assert_eq!(check_nats(&url.parse().unwrap()).is_ok(), is_accepted, "{url}");
        }
    }
}
