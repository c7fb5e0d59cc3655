//! The data folder: one server at a time, the owner's token, and the address that token is for.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use secrecy::SecretString;
use url::Url;

use crate::store::{OpenError, lock_file};

pub struct DataDir(pub PathBuf);

impl DataDir {
    pub fn new(chosen: Option<PathBuf>) -> Self {
        Self(chosen.unwrap_or_else(|| dirs::data_local_dir().unwrap_or_default().join("greenroom")))
    }

    pub fn store_path(&self) -> PathBuf {
        self.0.join("greenroom.db")
    }

    pub fn token_path(&self) -> PathBuf {
        self.0.join("token")
    }

    fn lock_path(&self) -> PathBuf {
        self.0.join("server.lock")
    }

    /// Creates the folder if need be, and holds it for as long as the file is open.
    pub fn claim(&self) -> Result<File, OpenError> {
        let unusable = |error| OpenError::File(self.0.clone(), error);
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).map_err(unusable)?;
        let claim = lock_file(&self.lock_path(), &self.0)?;
        claim.set_len(0).map_err(unusable)?;
        Ok(claim)
    }

    /// Tells clients which server holds `claim`.
    pub fn announce(mut claim: &File, url: &Url) -> io::Result<()> {
        claim.write_all(url.as_str().as_bytes())
    }

    /// The address of the server that holds this folder now. An address left by a dead server does
    /// not count, since anyone may have taken its port.
    pub fn running_server(&self) -> Option<Url> {
        let file = File::open(self.lock_path()).ok()?;
        let held = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        io::read_to_string(file).ok().filter(|_| held)?.parse().ok()
    }

    pub fn token(&self) -> io::Result<Option<SecretString>> {
        read_secret(&self.token_path())
    }

    pub fn create_token(&self) -> io::Result<SecretString> {
        create_secret(&self.token_path())
    }

    /// Made at its first use.
    pub fn secret_key(&self) -> io::Result<SecretString> {
        let path = self.0.join("secret.key");
        read_secret(&path)?.map_or_else(|| create_secret(&path), Ok)
    }
}

fn read_secret(path: &Path) -> io::Result<Option<SecretString>> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim()).filter(|secret| !secret.is_empty()).map(SecretString::from)),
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
