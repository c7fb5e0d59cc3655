//! The file of `--records`, which has one line of JSON for each turn.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::bench::TurnRecord;

/// An open records file. A failed write does not stop the run: [`finish`](Self::finish) reports it.
pub struct RecordsFile {
    writer: BufWriter<File>,
    first_error: Option<io::Error>,
}

impl RecordsFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self { writer: BufWriter::new(File::create(path)?), first_error: None })
    }

    /// Writes one line, unless an earlier write has failed.
    pub fn append(&mut self, record: &TurnRecord) {
        if self.first_error.is_none() {
            self.first_error = self.write_line(record).err();
        }
    }

    /// Flushes the file, or returns the error of the write that failed.
    pub fn finish(mut self) -> io::Result<()> {
        match self.first_error {
            Some(error) => Err(error),
            None => self.writer.flush(),
        }
    }

    fn write_line(&mut self, record: &TurnRecord) -> io::Result<()> {
        serde_json::to_writer(&mut self.writer, record)?;
        writeln!(self.writer)
    }
}
