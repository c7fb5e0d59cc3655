//! Shows one answer: its text alone on stdout, and everything else on stderr.

use std::io::{self, IsTerminal, Write};

use crate::cli::printable;
use crate::model::{MessageView, Status};

#[derive(Default)]
pub struct Screen {
    shown: String,
    /// Dimmed reasoning has been written, and its line is not ended.
    in_reasoning: bool,
}

impl Screen {
    pub fn text(&mut self, text: &str) -> io::Result<()> {
        self.end_reasoning();
        self.shown.push_str(text);
        let mut stdout = io::stdout();
        // A pipe gets the exact bytes.
        match stdout.is_terminal() {
            true => stdout.write_all(printable(text).as_bytes())?,
            false => stdout.write_all(text.as_bytes())?,
        }
        stdout.flush()
    }

    pub fn reasoning(&mut self, text: &str) {
        if io::stderr().is_terminal() {
            self.in_reasoning = true;
            aside(text, "");
        }
    }

    pub fn remark(&mut self, text: &str) {
        self.end_reasoning();
        let mid_line = !self.shown.is_empty() && !self.shown.ends_with('\n');
        aside(&format!("{}[{text}]", if mid_line { "\n" } else { "" }), "\n");
    }

    /// Shows whatever `message` has beyond what is on the screen.
    pub fn catch_up(&mut self, message: &MessageView) -> io::Result<()> {
        match message.text.strip_prefix(&self.shown) {
            Some("") => Ok(()),
            Some(rest) => self.text(rest),
            // After a crash, the server may have saved less than was shown.
            None if self.shown.starts_with(&*message.text) => Ok(()),
            None => self.text(&format!("\n{}", message.text)),
        }
    }

    pub fn finish(mut self, message: &MessageView) -> io::Result<Status> {
        self.catch_up(message)?;
        if !self.shown.is_empty() && !self.shown.ends_with('\n') {
            self.text("\n")?;
        }
        match (message.status, &message.error) {
            (_, Some(error)) => self.remark(&format!("Failed. {error}")),
            (Status::Cancelled, _) => self.remark("Cancelled."),
            (Status::Interrupted, _) => self.remark("Interrupted: the server stopped during this answer."),
            _ if message.truncated => self.remark("The answer is cut short. Ask the model to continue."),
            _ => self.end_reasoning(),
        }
        Ok(message.status)
    }

    fn end_reasoning(&mut self) {
        if std::mem::take(&mut self.in_reasoning) {
            aside("", "\n");
        }
    }
}

/// Writes to stderr, dimmed on a terminal.
pub fn aside(text: &str, end: &str) {
    let dim = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let (on, off) = if dim { ("\x1b[2m", "\x1b[0m") } else { ("", "") };
    let _ = write!(io::stderr(), "{on}{}{off}{end}", printable(text));
}
