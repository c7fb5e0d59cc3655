//! The state that one turn holds on an OpenCode server.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::Value;

use super::asking::AskingRules;
use super::requests::Request;
use super::server::Server;
use super::session::SessionInfo;
use crate::protocols::agents::Inbox;

/// One turn's state. The code that reads the session's events (`follower`) and the code that delivers verdicts
/// share it, on one task.
pub struct Run {
    /// A client for the server, which knows its major version.
    pub server: Server,
    /// The session as the server described it when the turn began.
    pub session: SessionInfo,
    /// The permission rules that make OpenCode ask for approval. `None` if the operator has set `unattended`,
    /// which lets it act without asking.
    pub asking: Option<AskingRules>,
    /// The message id that greenroom gave its prompt.
    pub prompt_id: String,
    /// The prompt's body, until it is sent.
    pub prompt: RefCell<Value>,
    /// The session's events, until the follower takes them.
    pub inbox: RefCell<Option<Inbox>>,
    /// The approvals and forms that OpenCode has sent in this turn, by OpenCode's ids, which their cards share.
    pub requests: RefCell<HashMap<String, Request>>,
}
