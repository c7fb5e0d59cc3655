//! Shows one answer. Its text alone goes to stdout, and everything else goes to stderr.

use std::collections::{HashMap, HashSet};
use std::io::{self, IsTerminal, Write};

use super::steps;
use crate::cli::terminal::printable;
use crate::model::{MessageView, PartView, Status, StepView};

/// What has been shown of one answer. A snapshot of the conversation or the final message repeats what the events
/// brought, and nothing must be shown twice.
#[derive(Default)]
pub struct Screen {
    shown_text: String,
    /// The latest description that was shown of each step, by the step's id.
    shown_steps: HashMap<String, String>,
    /// The id of the step that was shown last.
    latest_step: Option<String>,
    shown_notices: HashSet<String>,
    shown_images: usize,
    /// Whether the terminal's cursor is in the middle of a line of the answer's text.
    in_text_line: bool,
    /// Whether the terminal's cursor is in the middle of a line of reasoning.
    in_reasoning_line: bool,
    /// Whether text is held back until the answer is final.
    holds_text_back: bool,
}

impl Screen {
    /// Prepares for an agent's answer, whose final text may differ from the text that it streamed. Text that has
    /// gone into a pipe cannot be taken back, so a pipe gets only the final text.
    pub fn expect_agent(&mut self) {
        self.holds_text_back = !io::stdout().is_terminal() && self.shown_text.is_empty();
    }

    /// Appends to the answer's text. A terminal gets it made printable, and a pipe gets the exact bytes.
    pub fn text(&mut self, text: &str) -> io::Result<()> {
        self.end_reasoning_line();
        if self.holds_text_back {
            return Ok(());
        }
        self.shown_text.push_str(text);
        self.in_text_line = !text.ends_with('\n');
        let mut stdout = io::stdout();
        if stdout.is_terminal() {
            stdout.write_all(printable(text).as_bytes())?;
        } else {
            stdout.write_all(text.as_bytes())?;
        }
        stdout.flush()
    }

    /// Appends to the reasoning, which is shown only on a terminal.
    pub fn reasoning(&mut self, text: &str) {
        if io::stderr().is_terminal() {
            self.in_reasoning_line = true;
            write_dimmed(text, "");
        }
    }

    /// Shows a step, unless it was last shown in the same words.
    pub fn step(&mut self, view: &StepView) {
        let Some(description) = steps::describe(view) else { return };
        let earlier = self.shown_steps.get(&view.step.id);
        if earlier == Some(&description) {
            return;
        }
        // A step's output can arrive after its status. If that status is still the latest step line, it is not repeated.
        let is_latest = self.latest_step.as_ref() == Some(&view.step.id);
        let added_lines = earlier
            .filter(|_| is_latest)
            .and_then(|earlier| description.strip_prefix(&format!("{earlier}\n")));
        self.end_line();
        print_aside(added_lines.unwrap_or(&description));
        self.latest_step = Some(view.step.id.clone());
        self.shown_steps.insert(view.step.id.clone(), description);
    }

    /// Shows a notice, on one line since it may quote an agent.
    pub fn notice(&mut self, text: &str) {
        self.status_line(&text.replace('\n', " "));
        self.shown_notices.insert(text.to_owned());
    }

    /// Shows `text` in brackets, on a new line.
    pub fn status_line(&mut self, text: &str) {
        self.end_line();
        print_aside(&format!("[{text}]"));
    }

    /// Moves the terminal's cursor to a new line, if it is in the middle of one.
    pub fn end_line(&mut self) {
        self.end_reasoning_line();
        if self.in_text_line {
            self.in_text_line = false;
            print_aside("");
        }
    }

    /// Shows whatever `message` has that is not on the screen yet, in the order of its parts.
    pub fn catch_up(&mut self, message: &MessageView) -> io::Result<()> {
        // `message.text` is the answer's whole text, and `message.tools` has the steps that its parts name by id.
        // How far into `message.text` the parts so far reach.
        let mut text_end = 0;
        let mut images = 0;
        for part in &message.parts {
            match part {
                PartView::Text { text } => {
                    let Some(start) = message.text[text_end..].find(&**text) else { continue };
                    text_end += start + text.len();
                    if let Some(rest) = message.text[..text_end].strip_prefix(&self.shown_text)
                        && !rest.is_empty()
                    {
                        self.text(rest)?;
                    }
                }
                PartView::Tool { id } => {
                    if let Some(view) = message.tools.iter().find(|view| view.step.id == *id) {
                        self.step(view);
                    }
                }
                PartView::Notice { text } if !self.shown_notices.contains(&**text) => self.notice(text),
                PartView::Image { .. } => {
                    images += 1;
                    if images > self.shown_images {
                        self.shown_images = images;
                        self.status_line("The answer has an image, which the web app can show.");
                    }
                }
                PartView::Notice { .. } | PartView::Reasoning { .. } => {}
            }
        }
        self.catch_up_text(&message.text)
    }

    /// Shows the rest of a finished answer, and says if it did not end well.
    pub fn finish(mut self, message: &MessageView) -> io::Result<()> {
        self.holds_text_back = false;
        self.catch_up(message)?;
        if !self.shown_text.is_empty() && !self.shown_text.ends_with('\n') {
            self.text("\n")?;
        }
        match (message.status, &message.error) {
            (_, Some(error)) => self.status_line(&format!("Failed. {error}")),
            (Status::Cancelled, _) => self.status_line("Cancelled."),
            (Status::Interrupted, _) => {
                self.status_line("Interrupted: the server stopped during this answer.");
            }
            _ if message.truncated => self.status_line("The answer is cut short. Ask the model to continue."),
            _ => self.end_reasoning_line(),
        }
        // The answer ends with a question and suggested replies.
        if let Some(offer) = &message.choices {
            let choices: String = offer.choices.iter().map(|choice| format!("- {choice}\n")).collect();
            self.text(&format!("\n{}\n{choices}", offer.question))?;
        }
        Ok(())
    }

    /// Shows what the answer's whole `text` has beyond the text on the screen.
    fn catch_up_text(&mut self, text: &str) -> io::Result<()> {
        match text.strip_prefix(&self.shown_text) {
            Some("") => Ok(()),
            Some(rest) => self.text(rest),
            // After a crash, the server may have saved less than was shown.
            // An agent's final text may also leave out what the agent said between its steps.
            None if self.shown_text.contains(text.trim()) => Ok(()),
            None => self.text(&format!("\n{text}")),
        }
    }

    fn end_reasoning_line(&mut self) {
        if self.in_reasoning_line {
            self.in_reasoning_line = false;
            print_aside("");
        }
    }
}

/// Prints a line that is not part of the answer's text. It goes to stderr, dimmed on a terminal.
pub fn print_aside(text: &str) {
    write_dimmed(text, "\n");
}

/// Writes `text` to stderr, made printable and dimmed, and then `ending`.
fn write_dimmed(text: &str, ending: &str) {
    let mut stderr = io::stderr();
    let text = printable(text);
    let uses_colour = stderr.is_terminal() && std::env::var_os("NO_COLOR").is_none();
    // The two ANSI codes turn dim text on and off.
    let _ = if uses_colour {
        write!(stderr, "\x1b[2m{text}\x1b[0m{ending}")
    } else {
        write!(stderr, "{text}{ending}")
    };
}
