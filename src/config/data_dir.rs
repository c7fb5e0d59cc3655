//! The files in the data folder: the store, the owner's token, the secret key, and the running server's lock.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use secrecy::SecretString;
use url::Url;

/// The path of the data folder, which need not exist yet.
pub struct DataDir(pub PathBuf);

impl DataDir {
    /// Uses the folder that the operator has `chosen`, or else `greenroom` in the system's folder for this user's data.
    pub fn new(chosen: Option<PathBuf>) -> Self {
        Self(chosen.unwrap_or_else(|| dirs::data_local_dir().unwrap_or_default().join("greenroom")))
    }

    /// The SQLite file that is the store, unless the settings name another.
    pub fn store_path(&self) -> PathBuf {
        self.0.join("greenroom.db")
    }

    /// The file that holds the token with which the server's owner signs in.
    pub fn token_path(&self) -> PathBuf {
        self.0.join("token")
    }

    /// The file that a running server keeps locked, so that no second server uses the folder. It holds the server's
    /// address.
    pub fn lock_path(&self) -> PathBuf {
        self.0.join("server.lock")
    }

    /// Creates the folder if it is missing, readable only by this user.
    pub fn create(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)
    }

    /// The address of the server that uses this folder now.
    ///
    /// An address that a dead server left behind does not count. Another program may have taken its port, and a client
    /// command would then send the owner's token to that program.
    pub fn running_server(&self) -> Option<Url> {
        let file = File::open(self.lock_path()).ok()?;
        let is_locked = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        if !is_locked {
            return None;
        }
        io::read_to_string(file).ok()?.parse().ok()
    }

    /// Reads the owner's token, if there is one.
    pub fn token(&self) -> io::Result<Option<SecretString>> {
        read_secret(&self.token_path())
    }

    /// Generates a new token for the owner, and saves it in place of any earlier one.
    pub fn create_token(&self) -> io::Result<SecretString> {
        create_secret(&self.token_path())
    }

    /// Reads the key that encrypts the settings of providers that are added through the API. The first use creates it.
    pub fn secret_key(&self) -> io::Result<SecretString> {
        let path = self.0.join("secret.key");
        match read_secret(&path)? {
            Some(key) => Ok(key),
            None => create_secret(&path),
        }
    }
}

/// Reads the secret in a file. `None` if the file is missing or blank.
fn read_secret(path: &Path) -> io::Result<Option<SecretString>> {
    match fs::read_to_string(path) {
        Ok(text) if text.trim().is_empty() => Ok(None),
        Ok(text) => Ok(Some(text.trim().into())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Generates a 256-bit secret, and saves it as hex in a file that only this user may read.
fn create_secret(path: &Path) -> io::Result<SecretString> {
    let secret = hex::encode(rand::random::<[u8; 32]>());
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    writeln!(file, "{secret}")?;
    file.sync_all()?;
    Ok(secret.into())
}
