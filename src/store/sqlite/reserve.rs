//! Disk space that is held back for deletions.
//!
//! A deletion writes to SQLite's write-ahead log before it frees anything, so it cannot run on a disk with no room
//! at all.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::file::private_file;

const MIN_BYTES: u64 = 1 << 20;
/// Room to erase the largest message, and to move the write-ahead log into the database before that.
const MAX_BYTES: u64 = 48 << 20;
/// What is left free when the disk has no room for the whole reserve, so that the server can still start.
const SPARE_BYTES: u64 = 256 << 10;

/// A file of filler beside the database, which is emptied when a deletion needs room. It is as large as the
/// database, between `MIN_BYTES` and `MAX_BYTES`.
#[derive(Clone)]
pub struct Reserve {
    database: PathBuf,
    path: PathBuf,
}

impl Reserve {
    pub fn beside(database: &Path) -> Self {
        Self { database: database.into(), path: database.with_added_extension("reserve") }
    }

    /// Gives the space to the file system.
    pub fn release(&self) -> io::Result<()> {
        private_file(&self.path)?.set_len(0)
    }

    /// Brings the file to its proper size, or as near to that as the disk allows.
    pub async fn refill(&self) {
        let size = |path: &Path| path.metadata().map_or(0, |file| file.len());
        // The size is rounded down, so that the file is not resized whenever the database grows a little.
        let wanted = (size(&self.database) / MIN_BYTES * MIN_BYTES).clamp(MIN_BYTES, MAX_BYTES);
        if size(&self.path) == wanted {
            return;
        }
        let reserve = self.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || reserve.resize(wanted)).await {
            tracing::debug!(%error, "the space for deletions could not be reserved");
        }
    }

    /// Shrinks or grows the file to `wanted` bytes. If the disk fills first, gives back up to [`SPARE_BYTES`] of the
    /// growth.
    fn resize(&self, wanted: u64) -> io::Result<()> {
        let mut file = private_file(&self.path)?;
        let current_size = file.seek(SeekFrom::End(0))?;
        if current_size > wanted {
            return file.set_len(wanted);
        }
        let grown = append_filler(&mut file, wanted - current_size);
        if grown.is_err() {
            let size_reached = file.metadata()?.len();
            file.set_len(current_size.max(size_reached.saturating_sub(SPARE_BYTES)))?;
        }
        grown
    }
}

fn append_filler(file: &mut File, mut bytes: u64) -> io::Result<()> {
    let mut buffer = [0_u8; 32 << 10];
    while bytes > 0 {
        let length = buffer.len().min(bytes as usize);
        // Zeros would take no room on a file system that compresses.
        rand::fill(&mut buffer[..length]);
        file.write_all(&buffer[..length])?;
        bytes -= length as u64;
    }
    Ok(())
}
