//! Reads the files named with `--attach`, and encodes them for the API.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

const MIB: u64 = 1 << 20;
/// The largest file, in bytes. A PDF of this size still fits the server's request limit once it is in base64.
const SIZE_LIMIT: u64 = 11 * MIB;

/// One file, in the form that the API takes.
enum Attachment {
    /// A `data:` URL.
    Image(String),
    /// A text or a PDF, with its title. The API calls these `context`.
    Context(Value),
}

/// Reads the files, and returns the body of one request that attaches them all.
pub fn attachments(paths: &[PathBuf]) -> anyhow::Result<Value> {
    let mut context = Vec::new();
    let mut images = Vec::new();
    for path in paths {
        match read_attachment(path)? {
            Attachment::Image(url) => images.push(url),
            Attachment::Context(item) => context.push(item),
        }
    }
    Ok(json!({"context": context, "images": images}))
}

/// Reads one file. Its type is recognised from its content, not from its name.
fn read_attachment(path: &Path) -> anyhow::Result<Attachment> {
    let cannot_read = || format!("cannot read {}", path.display());
    let mut bytes = Vec::new();
    let file = File::open(path).with_context(cannot_read)?;
    file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes).with_context(cannot_read)?;
    ensure!(
        bytes.len() as u64 <= SIZE_LIMIT,
        "{} is over {} MiB. Attach a part of it",
        path.display(),
        SIZE_LIMIT / MIB
    );

    let title = path.file_name().unwrap_or_default().to_string_lossy();
    Ok(match infer::get(&bytes).map(|kind| kind.mime_type()) {
        Some("application/pdf") => {
            Attachment::Context(json!({"title": title, "pdf": BASE64_STANDARD.encode(&bytes)}))
        }
        Some(image @ ("image/png" | "image/jpeg" | "image/gif" | "image/webp")) => {
            Attachment::Image(format!("data:{image};base64,{}", BASE64_STANDARD.encode(&bytes)))
        }
        _ => {
            // Decoding drops any byte order mark. The unused value is the encoding that was found.
            let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
            ensure!(
                !is_malformed && !text.contains('\0'),
                "{} is not a PDF, a PNG, JPEG, GIF or WebP image, or text in UTF-8. Save it as one of those",
                path.display()
            );
            ensure!(!text.trim().is_empty(), "{} is empty", path.display());
            Attachment::Context(json!({"title": title, "text": text.replace("\r\n", "\n")}))
        }
    })
}
