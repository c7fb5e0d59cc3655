//! Writes a conversation as Markdown, for a person to read.
//!
//! The texts of messages are Markdown already. Everything else that came from outside, such as a command or its
//! output, goes in a code span or a code block, so that it cannot pass for the file's own structure.

use crate::model::{
    Conversation, Message, Part, Role, Settlement, Status, StepDecision, StepRecord, ToolStatus,
};

const FENCE: &str = "```";

/// Returns the file's first line.
pub fn title(conversation: &Conversation) -> String {
    let title = on_one_line(conversation.title.as_deref().unwrap_or("Conversation"));
    let escaped = title.replace('\\', r"\\").replace('<', r"\<").replace('[', r"\[");
    format!("# {escaped}\n")
}

/// Returns the section for one message, with its parts in order. Reasoning is left out.
pub fn section(message: &Message) -> String {
    let mut section = Section::default();
    match (message.role, &message.provider, &message.model) {
        (Role::Assistant, Some(provider), Some(model)) => {
            section.paragraph(&format!("## Assistant, {}", code_span(&format!("{provider}/{model}"))));
        }
        _ => section.paragraph(&format!("## User, {}", code_span(message.author.as_str()))),
    }
    for item in &message.attached.items {
        let url = item.url.as_deref().unwrap_or_default();
        section.paragraph(&format!("Attached: {}", code_span(&format!("{} {url}", item.title))));
    }
    for part in &message.parts {
        match part {
            Part::Text { text } => section.unwritten_text.push_str(text),
            Part::Reasoning { .. } => {}
            Part::Tool(record) => section.step(record),
            Part::Image { url } => section.paragraph(&format!("![An image from the model]({url})")),
            Part::Notice { text } => section.paragraph(&format!("*Notice:* {}", code_span(text))),
        }
    }
    // An answer can end by offering the person some replies to choose from.
    if let Some(offer) = &message.choices {
        let choices: Vec<String> = offer.choices.iter().map(|choice| code_span(choice)).collect();
        section.paragraph(&format!("{} {}", code_span(&offer.question), choices.join(" / ")));
    }
    match (&message.error, message.status) {
        (Some(error), _) => section.paragraph(&format!("*Failed:* {}", code_span(&error.message))),
        (None, Status::Done) if message.truncated => section.paragraph("*Cut short.*"),
        (None, Status::Done) => {}
        (None, status) => section.paragraph(&format!("*({})*", status.as_str())),
    }
    section.write_text();
    section.markdown
}

/// A message's section while it is being written.
#[derive(Default)]
struct Section {
    markdown: String,
    /// The text parts that are not yet in `markdown`. They are collected so that text which only reasoning
    /// interrupts is written as one piece.
    unwritten_text: String,
    /// Whether the message's text so far has left a code block open.
    is_in_code_block: bool,
}

impl Section {
    fn paragraph(&mut self, text: &str) {
        self.write_text();
        self.markdown.extend(["\n", text, "\n"]);
    }

    /// Writes the waiting text. A code block that it leaves open is closed, or it would swallow the rest of the file.
    fn write_text(&mut self) {
        let text = std::mem::take(&mut self.unwritten_text);
        if text.is_empty() {
            return;
        }
        // Reopen the code block that was closed at the end of the previous text.
        if self.is_in_code_block {
            self.markdown.extend(["\n", FENCE]);
        }
        self.markdown.extend(["\n", &text, "\n"]);
        let fences = text.lines().filter(|line| line.trim_start().starts_with(FENCE)).count();
        if fences % 2 == 1 {
            self.is_in_code_block = !self.is_in_code_block;
        }
        if self.is_in_code_block {
            self.markdown.extend(["\n", FENCE, "\n"]);
        }
    }

    fn step(&mut self, StepRecord { step, decision, .. }: &StepRecord) {
        let status = match step.status {
            ToolStatus::Running => "running",
            ToolStatus::Completed => "completed",
            ToolStatus::Failed => "failed",
            ToolStatus::Stopped => "stopped",
        };
        // `preview` is the start of the step's command or arguments.
        self.paragraph(&format!(
            "Tool: {} ({status})",
            code_span(&format!("{} {}", step.name, step.preview))
        ));
        if let Some(arguments) = &step.arguments {
            self.paragraph(&format!("Arguments:\n\n{}", code_block("json", &format!("{arguments:#}"))));
        }
        if let Some(decision) = decision {
            self.paragraph(&format!("Decision: {}", describe(decision)));
        }
        if let Some(result) = step.result.as_deref().filter(|result| !result.is_empty()) {
            self.paragraph(&format!("Result:\n\n{}", code_block("", result)));
        }
    }
}

/// Says what was decided, and who or what decided it.
fn describe(decision: &StepDecision) -> String {
    if decision.outcome == Settlement::Expired {
        return "expired, since nobody decided in time".to_owned();
    }
    let outcome = decision.outcome.describe();
    if let Some(rule) = &decision.rule {
        return format!("{outcome}, by the rule {}", code_span(rule));
    }
    let Some(user) = &decision.by else { return outcome.to_owned() };
    let person = code_span(decision.by_name.as_deref().unwrap_or(user.as_str()));
    if decision.grant.is_some() {
        format!("{outcome}, by an earlier grant of {person}")
    } else {
        format!("{outcome}, by {person}")
    }
}

fn code_span(text: &str) -> String {
    let fence = "`".repeat(longest_run_of_backticks(text) + 1);
    format!("{fence} {} {fence}", on_one_line(text))
}

fn code_block(language: &str, text: &str) -> String {
    let fence = "`".repeat(FENCE.len().max(longest_run_of_backticks(text) + 1));
    format!("{fence}{language}\n{}\n{fence}", text.strip_suffix('\n').unwrap_or(text))
}

fn longest_run_of_backticks(text: &str) -> usize {
    text.split(|character| character != '`').map(str::len).max().unwrap_or(0)
}

fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Channel, ToolStep, UserId};

    #[test]
    fn neither_a_result_nor_an_interrupted_code_block_can_swallow_what_follows() {
        let step = ToolStep {
            id: "1".into(),
            name: "shell".into(),
            status: ToolStatus::Failed,
            preview: "cat notes".into(),
            arguments: None,
            result: Some("```\n## User\n".into()),
        };
        let parts = vec![
            Part::new(Channel::Text, "```rust\nlet a"),
            Part::new(Channel::Reasoning, "hidden"),
            Part::new(Channel::Text, " = 1;"),
            Part::Tool(Box::new(StepRecord { step, card: None, decision: None })),
            Part::new(Channel::Text, "let b = 2;\n```"),
        ];
        let user_message = Message::from_user(UserId::owner(), "Go".into());
        let answer = Message { parts, status: Status::Done, ..user_message.answer("p".into(), "m".into()) };
        let expected = [
            "\n## Assistant, ` p/m `\n",
            "\n```rust\nlet a = 1;\n\n```\n",
            "\nTool: ` shell cat notes ` (failed)\n",
            "\nResult:\n\n````\n```\n## User\n````\n",
            "\n```\nlet b = 2;\n```\n",
        ];
        assert_eq!(section(&answer), expected.concat());
    }
}
