//! Checks an image that a model made, before it is stored and shown to people.
//!
//! Only embedded raster images are kept. A link would make every reader's browser contact an address that
//! the model chose, and an SVG can hold scripts.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::model::embedded;

/// The most bytes of base64 that the images of one response may have together.
pub const MAX_TOTAL_SIZE: usize = 8 << 20;

/// Why an image is left out. The message completes a sentence that ends in "because".
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum ImageError {
    #[error("an answer's images may be at most {} MiB in size", MAX_TOTAL_SIZE >> 20)]
    TooLarge,
    #[error("it was not an embedded PNG, JPEG, GIF or WebP")]
    Unsupported,
}

/// Turns a `data:` URL or bare base64 into a `data:` URL, if its base64 has at most `max_size` bytes.
///
/// The media type is taken from the image's own bytes, whatever the provider called it.
pub fn data_url(encoded: &str, max_size: usize) -> Result<Arc<str>, ImageError> {
    // `embedded` splits a `data:` URL into its media type and its base64.
    let base64 = embedded(encoded).map_or(encoded, |(_claimed_type, base64)| base64);
    if base64.len() > max_size {
        return Err(ImageError::TooLarge);
    }
    let bytes = BASE64_STANDARD.decode(base64).map_err(|_| ImageError::Unsupported)?;
    let media_type = media_type(&bytes).ok_or(ImageError::Unsupported)?;
    Ok(format!("data:{media_type};base64,{base64}").into())
}

/// Recognises a raster format by the first bytes of its file.
fn media_type(bytes: &[u8]) -> Option<&'static str> {
    if bytes.starts_with(b"\x89PNG\r\n\x1a\n") {
        Some("image/png")
    } else if bytes.starts_with(b"\xff\xd8\xff") {
        Some("image/jpeg")
    } else if bytes.starts_with(b"GIF87a") || bytes.starts_with(b"GIF89a") {
        Some("image/gif")
    } else if bytes.starts_with(b"RIFF") && bytes.get(8..12) == Some(b"WEBP".as_slice()) {
        Some("image/webp")
    } else {
        None
    }
}
