//! The text of a PDF. Parsers of that format can loop, overflow their stack or inflate without end,
//! so the library runs in a child process with limits.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use rlimit::Resource;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// The hidden command that runs [`serve_extraction`].
pub const COMMAND: &str = "extract-pdf";
const TIME_LIMIT: Duration = Duration::from_secs(30);
const MEMORY_LIMIT: u64 = 1 << 30;
const TEXT_LIMIT: u64 = 8 << 20;

/// In the child: from stdin to stdout.
pub fn serve_extraction() -> anyhow::Result<()> {
    // macOS does not enforce a limit on memory, and may refuse one.
    let _ = Resource::AS.set(MEMORY_LIMIT, MEMORY_LIMIT);
    Resource::CORE.set(0, 0)?;
    Resource::CPU.set(TIME_LIMIT.as_secs(), TIME_LIMIT.as_secs())?;
    let mut pdf = Vec::new();
    io::stdin().read_to_end(&mut pdf)?;
    Ok(io::stdout().write_all(pdf_extract::extract_text_from_mem_by_pages(&pdf)?.join("\n\n").as_bytes())?)
}

/// Why a PDF gave no text. Each message continues a sentence that begins with the file's name.
#[derive(Debug, thiserror::Error)]
pub enum PdfError {
    #[error("took over 30 s to read. Attach fewer of its pages")]
    TooSlow,
    #[error("has over 8 MiB of text. Attach fewer of its pages")]
    TooLarge,
    #[error(
        "cannot be read. It may be damaged, locked with a password, or too complex; attach its text instead"
    )]
    Unreadable,
    #[error("has no text, and may be a scan. Attach its pages as images instead")]
    NoText,
    #[error("was not read, because the PDF reader cannot start: {0}")]
    Reader(#[from] io::Error),
}

/// Extracts the text of `pdf` in a child process.
pub async fn text(pdf: &[u8]) -> Result<String, PdfError> {
    let extracted = tokio::time::timeout(TIME_LIMIT, extract(pdf)).await;
    let (has_succeeded, text) = extracted.map_err(|_| PdfError::TooSlow)??;
    if text.len() as u64 > TEXT_LIMIT {
        Err(PdfError::TooLarge)
    } else if !has_succeeded {
        Err(PdfError::Unreadable)
    } else if text.trim().is_empty() {
        Err(PdfError::NoText)
    } else {
        Ok(text.trim().to_owned())
    }
}

/// Whether the child succeeded, and what it wrote.
async fn extract(pdf: &[u8]) -> io::Result<(bool, String)> {
    // This name still works after an upgrade has replaced the file.
    let own = Some(PathBuf::from("/proc/self/exe"))
        .filter(|own| own.exists())
        .map_or_else(std::env::current_exe, Ok)?;
    let mut command = tokio::process::Command::new(own);
    command.arg(COMMAND).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    // The allocator would otherwise reserve the whole of the memory limit at once.
    command.env("MIMALLOC_ARENA_RESERVE", "32MiB");
    let mut child = command.kill_on_drop(true).spawn()?;
    let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let (mut text, mut stdout) = (Vec::new(), stdout.take(TEXT_LIMIT + 1));
    // A child that stops reading has failed, which its status shows.
    let (_, read) = tokio::join!(async move { stdin.write_all(pdf).await }, stdout.read_to_end(&mut text));
    read?;
    drop(stdout);
    Ok((child.wait().await?.success(), String::from_utf8_lossy(&text).into_owned()))
}
