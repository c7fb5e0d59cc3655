//! Disk space that is held back for deletions.
//!
//! A deletion writes to the log before it frees anything, so it cannot run on a disk with no room at all.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::private_file;

const MIN_BYTES: u64 = 1 << 20;
/// Room to erase the largest message, and to move the log into the database before that.
const MAX_BYTES: u64 = 48 << 20;
/// What is left free when the disk has no room for the whole reserve, so that the server can still start.
const SPARE_BYTES: u64 = 256 << 10;

/// A file of filler beside the database. It is as large as the database, within the limits above.
#[derive(Clone)]
pub struct Reserve {
    database: PathBuf,
}

impl Reserve {
    pub fn beside(database: &Path) -> Self {
        Self { database: database.into() }
    }

    /// Gives the space to the file system.
    pub fn release(&self) -> io::Result<()> {
        self.open()?.set_len(0)
    }

    /// Brings the file to its proper size, or as near to that as the disk allows.
    pub async fn refill(&self) {
        let reserve = self.clone();
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || reserve.resize()).await {
            tracing::debug!(%error, "the space for deletions could not be reserved");
        }
    }

    fn resize(&self) -> io::Result<()> {
        let wanted = (self.database.metadata()?.len() / MIN_BYTES * MIN_BYTES).clamp(MIN_BYTES, MAX_BYTES);
        let mut file = self.open()?;
        let present = file.seek(SeekFrom::End(0))?;
        if present > wanted {
            return file.set_len(wanted);
        }
        let grown = append_filler(&mut file, wanted - present);
        if grown.is_err() {
            let reached = file.metadata()?.len();
            file.set_len(present.max(reached.saturating_sub(SPARE_BYTES)))?;
        }
        grown
    }

    fn open(&self) -> io::Result<File> {
        private_file(&self.database.with_added_extension("reserve"))
    }
}

fn append_filler(file: &mut File, mut bytes: u64) -> io::Result<()> {
    while bytes > 0 {
        // Zeros would take no room on a file system that compresses.
        let mut filler = vec![0_u8; bytes.min(MIN_BYTES) as usize];
        rand::fill(&mut filler[..]);
        file.write_all(&filler)?;
        bytes -= filler.len() as u64;
    }
    Ok(())
}
