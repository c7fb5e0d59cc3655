//! Describes an agent's step for the terminal: its status, who decided on it, and why it failed.

use crate::cli::terminal::quote;
use crate::model::{Settlement, StepDecision, StepView, ToolStatus, shorten};

/// How much is shown of a step's preview, which is a summary of its arguments, such as its command.
const MAX_PREVIEW_CHARS: usize = 100;
/// How much of a failed step's output is shown. The error is usually at its end.
const MAX_OUTPUT_LINES: usize = 5;
const MAX_OUTPUT_LINE_CHARS: usize = 200;

/// Returns a line about the step, followed by the end of its output if it failed.
/// Returns `None` for a step whose arguments are still to come.
pub fn describe(view: &StepView) -> Option<String> {
    let step = &view.step;
    let status = match step.status {
        ToolStatus::Running if step.preview.is_empty() && view.decision.is_none() => return None,
        ToolStatus::Running => "running",
        ToolStatus::Completed => "done",
        ToolStatus::Failed => "failed",
        ToolStatus::Stopped => "stopped",
    };
    let mut line = format!("{} {status}", step.name);
    if let Some(decision) = &view.decision {
        line += &format!(", {}", describe_decision(decision));
    }
    line += &format!(": {}", shorten(&step.preview.replace('\n', " "), MAX_PREVIEW_CHARS));
    // The agent chooses the step's name too, and must not be able to start a line of its own with it.
    let mut description = format!("[{}]", line.replace('\n', " "));

    if step.status == ToolStatus::Failed
        && let Some(output) = &step.result
        && !output.trim().is_empty()
    {
        description.push('\n');
        // `quote` replaces control characters, and puts a bar before each line.
        description.push_str(quote(&last_lines(output)).trim_end());
    }
    Some(description)
}

/// Says how the step's card was settled, and by which rule, grant or person.
fn describe_decision(decision: &StepDecision) -> String {
    let outcome = match decision.outcome {
        // Allowed this one time, for this conversation, or for all conversations with this provider.
        Settlement::Once | Settlement::Session | Settlement::Always => "allowed",
        Settlement::Deny => "denied",
        Settlement::Answered => "answered",
        Settlement::Expired => return "nobody decided in time".into(),
        Settlement::Withdrawn => return "withdrawn before anyone decided".into(),
    };
    if let Some(rule) = &decision.rule {
        return format!("{outcome} by the rule {rule:?}");
    }
    // `by` is the id of the person who decided, or whose grant did, and `by_name` is their name at the time.
    let user_id = decision.by.as_ref().map(|user| user.as_str());
    let Some(person) = decision.by_name.as_deref().or(user_id) else { return outcome.into() };
    if decision.grant.is_some() {
        format!("{outcome} by an earlier grant from {person}")
    } else {
        format!("{outcome} by {person}")
    }
}

fn last_lines(output: &str) -> String {
    let lines: Vec<&str> = output.trim().lines().collect();
    let first_shown = lines.len().saturating_sub(MAX_OUTPUT_LINES);
    let shown: Vec<String> =
        lines[first_shown..].iter().map(|line| shorten(line, MAX_OUTPUT_LINE_CHARS)).collect();
    shown.join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Describes a step `sh` that runs `ls`, with `fields` added.
    #[track_caller]
    fn check(fields: Value, expected: &str) {
        let mut step = json!({"id": "1", "name": "sh", "status": "completed", "preview": "ls"});
        step.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        assert_eq!(describe(&serde_json::from_value(step).unwrap()).unwrap(), expected);
    }

    #[test]
    fn a_step_says_who_decided_on_it() {
        let grant = "0".repeat(26);
        for (decision, expected) in [
            (json!({"outcome": "once", "by": "ana", "by_name": "Ana"}), "allowed by Ana"),
            (json!({"outcome": "deny", "by": "ana"}), "denied by ana"),
            (json!({"outcome": "once", "by": null, "rule": "ls*"}), "allowed by the rule \"ls*\""),
            (
                json!({"outcome": "always", "by": "ana", "grant": grant}),
                "allowed by an earlier grant from ana",
            ),
            (json!({"outcome": "expired", "by": null}), "nobody decided in time"),
        ] {
            check(json!({"decision": decision}), &format!("[sh done, {expected}: ls]"));
        }
    }

    #[test]
    fn only_a_failed_step_shows_the_end_of_its_output() {
        check(json!({"result": "fine"}), "[sh done: ls]");
        check(json!({"status": "failed", "result": " \n"}), "[sh failed: ls]");
        check(
            json!({"status": "failed", "result": "1\n2\n3\n4\n5\n6\n"}),
            "[sh failed: ls]\n  | 2\n  | 3\n  | 4\n  | 5\n  | 6",
        );
    }

    #[test]
    fn an_agent_cannot_write_a_line_that_passes_for_greenroom_s_own() {
        check(
            json!({"name": "a\n[b", "status": "failed", "result": "\u{1b}[2K\r[sh done: ls]"}),
            "[a [b failed: ls]\n  | ␛[2K[sh done: ls]",
        );
    }
}
