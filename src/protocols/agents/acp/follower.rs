//! Follows one prompt of an ACP session until the agent responds to it.
//!
//! A *request* here is a JSON-RPC request from the agent, for permission or for a form to be filled in, and is
//! shown as a card. To *dismiss* one is to respond that no person will decide it. A *call* is a tool call.

use agent_client_protocol_schema::rpc::RequestId;
use agent_client_protocol_schema::v1::{
    CLIENT_METHOD_NAMES, CancelRequestNotification, ContentBlock, ContentChunk, PROTOCOL_LEVEL_METHOD_NAMES,
};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::card::RequestedCall;
use super::form::Form;
use super::jsonrpc::{self, Incoming};
use super::prompt_result::PromptResult;
use super::requests::{
    FORM_METHOD, OpenRequest, PERMISSION_METHOD, PermissionRequest, Subject, dismissal, request_key,
};
use super::run::Run;
use super::steps::Steps;
use super::updates::{ToolReport, Update, UpdateParams, is_from_subagent};
use crate::model::{CardContent, Channel, Choice, StatusUpdate, Stop, TurnErrorKind};
use crate::protocols::agents::decode::malformed;
use crate::protocols::agents::opencode::ARGUMENTS_WAIT;
use crate::protocols::agents::{AttemptError, Turn};
use crate::protocols::error::ProviderError;

const UPDATE_METHOD: &str = CLIENT_METHOD_NAMES.session_update;
const CANCEL_REQUEST_METHOD: &str = PROTOCOL_LEVEL_METHOD_NAMES.cancel_request;

/// Reads one turn's messages, and reports its output and requests to the [`Turn`].
pub struct Follower<'a, 't> {
    run: &'a Run,
    turn: &'a Turn<'t>,
    steps: Steps<'a, 't>,
    /// The requests for permission that are not shown yet, the oldest first.
    held: Vec<HeldRequest>,
}

/// A request for permission that is not shown yet, because its call's arguments may still be reported.
struct HeldRequest {
    /// The id of the request's card.
    key: String,
    /// The tool call as the request describes it.
    report: ToolReport,
    /// The most permissive choice that the card may offer.
    widest: Choice,
    /// When it is shown even without the arguments.
    deadline: Instant,
}

impl<'a, 't> Follower<'a, 't> {
    pub fn new(run: &'a Run, turn: &'a Turn<'t>) -> Self {
        Self { run, turn, steps: Steps::new(run, turn), held: Vec::new() }
    }

    /// Returns when the turn has ended. It fails if the agent switches to a mode in which it would act without
    /// asking, or if it sends a request for permission that cannot be read in full.
    pub async fn follow(mut self) -> Result<Stop, AttemptError> {
        let run = self.run;
        loop {
            self.show_ready_requests()?;
            let next = match self.held.first() {
                Some(held) => timeout_at(held.deadline, run.inbox.next()).await,
                None => Ok(run.inbox.next().await),
            };
            let message = match next {
                Ok(Some(message)) => message,
                // The process has ended. `Reported` tells the driver that there is no run left to stop.
                Ok(None) => return Err(AttemptError::Reported(run.child().exit_error())),
                // The oldest held request has reached its deadline, and is shown at the top of the loop.
                Err(_) => continue,
            };
            // Restarts the clock that limits how long the agent may be silent.
            self.turn.progressed();
            match Incoming::classify(&message) {
                Incoming::Response { id } if run.is_prompt(&id) => return self.finish(&message),
                Incoming::Request { id, method: PERMISSION_METHOD } => {
                    self.on_permission_request(id, &message)?;
                }
                Incoming::Request { id, method: FORM_METHOD } => self.on_form(id, &message),
                Incoming::Notification { method: CANCEL_REQUEST_METHOD } => self.on_cancel_request(&message),
                Incoming::Notification { method: UPDATE_METHOD } => {
                    self.on_update(&message);
                    // The update may have changed the mode, which must be one that asks unless the operator waived
                    // that.
                    if !self.turn.unattended {
                        run.process().modes.check(run.child())?;
                    }
                }
                // Any other message is dropped. If it is a request, it is dismissed.
                _ => run.discard(&message),
            }
        }
    }

    /// Handles the response to the prompt.
    fn finish(&mut self, response: &Value) -> Result<Stop, AttemptError> {
        let run = self.run;
        run.dismiss_open_requests();
        // The prompt is over, so the process may be kept for the next turn.
        run.in_use.is_reusable.set(true);
        let result = jsonrpc::result(response).map_err(AttemptError::Reported)?;
        let result = PromptResult::deserialize(result).unwrap_or_default();
        self.turn.set_usage(result.usage());
        // A denial ends OpenCode's turn, and OpenCode 2 then reports the turn as cancelled.
        let was_ended_by_denial = run.agent_kind().is_opencode() && run.has_denied.get();
        if was_ended_by_denial {
            self.steps.fail_open_calls();
        }
        match result.stop()? {
            Stop::Aborted if was_ended_by_denial => Ok(Stop::Done),
            stop => Ok(stop),
        }
    }

