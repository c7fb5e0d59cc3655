//! Follows a run to its end: by its events, or by its status once their stream has broken.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::requests::{question, question_id};
use super::steps::{Lookup, SHELL_TOOL, StoredCall};
use super::waiting::{Completion, Waiting};
use super::{Hermes, POLL_INTERVAL, Run, requests, show_oldest, steps};
use crate::model::{Channel, StatusUpdate, Stop, ToolStatus, TurnErrorKind, Usage};
use crate::protocols::agents::{AttemptError, EventStream, Turn, patiently};
use crate::protocols::error::ProviderError;
use crate::protocols::http::Method;
use crate::protocols::json::text;

const SUBAGENT_TOOL: &str = "delegate_task";
/// How long the events wait while a call is looked up in its session.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

impl Hermes {
    pub(super) async fn stream(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        let id = run.id.borrow().clone();
        let mut events =
            EventStream::open(self.0.request(turn.http, Method::GET, &["v1", "runs", &id, "events"])).await?;
        while let Some((event, _)) = events.next().await? {
            turn.alive();
            match text(&event["event"]) {
                "message.delta" => turn.write(Channel::Text, text(&event["delta"])),
                "tool.started" => self.tool_started(run, turn, &event).await,
                "tool.completed" => self.tool_completed(run, turn, &event).await?,
                "approval.request" => self.approval_requested(run, turn, &event).await,
                "approval.responded" => {
                    run.waiting.borrow_mut().responded(event["choice"] == "deny", &event["request_id"])
                }
                "clarify.request" => turn.ask(&question_id(&event), question(turn, &event)),
                "clarify.responded" => turn.withdraw(&question_id(&event)),
                // `reasoning.available` is among the rest: it only repeats the answer.
                other => {
                    if let Some(end) =
                        other.strip_prefix("run.").and_then(|status| ending(status, &event, turn))
                    {
                        return end;
                    }
                }
            }
            show_oldest(run, turn);
        }
        Err(ProviderError::new(TurnErrorKind::Network, "The agent's event stream ended early").into())
    }

    async fn tool_started(&self, run: &Run, turn: &Turn<'_>, event: &Value) {
        let preview = text(&event["preview"]);
        let call = if turn.watches_steps() && event["tool"] == SHELL_TOOL && !preview.is_empty() {
            self.look_up(turn, |calls| run.steps.borrow().find_call(event, calls)).await
        } else {
            Lookup::NoRecord
        };
        let mut steps = run.steps.borrow_mut();
        let step = steps.start(event, call);
        turn.summarized_tool(&step.id, &step.tool, None, preview, step.whole());
    }

    async fn approval_requested(&self, run: &Run, turn: &Turn<'_>, event: &Value) {
        let arrived = Instant::now();
        let command = text(&event["command"]);
        let step = run.steps.borrow_mut().take_request(command);
        let call = match &step {
            // Where steps are watched, each was looked up as it started.
            Some(step) if !turn.watches_steps() && step.tool == SHELL_TOOL && !step.summary.is_empty() => {
                self.look_up(turn, |calls| steps::waiting_call(command, calls)).await
            }
            // A subagent's calls are in a session of its own.
            Some(step) if step.tool == SUBAGENT_TOOL => Lookup::Unclear,
            Some(step) => step.call.clone(),
            None if run.steps.borrow().count() > 0 => Lookup::Unclear,
            None => Lookup::NoRecord,
        };
        let steps = run.steps.borrow();
        let tool = step.as_ref().map_or(steps.latest_tool(), |step| &step.tool);
        let mut ask = requests::approval(turn, event, tool, &call);
        if let Some(step) = &step {
            ask = turn.asked_about(&step.id, &step.id, ask);
        }
        run.waiting.borrow_mut().push(ask, &event["request_id"], arrived);
    }

