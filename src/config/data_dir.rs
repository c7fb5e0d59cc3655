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
    /// By default, the folder is `greenroom` in the user's own data folder.
    pub fn new(chosen: Option<PathBuf>) -> Self {
        Self(chosen.unwrap_or_else(|| dirs::data_local_dir().unwrap_or_default().join("greenroom")))
    }

    pub fn store_path(&self) -> PathBuf {
        self.0.join("greenroom.db")
    }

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
    /// An address that a dead server left behind does not count. Anyone may have taken its port, and would then be
    /// sent the token.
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

    pub fn create_token(&self) -> io::Result<SecretString> {
        create_secret(&self.token_path())
    }

    /// Reads the key that encrypts added providers. The first use creates it.
    pub fn secret_key(&self) -> io::Result<SecretString> {
        let path = self.0.join("secret.key");
        match read_secret(&path)? {
            Some(key) => Ok(key),
            None => create_secret(&path),
        }
    }
}

fn read_secret(path: &Path) -> io::Result<Option<SecretString>> {
    match fs::read_to_string(path) {
        Ok(text) if text.trim().is_empty() => Ok(None),
        Ok(text) => Ok(Some(text.trim().into())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn create_secret(path: &Path) -> io::Result<SecretString> {
    let secret = hex::encode(rand::random::<[u8; 32]>());
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    writeln!(file, "{secret}")?;
    file.sync_all()?;
    Ok(secret.into())
}
