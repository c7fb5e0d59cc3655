//! One turn's connection and task: following the task, resuming after a lost connection, and settling what
//! the OpenSquilla server waits for.
//!
//! A *task* is OpenSquilla's word for a run.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::connection::Connection;
use super::task::{Task, Waiting};
use super::wire::{
    AnnouncedApproval, ApprovalListing, EventFrame, FrameHeader, KnownArguments, ListedApproval, Resolve,
    SessionKey, SubmitForm, Subscribe, Subscribed, ToolEvent,
};
use crate::model::{Stop, Verdict};
use crate::protocols::agents::{AttemptError, Rest, Turn, Undelivered, retry_transient};
use crate::protocols::error::ProviderError;
use crate::protocols::http::Client;

/// The pause before reconnecting, so that an OpenSquilla server that drops every connection is not flooded.
const RESUME_PAUSE: Duration = Duration::from_millis(100);

/// One turn of OpenSquilla.
pub struct Run {
    /// The session's key, which is OpenSquilla's word for its id.
    pub key: String,
    /// Whether the session is in Safe mode, the only run mode in which OpenSquilla asks for approvals.
    pub is_safe: bool,
    /// The current connection, which is replaced when the turn resumes.
    pub connection: RefCell<Rc<Connection>>,
    pub task: RefCell<Task>,
}

impl Run {
    pub fn connection(&self) -> Rc<Connection> {
        self.connection.borrow().clone()
    }

    /// Reports the task's events until it ends.
    pub async fn follow(&self, rest: &Rest, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        loop {
            let frame = self.connection().events.next().await;
            let stop = match frame {
                Some(mut frame) => {
                    if let Some(folder) = self.folder_of_new_approval(&frame, rest, turn).await {
                        set_call_folder(&mut frame, folder);
                    }
                    self.task.borrow_mut().handle_event(&frame, turn)?
                }
                None => self.resume(rest, turn).await?,
            };
            if let Some(stop) = stop {
                return Ok(stop);
            }
        }
    }

    /// Takes the turn up again on a new connection. Returns how the task stopped, if that was missed.
    async fn resume(&self, rest: &Rest, turn: &Turn<'_>) -> Result<Option<Stop>, AttemptError> {
        tokio::time::sleep(RESUME_PAUSE).await;
        // The number of the latest event that arrived on the old connection.
        let last_seen = self.task.borrow().last_stream_seq;
        let (connection, session) = retry_transient(async || {
            let connection = Connection::connect(rest).await?;
            let session = subscribe(&connection, &self.key, Some(last_seen)).await?;
            Ok((connection, session))
        })
        .await?;
        self.connection.replace(Rc::new(connection));
        if let Some(stop) = self.catch_up(&session, turn)? {
            return Ok(Some(stop));
        }
        for listed in listed_approvals(rest, turn.http, &self.key).await {
            self.task.borrow_mut().show_approval(&listed.id, &listed.details, turn)?;
        }
        Ok(None)
    }

    /// Reports the replayed events, which arrive before the response to the subscription. The `task.*`
    /// events are not replayed, so the task's status is taken from that response.
    fn catch_up(&self, session: &Subscribed, turn: &Turn) -> Result<Option<Stop>, AttemptError> {
        let mut task = self.task.borrow_mut();
        // A task that the OpenSquilla server no longer lists has been lost, which fails the turn.
        let status = session.status_of(&task.id).unwrap_or("abandoned");
        if status != "queued" {
            task.is_running = true;
        }
        while let Some(frame) = self.connection().events.next_now() {
            if let Some(stop) = task.handle_event(&frame, turn)? {
                return Ok(Some(stop));
            }
        }
        task.handle_status(status, None, turn)
    }

    /// If `frame` is a tool's result that asks for a new approval of a command, returns the command's
    /// folder. Release 0.3 gives the full path only in the listing of approvals.
    async fn folder_of_new_approval(&self, frame: &Value, rest: &Rest, turn: &Turn<'_>) -> Option<String> {
        if FrameHeader::deserialize(frame).ok()?.event != Some("session.event.tool_result") {
            return None;
        }
        let event = EventFrame::<ToolEvent>::deserialize(frame).ok()?.payload;
        if !event.awaits_approval() || KnownArguments::from_arguments(&event.arguments).command.is_none() {
            return None;
        }
        let id = AnnouncedApproval::deserialize(event.result_json()).ok()?.approval_id;
        if self.task.borrow().waiting.contains_key(&*id) {
            return None;
        }
        let listing = listed_approvals(rest, turn.http, &self.key).await;
        let listed = listing.iter().find(|listed| listed.id == id)?;
        KnownArguments::from_arguments(&listed.details.args).workdir
    }

