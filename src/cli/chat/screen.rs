//! Shows one answer: its text alone on stdout, and everything else on stderr.

use std::io::{self, IsTerminal, Write};

use crate::cli::printable;
use crate::model::{MessageView, Status, ToolStatus, ToolStep, shorten};

#[derive(Default)]
pub struct Screen {
    shown: String,
    /// The answer's last line is not ended on the screen.
    mid_line: bool,
    /// Answers that go to a pipe are shown only when they are final.
    withheld: bool,
    /// Dimmed reasoning has been written, and its line is not ended.
    in_reasoning: bool,
}

impl Screen {
    /// An agent's final text may differ from its deltas, and a pipe cannot take any back.
    pub fn for_agent(&mut self) {
        self.withheld = !io::stdout().is_terminal() && self.shown.is_empty();
    }

    pub fn tool(&mut self, step: &ToolStep) {
        let status = match step.status {
            // Its arguments are still to come.
            ToolStatus::Running if step.preview.is_empty() => return,
            ToolStatus::Running => "running",
            ToolStatus::Completed => "done",
            ToolStatus::Failed => "failed",
            ToolStatus::Stopped => "stopped",
        };
        self.status_update(&format!(
            "{} {status}: {}",
            step.name,
            shorten(&step.preview.replace('\n', " "), 100)
        ));
    }

    /// Ends any open line, so that something else can be shown.
    pub fn make_room(&mut self) {
        self.end_reasoning();
        if std::mem::take(&mut self.mid_line) {
            aside("", "\n");
        }
    }

    pub fn text(&mut self, text: &str) -> io::Result<()> {
        self.end_reasoning();
        if self.withheld {
            return Ok(());
        }
        self.shown.push_str(text);
        self.mid_line = !text.ends_with('\n');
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

    pub fn status_update(&mut self, text: &str) {
        self.make_room();
        aside(&format!("[{text}]"), "\n");
    }

    /// Shows whatever `message` has beyond what is on the screen.
    pub fn catch_up(&mut self, message: &MessageView) -> io::Result<()> {
        match message.text.strip_prefix(&self.shown) {
            Some("") => Ok(()),
            Some(rest) => self.text(rest),
            // After a crash, the server may have saved less than was shown.
            // And an agent's final text may leave out what it said between tools.
            None if self.shown.contains(message.text.trim()) => Ok(()),
            None => self.text(&format!("\n{}", message.text)),
        }
    }

    pub fn finish(mut self, message: &MessageView) -> io::Result<Status> {
        self.withheld = false;
        self.catch_up(message)?;
        if !self.shown.is_empty() && !self.shown.ends_with('\n') {
            self.text("\n")?;
        }
        match (message.status, &message.error) {
            (_, Some(error)) => self.status_update(&format!("Failed. {error}")),
            (Status::Cancelled, _) => self.status_update("Cancelled."),
            (Status::Interrupted, _) => {
                self.status_update("Interrupted: the server stopped during this answer.")
            }
            _ if message.truncated => {
                self.status_update("The answer is cut short. Ask the model to continue.")
            }
            _ => self.end_reasoning(),
        }
        if let Some(offer) = &message.choices {
            let choices: String = offer.choices.iter().map(|choice| format!("- {choice}\n")).collect();
            self.text(&format!("\n{}\n{choices}", offer.question))?;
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
