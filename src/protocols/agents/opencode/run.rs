//! The state that one turn holds on an OpenCode server.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::Value;

use super::asking::AskingRules;
use super::requests::Request;
use super::server::Server;
use super::session::SessionInfo;
use crate::protocols::agents::Inbox;

/// One turn's state. The follower and the delivery of decisions share it, on one task.
pub struct Run {
    pub server: Server,
    pub session: SessionInfo,
    /// `None` if the provider is unattended.
    pub asking: Option<AskingRules>,
    /// The message id that greenroom gave its prompt.
    pub prompt_id: String,
    /// The prompt's body, until it is sent.
    pub prompt: RefCell<Value>,
    /// The session's events, until the follower takes them.
    pub inbox: RefCell<Option<Inbox>>,
    /// The requests of this turn, by id.
    pub requests: RefCell<HashMap<String, Request>>,
}