    /// Delivers the verdict on the approval or question `id`. The OpenSquilla server takes no reason, so an
    /// expiry is sent as a plain denial.
    pub async fn deliver_verdict(&self, id: &str, verdict: Verdict) -> Result<(), Undelivered> {
        // `waiting` has the open approvals and questions. `Gone` says that this one is no longer among them.
        let waiting = self.task.borrow().waiting.get(id).cloned().ok_or(Undelivered::Gone)?;
        let connection = self.connection();
        match (waiting, verdict) {
            (Waiting::Approval { is_for_sandbox, .. }, verdict) => {
                let resolved = send_decision(&connection, id, &verdict, is_for_sandbox).await;
                match resolved.map_err(Undelivered::from) {
                    // The OpenSquilla server rejects a decision only if the opposite was decided elsewhere.
                    Err(Undelivered::Invalid(_)) => return Err(Undelivered::Gone),
                    other => other?,
                }
            }
            (Waiting::Question, Verdict::Answer(answers)) => {
                let fields = answers.into_iter().map(|(name, values)| (name, values.join(", "))).collect();
                let params = SubmitForm { session_key: &self.key, request_id: id, fields };
                connection.request("chat.clarify_submit", params).await?;
            }
            (Waiting::Question, _) => {
                // The only way to decline a waiting question is to end its task.
                connection.request("sessions.abort", SessionKey { key: &self.key }).await?;
                return Ok(());
            }
        }
        self.task.borrow_mut().waiting.remove(id);
        Ok(())
    }

    /// Denies whatever still waits. The OpenSquilla server keeps an approval pending even after its task has
    /// ended.
    pub async fn deny_all_waiting(&self) {
        let ids: Vec<String> = self.task.borrow().waiting.keys().cloned().collect();
        for id in ids {
            // The turn is over, so there is nobody to tell about a failure.
            let _ = self.deliver_verdict(&id, Verdict::Deny).await;
        }
    }
}

/// Writes `folder` into the arguments of the tool call in an event frame. The arguments stay untyped, since
/// a card shows all of them.
fn set_call_folder(frame: &mut Value, folder: String) {
    if let Some(Value::Object(arguments)) = frame.pointer_mut("/payload/arguments") {
        arguments.insert("workdir".into(), folder.into());
    }
}

/// Subscribes to a session's events. With `last_seen`, the OpenSquilla server first replays the events after
/// that one.
pub async fn subscribe(
    connection: &Connection,
    key: &str,
    last_seen: Option<u64>,
) -> Result<Subscribed, ProviderError> {
    let params = Subscribe { key, since_stream_seq: last_seen };
    let response = connection.request("sessions.messages.subscribe", params).await?;
    Ok(Subscribed::deserialize(response).unwrap_or_default())
}

/// Sends the decision on the approval `id`.
/// `is_for_sandbox` marks an approval of access beyond the sandbox, whose decision must also name a choice.
pub async fn send_decision(
    connection: &Connection,
    id: &str,
    verdict: &Verdict,
    is_for_sandbox: bool,
) -> Result<(), ProviderError> {
    let approved = *verdict == Verdict::AllowOnce;
    let choice = if approved { "allow_once" } else { "deny" };
    let params = Resolve { id, approved, choice: is_for_sandbox.then_some(choice) };
    connection.request("exec.approval.resolve", params).await?;
    Ok(())
}

/// The approvals that wait in the session `key`, which only the HTTP API lists. If that fails the list is
/// empty, and the caller goes on with the approvals that the turn has seen.
pub async fn listed_approvals(rest: &Rest, http: &Client, key: &str) -> Vec<ListedApproval> {
    let listing = rest.get(http, &["api", "approvals"]).await.unwrap_or_default();
    let mut pending = ApprovalListing::deserialize(listing).unwrap_or_default().pending;
    pending.retain(|listed| listed.session_key == key);
    pending
}
