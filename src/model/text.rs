//! Small functions on text that many modules need.

use sha2::{Digest, Sha256};

/// How many bytes of the SHA-256 hash a digest keeps.
const DIGEST_BYTES: usize = 8;

/// Returns `text` if it has at most `limit` characters, and otherwise that many with an ellipsis as the last.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.chars().nth(limit).is_none() {
        return text.to_owned();
    }
    text.chars().take(limit - 1).chain(['…']).collect()
}

/// Returns a short hash, by which two texts can be compared without keeping either.
pub fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..DIGEST_BYTES])
}
