//! The server's lock on its data folder, and the two secrets that it keeps there unless it is given them.

use std::fs::File;
use std::io::Write;

use anyhow::{Context, ensure};
use secrecy::SecretString;
use url::Url;

use crate::config::{ADMIN_TOKEN_VARIABLE, DataDir, Environment, Settings};
use crate::store::{OpenError, lock_file};

/// A data folder that no other server can use until this is dropped.
pub struct LockedFolder<'a> {
    dir: &'a DataDir,
    lock: File,
}

/// The token that signs in the server's owner.
pub struct OwnerToken {
    pub secret: SecretString,
    pub origin: TokenOrigin,
}

/// Where the owner's token came from.
#[derive(Clone, Copy)]
pub enum TokenOrigin {
    /// The environment variable [`ADMIN_TOKEN_VARIABLE`] gave it.
    Variable,
    /// The data folder had it from an earlier start.
    File,
    /// It was made at this start, and saved in the data folder.
    Created,
}

impl<'a> LockedFolder<'a> {
    /// Creates the folder if it is missing, and locks it.
    pub fn lock(dir: &'a DataDir) -> Result<Self, OpenError> {
        // `dir.0` is the path of the folder.
        let unusable = |error| OpenError::File(dir.0.clone(), error);
        dir.create().map_err(unusable)?;
        let lock = lock_file(&dir.lock_path(), &dir.0)?;
        // Empty the lock file, which holds the address of the last server that used the folder.
        lock.set_len(0).map_err(unusable)?;
        Ok(Self { dir, lock })
    }

    /// Writes the server's address in the lock file, where `greenroom chat` and other clients look for it.
    pub fn announce(&self, url: &Url) -> anyhow::Result<()> {
        let written = (&self.lock).write_all(url.as_str().as_bytes());
        written.with_context(|| format!("cannot write in {}", self.dir.0.display()))
    }
}

/// Takes the owner's token from its variable, or else from the data folder. `folder` is `None` in a cluster.
pub fn owner_token(env: &Environment, folder: Option<&LockedFolder>) -> anyhow::Result<OwnerToken> {
    let given = env.get(ADMIN_TOKEN_VARIABLE).map_or("", |token| token.trim());
    if !given.is_empty() {
        let fits_a_header = given.chars().all(|c| c.is_ascii_graphic() || c == ' ');
        ensure!(
            fits_a_header,
            "{ADMIN_TOKEN_VARIABLE} must be printable ASCII, so that it can go in a header"
        );
        return Ok(OwnerToken { secret: given.into(), origin: TokenOrigin::Variable });
    }
    let folder = folder.with_context(|| {
        format!("a node of a cluster needs {ADMIN_TOKEN_VARIABLE}, the same on every node")
    })?;
    let cannot_keep = || format!("cannot keep the token in {}", folder.dir.token_path().display());
    if let Some(secret) = folder.dir.token().with_context(cannot_keep)? {
        return Ok(OwnerToken { secret, origin: TokenOrigin::File });
    }
    let secret = folder.dir.create_token().with_context(cannot_keep)?;
    Ok(OwnerToken { secret, origin: TokenOrigin::Created })
}

/// Finds the key that encrypts the settings of providers that were added through the API: in the settings, or else
/// in the data folder.
///
/// A cluster has no data folder, so it falls back on the owner's token, which all of its nodes share.
pub fn secret_key(
    settings: &Settings,
    folder: Option<&LockedFolder>,
    owner_token: &OwnerToken,
) -> anyhow::Result<SecretString> {
    if let Some(given) = &settings.secret_key {
        return Ok(given.clone());
    }
    let Some(folder) = folder else { return Ok(owner_token.secret.clone()) };
    folder.dir.secret_key().with_context(|| format!("cannot keep a secret key in {}", folder.dir.0.display()))
}
