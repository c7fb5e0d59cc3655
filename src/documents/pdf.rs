//! Extracts the text of a PDF. A malformed file can make a PDF parser loop, overflow its stack or decompress
//! without end, so the parser runs in a child process with limits on time and memory.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use rlimit::Resource;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// The subcommand of this program, hidden from its help, that runs [`serve_extraction`].
pub const COMMAND: &str = "extract-pdf";
const TIME_LIMIT: Duration = Duration::from_secs(30);
const MEMORY_LIMIT_BYTES: u64 = 1 << 30;
/// The most text, in bytes, that one PDF may give.
const TEXT_LIMIT: u64 = 8 << 20;

/// The child process's work: limits itself, reads a PDF from stdin, and writes its text to stdout.
pub fn serve_extraction() -> anyhow::Result<()> {
    // `AS` is the address space. macOS does not enforce a limit on it, and may refuse one.
    let _ = Resource::AS.set(MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES);
    // A crash must leave no core dump.
    Resource::CORE.set(0, 0)?;
    Resource::CPU.set(TIME_LIMIT.as_secs(), TIME_LIMIT.as_secs())?;
    let mut pdf = Vec::new();
    io::stdin().read_to_end(&mut pdf)?;
    let pages = pdf_extract::extract_text_from_mem_by_pages(&pdf)?;
    io::stdout().write_all(pages.join("\n\n").as_bytes())?;
    Ok(())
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
    let ChildOutput { has_succeeded, text } = extracted.map_err(|_| PdfError::TooSlow)??;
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

/// How the child process ended, and what it wrote.
struct ChildOutput {
    has_succeeded: bool,
    /// At most one byte more than [`TEXT_LIMIT`] is read.
    text: String,
}

/// Runs the child process on `pdf`. Dropping the future kills the child.
async fn extract(pdf: &[u8]) -> io::Result<ChildOutput> {
    let mut command = tokio::process::Command::new(own_executable()?);
    command.arg(COMMAND).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    // The allocator would otherwise reserve the whole of the memory limit at once.
    command.env("MIMALLOC_ARENA_RESERVE", "32MiB");
    let mut child = command.kill_on_drop(true).spawn()?;
    let mut stdin = child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;

    // Each future owns its pipe, and closes it on ending. So the child sees the end of its input, and cannot
    // block on writing more than the limit.
    let write_pdf = async move { stdin.write_all(pdf).await };
    let read_text = async move {
        let mut text = Vec::new();
        stdout.take(TEXT_LIMIT + 1).read_to_end(&mut text).await?;
        io::Result::Ok(text)
    };
    // A write error means that the child has failed, which its exit status will show.
    let (_, text) = tokio::join!(write_pdf, read_text);
    let text = String::from_utf8_lossy(&text?).into_owned();
    Ok(ChildOutput { has_succeeded: child.wait().await?.success(), text })
}

/// The path of this program. On Linux, `/proc/self/exe` still works after an upgrade has replaced the file.
fn own_executable() -> io::Result<PathBuf> {
    let running = PathBuf::from("/proc/self/exe");
    if running.exists() { Ok(running) } else { std::env::current_exe() }
}
