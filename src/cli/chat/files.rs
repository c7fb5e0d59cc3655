//! Files named with `--attach`, as the API takes them.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

/// A PDF of this size still fits a request once it is in base64.
const SIZE_LIMIT: u64 = 11 << 20;

/// The body of the one request that attaches them all.
pub fn attachments(paths: &[PathBuf]) -> anyhow::Result<Value> {
    let items = paths.iter().map(|path| item(path)).collect::<anyhow::Result<Vec<_>>>()?;
    let (images, context): (Vec<_>, Vec<_>) = items.into_iter().partition(Value::is_string);
    Ok(json!({"context": context, "images": images}))
}

/// An image's URL, or an item of context. A file is known by its content, not its name.
fn item(path: &Path) -> anyhow::Result<Value> {
    let unreadable = || format!("cannot read {}", path.display());
    let mut bytes = Vec::new();
    let file = std::fs::File::open(path).with_context(unreadable)?;
    std::io::copy(&mut std::io::Read::take(file, SIZE_LIMIT + 1), &mut bytes).with_context(unreadable)?;
    ensure!(
        bytes.len() as u64 <= SIZE_LIMIT,
        "{} is over {} MiB. Attach a part of it",
        path.display(),
        SIZE_LIMIT >> 20
    );

    let title = path.file_name().unwrap_or_default().to_string_lossy();
    Ok(match infer::get(&bytes).map(|kind| kind.mime_type()) {
        Some("application/pdf") => json!({"title": title, "pdf": BASE64_STANDARD.encode(&bytes)}),
        Some(image @ ("image/png" | "image/jpeg" | "image/gif" | "image/webp")) => {
            format!("data:{image};base64,{}", BASE64_STANDARD.encode(&bytes)).into()
        }
        _ => {
            let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
            ensure!(
                !is_malformed && !text.contains('\0'),
                "{} is not a PDF, a PNG, JPEG, GIF or WebP image, or text in UTF-8. Save it as one of those",
                path.display()
            );
            ensure!(!text.trim().is_empty(), "{} is empty", path.display());
            json!({"title": title, "text": text.replace("\r\n", "\n")})
        }
    })
}
