//! Encrypts the settings of added providers, which hold API keys, for the store.

use base64::prelude::{BASE64_STANDARD, Engine};
use chacha20poly1305::XChaCha20Poly1305;
use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

const NONCE_SIZE: usize = 24;

/// Seals and opens values with the server's secret key.
///
/// A sealed value is a random nonce followed by the encrypted JSON, in base64. It is bound to its provider's name,
/// so a row that is copied to another name cannot be opened.
pub struct Sealer(XChaCha20Poly1305);

impl Sealer {
    pub fn new(secret_key: &SecretString) -> Self {
        Self(XChaCha20Poly1305::new(&Sha256::digest(secret_key.expose_secret().trim())))
    }

    pub fn seal(&self, provider: &str, value: &impl Serialize) -> String {
        let nonce: [u8; NONCE_SIZE] = rand::random();
        let json = serde_json::to_vec(value).expect("settings came as JSON");
        // `aad` is associated data: it is not encrypted, but decryption fails unless it is the same.
        let payload = Payload { msg: &json, aad: provider.as_bytes() };
        let encrypted =
            self.0.encrypt(&nonce.into(), payload).expect("a request is far below the cipher's limit");
        BASE64_STANDARD.encode([&nonce[..], &encrypted].concat())
    }

    /// Returns `None` if the value was sealed with another key or for another provider, or has been damaged.
    pub fn open<T: DeserializeOwned>(&self, provider: &str, sealed: &str) -> Option<T> {
        let bytes = BASE64_STANDARD.decode(sealed).ok()?;
        let (nonce, encrypted) = bytes.split_first_chunk::<NONCE_SIZE>()?;
        let payload = Payload { msg: encrypted, aad: provider.as_bytes() };
        let json = self.0.decrypt(&(*nonce).into(), payload).ok()?;
        serde_json::from_slice(&json).ok()
    }
}
