//! A decided change to a conversation, and what it writes to the store.

use std::sync::Arc;

use crate::model::{Conversation, Message, Request};
use crate::relay::News;
use crate::store::Write;

pub struct Change {
    /// The record as it will be.
    pub conversation: Conversation,
    pub step: Step,
}

pub enum Step {
    Queue {
        question: Arc<Message>,
    },
    Start {
        question: Arc<Message>,
        answer: Arc<Message>,
        request: Arc<Request>,
        is_agent: bool,
    },
    End {
        answer: Arc<Message>,
        checkpointed: bool,
    },
    /// A queued turn is cancelled before it starts.
    Withdraw {
        question: Arc<Message>,
        answer: Arc<Message>,
    },
    Edit,
    /// An agent's session has changed in the record.
    Session,
    Hear(News),
    Delete,
}

impl Change {
    pub fn write(&self) -> Write {
        let id = self.conversation.id;
        let record = || Write::default().conversation(&self.conversation);
        match &self.step {
            Step::Queue { question } => record().message(id, question),
            Step::Start { question, answer, .. } | Step::Withdraw { question, answer } => {
                record().message(id, question).message(id, answer)
            }
            // The start stored the record, unless the turn was recovered, and then the epoch is new.
            Step::End { answer, checkpointed: false } => Write::default().message(id, answer),
            Step::End { answer, checkpointed: true } => record().message(id, answer).clear_checkpoints(id),
            Step::Edit | Step::Session | Step::Hear(_) => record(),
            Step::Delete => Write::default().delete(id),
        }
    }
}