    /// An update that is unknown or cannot be read is skipped.
    fn on_update(&mut self, message: &Value) {
        let Ok(UpdateParams { session_id, update }) = jsonrpc::params("an update", message) else { return };
        // A subagent is a helper that the agent starts. Its steps are reported, but its text is not the answer.
        let is_answer = |chunk| session_id.as_ref() == Some(&self.run.session) && !is_from_subagent(chunk);
        match update {
            Update::AgentMessageChunk(ref chunk) if is_answer(chunk) => self.write(Channel::Text, chunk),
            Update::AgentThoughtChunk(ref chunk) if is_answer(chunk) => self.write(Channel::Reasoning, chunk),
            Update::ToolCallStarted(report) => self.steps.start(report),
            Update::ToolCallChanged(report) => self.steps.update(report),
            _ => {}
        }
    }

    fn write(&self, channel: Channel, chunk: &ContentChunk) {
        match &chunk.content {
            ContentBlock::Text(content) => self.turn.write(channel, &content.text),
            ContentBlock::Image(image) if channel == Channel::Text => {
                self.turn.image(&format!("data:{};base64,{}", image.mime_type, image.data));
            }
            _ => {}
        }
    }

    /// Records the request as open, and holds it for `show_ready_requests`.
    fn on_permission_request(&mut self, id: RequestId, message: &Value) -> Result<(), ProviderError> {
        let PermissionRequest { tool_call: report, options } =
            match jsonrpc::params("an approval request", message) {
                Ok(request) => request,
                Err(error) => {
                    self.run.child().send(dismissal(&id, PERMISSION_METHOD));
                    return Err(error);
                }
            };
        let key = request_key(&id);
        // Even under a grant, the agent is only ever told "allow once". Without that option, a person can only deny.
        let widest = if options.can_allow_once() { Choice::Always } else { Choice::Deny };
        let subject = Subject::Permission { call: report.call.tool_call_id.clone(), options };
        self.run.requests.borrow_mut().insert(key.clone(), OpenRequest { id, subject });
        self.held.push(HeldRequest { key, report, widest, deadline: Instant::now() + ARGUMENTS_WAIT });
        Ok(())
    }

    /// A question that is not a readable form, such as a link to visit, is dismissed. The agent goes on.
    fn on_form(&self, id: RequestId, message: &Value) {
        let Ok(form) = jsonrpc::params::<Form>("a question", message) else {
            self.run.child().send(dismissal(&id, FORM_METHOD));
            let notice = "The agent asked a question that greenroom cannot show, so it got no reply.";
            self.turn.status_update(StatusUpdate::Notice(notice.into()));
            return;
        };
        let key = request_key(&id);
        let step = form.tool_call_id.as_ref().map(ToString::to_string);
        self.turn.ask(&key, CardContent { step, ..form.card(self.turn) });
        self.run.requests.borrow_mut().insert(key, OpenRequest { id, subject: Subject::Form(form) });
    }

    /// The agent no longer waits on one of its requests.
    fn on_cancel_request(&mut self, message: &Value) {
        if let Ok(cancelled) = jsonrpc::params::<CancelRequestNotification>("a cancellation", message) {
            let key = request_key(&cancelled.request_id);
            self.held.retain(|held| held.key != key);
            self.turn.withdraw(&key);
        }
    }

    /// Shows the held requests that have nothing more to wait for.
    fn show_ready_requests(&mut self) -> Result<(), ProviderError> {
        for held in std::mem::take(&mut self.held) {
            if self.requested_call(&held.report).awaits_arguments() && Instant::now() < held.deadline {
                self.held.push(held);
            } else {
                self.show(&held)?;
            }
        }
        Ok(())
    }

    /// Pairs a request's `report` with what the agent has reported about the same step.
    fn requested_call<'r>(&'r self, report: &'r ToolReport) -> RequestedCall<'r> {
        let step = self.steps.get(&report.call.tool_call_id).map(|step| &step.fields);
        RequestedCall { agent: self.run.agent_kind(), request: &report.call.fields, step }
    }

    /// Shows the card for `held`. Fails if the card would leave out part of the call, or have nothing to show.
    /// Stopping the run then dismisses the request.
    fn show(&self, held: &HeldRequest) -> Result<(), ProviderError> {
        let id = &held.report.call.tool_call_id;
        // A `defect` is the error message for a field of a report that was malformed, and so was dropped.
        let step_defect = self.steps.get(id).and_then(|step| step.defect.as_deref());
        if let Some(defect) = held.report.defect.as_deref().or(step_defect) {
            return Err(ProviderError::new(TurnErrorKind::Protocol, defect));
        }
        let call = self.requested_call(&held.report);
        let Some(card) = call.card(&self.run.process().folder, self.turn) else {
            return Err(malformed("an approval request", "it has no `title`, `rawInput` or diff to show"));
        };
        if call.step.is_some_and(|step| step.raw_input.is_none()) {
            // Some agents give the arguments only in the request.
            self.turn.tool_details(&id.0, call.request.raw_input.as_ref(), None);
        }
        self.turn.ask_about(&id.0, &held.key, card.at_most(held.widest));
        Ok(())
    }
}