    /// Reads the session's shell calls, for `choose` to find one in.
    async fn look_up(&self, turn: &Turn<'_>, choose: impl FnOnce(Vec<StoredCall>) -> Lookup) -> Lookup {
        match timeout(LOOKUP_TIMEOUT, self.stored_calls(turn)).await {
            Ok(Ok(calls)) => calls.map_or(Lookup::NoRecord, choose),
            Ok(Err(_)) | Err(_) => Lookup::Unclear,
        }
    }

    /// `None` if this server keeps no record of them.
    async fn stored_calls(&self, turn: &Turn<'_>) -> Result<Option<Vec<StoredCall>>, ProviderError> {
        match self.0.get(turn.http, &["api", "sessions", &turn.session_id(), "messages"]).await {
            Err(fault) if matches!(fault.status, Some(404 | 405 | 501)) => Ok(None),
            listing => Ok(steps::stored_calls(&listing?)),
        }
    }

    async fn tool_completed(&self, run: &Run, turn: &Turn<'_>, event: &Value) -> Result<(), ProviderError> {
        let failed = event["error"] == true;
        let step = run.steps.borrow_mut().complete(event);
        let status = if failed { ToolStatus::Failed } else { ToolStatus::Completed };
        turn.tool(&step, text(&event["tool"]), Some(status), "");
        let still_running = run.steps.borrow().count();
        let completion = run.waiting.borrow_mut().completed(failed, still_running);
        if completion == Completion::Ambiguous {
            show_oldest(run, turn);
            self.deny_unseen(run, turn).await?;
        }
        Ok(())
    }

    pub(super) async fn poll(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        turn.status_update(StatusUpdate::Notice(
            "The agent's stream broke. The answer will come when its run ends.".into(),
        ));
        *run.waiting.borrow_mut() = Waiting::default();
        show_oldest(run, turn);
        let id = run.id.borrow().clone();
        loop {
            let status = patiently(async || self.0.get(turn.http, &["v1", "runs", &id]).await).await;
            let status = status.map_err(|fault| match fault.status {
                Some(404) => AttemptError::Reported(ProviderError::new(
                    TurnErrorKind::Upstream,
                    "The agent has lost this run",
                )),
                _ => fault.into(),
            })?;
            turn.alive();
            let awaits_approval = status["status"] == "waiting_for_approval";
            if turn.watches_steps() {
                // A status shows no steps. If the session does not either, the run cannot go on unwatched.
                let calls = patiently(async || self.stored_calls(turn).await).await?;
                let unwatched = || {
                    ProviderError::new(
                        TurnErrorKind::Network,
                        "The agent's stream broke, so its steps cannot be checked against the approval policy",
                    )
                };
                run.steps.borrow().report_stored(&calls.ok_or_else(unwatched)?, awaits_approval, turn);
            }
            if let Some(end) = ending(text(&status["status"]), &status, turn) {
                return end;
            }
            if awaits_approval {
                self.deny_unseen(run, turn).await?;
            }
            sleep(POLL_INTERVAL).await;
        }
    }
}

/// A terminal event and a final status have the same fields.
fn ending(status: &str, run: &Value, turn: &Turn) -> Option<Result<Stop, AttemptError>> {
    let end = match status {
        "completed" => Ok(Stop::Done),
        "cancelled" => Ok(Stop::Aborted),
        "failed" | "interrupted" => {
            // A run that used up its iterations has no error.
            let cause = if run["error"].is_null() { &run["turn_exit_reason"] } else { &run["error"] };
            Err(AttemptError::Reported(ProviderError::of_agent(cause)))
        }
        _ => return None,
    };
    turn.set_final_text(text(&run["output"]));
    let count = |name| run["usage"][name].as_u64();
    turn.set_usage(Usage {
        input_tokens: count("input_tokens"),
        output_tokens: count("output_tokens"),
        cached_tokens: count("cache_read_tokens"),
        ..Usage::default()
    });
    Some(end)
}
