//! The JSON messages of the WebSocket, apart from the conversations' events.
//!
//! A client may put any JSON value in a command's `ref`, to match the reply with the command.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::model::{Card, Choice, ConversationId, EventId, MessageId, PendingId, TurnId, WhenBusy, shorten};
use crate::server::body;
use crate::server::error::ApiError;
use crate::server::routes::attachments::NewContext;

/// What a client sends. Each command gets one `ok` or `error`, which repeats its `ref`.
#[derive(Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum SocketCommand {
    Subscribe {
        conversation_id: ConversationId,
        // The id of the last event that the client has. It gets what it missed since then.
        cursor: Option<EventId>,
    },
    Unsubscribe {
        conversation_id: ConversationId,
    },
    Send {
        conversation_id: ConversationId,
        text: Option<Arc<str>>,
        // Attachments that are text: pages, transcripts and PDFs.
        context: Option<Vec<NewContext>>,
        images: Option<Vec<String>>,
        // An earlier message, of which this one is a new version.
        replaces: Option<MessageId>,
        // Whether to give an agent a transcript of the turns that its session lacks.
        backfill: Option<bool>,
        // What to do if a turn is already running.
        when_busy: Option<WhenBusy>,
        idempotency_key: Option<String>,
    },
    Cancel {
        conversation_id: ConversationId,
        turn: Option<TurnId>,
    },
    // Decides an approval, or replies to a question.
    Answer {
        id: PendingId,
        decision: Option<Choice>,
        answer: Option<Value>,
    },
    /// From now on, an `inbox` comes whenever what waits for you changes.
    Inbox {},
    /// From now on, an `activity` comes whenever your list of conversations changes.
    Activity {},
}

/// What the server sends besides the conversations' events.
#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum SocketReply {
    // `turn` is the turn that the command started or stopped, if any.
    Ok {
        r#ref: Value,
        turn: Option<TurnId>,
    },
    Error {
        r#ref: Value,
        error: ApiError,
    },
    // Sent at intervals, so that a client can tell a quiet socket from a dead one.
    Heartbeat,
    // The open cards that wait for this person.
    Inbox {
        #[schema(value_type = Vec<Card>)]
        pending: Arc<[Card]>,
    },
    // The person's list of conversations has changed.
    Activity,
}

impl SocketCommand {
    /// Returns the command's `ref` and the command. The `ref` is read first, so that an error can repeat it too.
    pub fn parse(json: &[u8]) -> (Value, Result<Self, ApiError>) {
        let mut fields = match body::parse::<Map<String, Value>>(json) {
            Ok(fields) => fields,
            Err(error) => return (Value::Null, Err(error)),
        };
        let r#ref = fields.remove("ref").unwrap_or_default();
        let command = serde_json::from_value(fields.into())
            .map_err(|error| ApiError::invalid(shorten(&error.to_string(), body::MAX_CAUSE_CHARS)));
        (r#ref, command)
    }
}
