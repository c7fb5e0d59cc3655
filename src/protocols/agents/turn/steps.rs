//! How a protocol reports tool calls to its [`Turn`]. Each report goes both to the log that people see
//! (`step_log`) and to the check against the approval policy (`watch`).
//!
//! The *policy* is the operator's `deny` and `ask` rules. A step breaks it by running under such a rule without an
//! approval. `state.activity` counts the answer's size against its limit, and times the agent's silence.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use futures_util::future::LocalBoxFuture;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::excerpt::map_strings;
use super::watch::{Phase, RunEnd};
use super::{TextPosition, Turn};
use crate::model::{ToolStatus, TurnErrorKind};
use crate::protocols::error::ProviderError;

/// What each change to a step counts against the turn's size limit, on top of its text.
const STEP_OVERHEAD_BYTES: usize = 64;

/// A step that broke the approval policy, and so fails its turn.
pub struct Violation {
    pub error: ProviderError,
    /// Resolves once the step is in the audit log.
    pub recorded: LocalBoxFuture<'static, ()>,
}

impl Turn<'_> {
    /// Reports a step, and checks it against the policy. `preview` is its whole command, or its arguments
    /// as a JSON object. An empty `name` or `preview`, or no `status`, keeps the step's earlier value.
    pub fn tool(&self, id: &str, name: &str, status: Option<ToolStatus>, preview: &str) {
        self.summarized_tool(id, name, status, preview, preview);
    }

    /// As [`Turn::tool`], for an agent that sends its own `preview` beside the whole `input`. People see the
    /// preview, and rules see the input.
    pub fn summarized_tool(
        &self,
        id: &str,
        name: &str,
        status: Option<ToolStatus>,
        preview: &str,
        input: &str,
    ) {
        self.show_step(id, name, status, preview);
        let phase = match status {
            None | Some(ToolStatus::Running) => Phase::Started,
            Some(_) => Phase::Ended,
        };
        self.watch.borrow_mut().report_step(id, name, phase, input, Instant::now());
    }

    /// As [`Turn::tool`], for a step that the model has called and that may still wait for earlier steps.
    pub fn tool_queued(&self, id: &str, name: &str, preview: &str) {
        self.show_step(id, name, None, preview);
        self.watch.borrow_mut().report_step(id, name, Phase::Queued, preview, Instant::now());
    }

    /// As [`Turn::tool`], for a step that has failed before it could do anything.
    pub fn tool_not_run(&self, id: &str, name: &str, preview: &str) {
        self.show_step(id, name, Some(ToolStatus::Failed), preview);
        // Tells the policy check that the step never ran, and so broke no rule.
        self.watch.borrow_mut().dismiss(id, Instant::now());
    }

    /// Adds the arguments or the result to a step that has been reported. `None`, or null arguments, keep
    /// the earlier value. `result` is the whole output so far, and may be given again while the step runs.
    ///
    /// The arguments and the result are redacted, and cut if they are large. Their size never fails the turn.
    pub fn tool_details(&self, id: &str, arguments: Option<&Value>, result: Option<&str>) {
        // Redaction comes before the cut, which could otherwise leave half of a secret.
        let arguments = arguments.filter(|json| !json.is_null()).map(|json| map_strings(json, self.redact));
        let result = result.map(self.redact);
        let mut state = self.state.borrow_mut();
        state.activity.record_progress();
        if !state.activity.is_too_large()
            && let Some(step) = state.steps.set_details(id, arguments, result)
        {
            self.sink.borrow_mut().tool(step);
        }
    }

    /// Whether the policy has rules that a step could break.
    pub fn watches_steps(&self) -> bool {
        self.watch.borrow().policy().restricts_steps()
    }

    /// Merges a report into the log, and publishes the step if it changed.
    fn show_step(&self, id: &str, name: &str, status: Option<ToolStatus>, preview: &str) {
        let mut state = self.state.borrow_mut();
        state.activity.record_progress();
        if state.activity.is_too_large() {
            return;
        }
        let Some(step) = state.steps.report(id, name, status, &(self.redact)(preview)) else { return };
        if !state.activity.admit(STEP_OVERHEAD_BYTES + step.id.len() + step.name.len() + step.preview.len()) {
            return;
        }
        // Makes the answer's next text start a new paragraph, so that it does not run into the last word.
        if state.text_position == TextPosition::AfterWord {
            state.text_position = TextPosition::AfterTool;
        }
        self.sink.borrow_mut().tool(step);
    }

    /// Resolves when a step has broken the policy.
    ///
    /// It must be polled by the task that reports to this turn, and after the reporting future, since
    /// nothing wakes it for a new report.
    pub(in crate::protocols::agents) async fn policy_broken(&self) {
        let mut timer = pin!(sleep_until(Instant::now()));
        poll_fn(|cx| {
            let mut watch = self.watch.borrow_mut();
            while !watch.has_violation() {
                // The time by which the agent must ask about a step that matches a `deny` rule.
                let Some(deadline) = watch.deadline() else { return Poll::Pending };
                timer.as_mut().reset(deadline);
                if timer.as_mut().poll(cx).is_pending() {
                    return Poll::Pending;
                }
                if self.state.borrow().open_cards.is_empty() {
                    // No approval came in time, so the step becomes a violation.
                    watch.expire();
                } else {
                    // Some agents ask for one approval at a time, so this step's approval may be next.
                    watch.restart_deadlines(Instant::now());
                }
            }
            Poll::Ready(())
        })
        .await;
    }

    /// Starts recording the step that broke the policy, if any step did.
    pub(in crate::protocols::agents) fn record_violation(&self, end: RunEnd) -> Option<Violation> {
        let step = self.watch.borrow_mut().finish(end)?;
        // `step` displays as the rest of the sentence: what the agent ran, and which rule it broke.
        let error = ProviderError::new(TurnErrorKind::Policy, format!("The agent {step}"));
        Some(Violation { error, recorded: self.sink.borrow_mut().record_unasked(step) })
    }
}
