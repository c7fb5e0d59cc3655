//! The state that one turn holds in an ACP agent's process.
//!
//! A *request* here is a JSON-RPC request. Those from the agent are shown as cards.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

use agent_client_protocol_schema::rpc::RequestId;
use agent_client_protocol_schema::v1::{SessionId, ToolCallId};
use serde_json::Value;

use super::child::Child;
use super::jsonrpc::Incoming;
use super::kind::AgentKind;
use super::pool::ProcessInUse;
use super::process::Process;
use super::requests::{OpenRequest, Subject, dismissal};
use crate::model::Verdict;
use crate::protocols::agents::{Inbox, Undelivered};

/// One turn's state. The code that reads the agent's output (`follower`) and the code that delivers verdicts
/// share it, on one task.
pub struct Run {
    /// The process, which goes back to the pool or ends when the run is dropped.
    pub in_use: ProcessInUse,
    /// The messages that the agent has sent during this turn.
    pub inbox: Inbox,
    pub session: SessionId,
    /// The id of the `session/prompt` request, once it is sent. Its response ends the turn.
    pub prompt_id: RefCell<Option<RequestId>>,
    /// The agent's open requests, by the id of their card, which is their
    /// [`request_key`](super::requests::request_key).
    pub requests: RefCell<HashMap<String, OpenRequest>>,
    /// Whether any card of this turn was denied, or has expired.
    pub has_denied: Cell<bool>,
    /// The tool calls whose approvals have expired.
    pub expired_calls: RefCell<HashSet<ToolCallId>>,
}

impl Run {
    /// Starts listening to the process.
    pub fn new(in_use: ProcessInUse, session: SessionId) -> Self {
        Self {
            inbox: in_use.process.agent.child.listen(),
            in_use,
            session,
            prompt_id: RefCell::default(),
            requests: RefCell::default(),
            has_denied: Cell::default(),
            expired_calls: RefCell::default(),
        }
    }

    pub fn process(&self) -> &Process {
        &self.in_use.process
    }

    pub fn child(&self) -> &Child {
        &self.process().agent.child
    }

    pub fn agent_kind(&self) -> AgentKind {
        self.process().agent.kind
    }

    /// Whether `id` is that of this turn's `session/prompt` request.
    pub fn is_prompt(&self, id: &RequestId) -> bool {
        self.prompt_id.borrow().as_ref() == Some(id)
    }

    /// Sends `verdict` in response to the open request `key`.
    pub fn respond(&self, key: &str, verdict: &Verdict) -> Result<(), Undelivered> {
        let mut requests = self.requests.borrow_mut();
        // `Gone` says that the agent no longer waits for this verdict.
        let request = requests.get(key).filter(|_| self.child().is_alive()).ok_or(Undelivered::Gone)?;
        self.child().send(request.response(verdict)?);
        if matches!(verdict, Verdict::Deny | Verdict::Expired) {
            self.has_denied.set(true);
        }
        if *verdict == Verdict::Expired
            && let Subject::Permission { call, .. } = &request.subject
        {
            self.expired_calls.borrow_mut().insert(call.clone());
        }
        requests.remove(key);
        Ok(())
    }

    /// Tells the agent that no person will decide any of its open requests.
    pub fn dismiss_open_requests(&self) {
        for request in self.requests.take().values() {
            self.child().send(request.dismissal());
        }
    }

    /// Drops a message that is no part of the answer. A request still gets a response, so the agent does not hang.
    pub fn discard(&self, message: &Value) {
        if let Incoming::Request { id, method } = Incoming::classify(message) {
            // A dismissal is a response which says that nobody will handle the request.
            self.child().send(dismissal(&id, method));
        }
    }
}
