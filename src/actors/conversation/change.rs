//! A decided change to a conversation, and what it writes to the store.

use std::sync::Arc;

use crate::model::{Attachment, AttachmentId, Conversation, Message};
use crate::relay::PendingEvent;
use crate::store::Write;
use crate::turn::RequestBuilder;

pub struct Change {
    /// The record as it will be.
    pub conversation: Conversation,
    pub step: Step,
    /// Those whose content the store does not have yet.
    pub attachments: Vec<Attachment>,
}

pub enum Step {
    Queue {
        question: Arc<Message>,
    },
    Start {
        question: Arc<Message>,
        answer: Arc<Message>,
        request_builder: Box<RequestBuilder>,
        /// For a turn that replaces another: how many messages of the branch stay.
        keep: Option<usize>,
        notices: Vec<String>,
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
    /// Another branch becomes the current one.
    Switch {
        branch: Vec<Arc<Message>>,
    },
    Edit {
        renamed: bool,
    },
    /// What waits for the next message has changed, and `removed` no longer does.
    Attach {
        removed: Option<AttachmentId>,
    },
    /// An agent's session has changed in the record.
    Session,
    PendingChanged(PendingEvent),
    Delete,
}

impl Change {
    /// `stored` is the record as it is now.
    pub fn write(&self, stored: &Conversation) -> Write {
        let id = self.conversation.id;
        let mut write =
            self.attachments.iter().fold(Write::default(), |write, item| write.attachment(id, item));
        if self.conversation != *stored && !matches!(self.step, Step::Delete) {
            write = write.conversation(&self.conversation);
        }
        match &self.step {
            Step::Queue { question } => write.message(id, question),
            Step::Start { question, answer, .. } => write.message(id, question).message(id, answer),
            Step::Withdraw { question, answer } => {
                write.message(id, question).message(id, answer).searchable(id, Some(answer.id))
            }
            Step::End { answer, checkpointed } => {
                let write = write.message(id, answer).searchable(id, Some(answer.id));
                if *checkpointed { write.clear_checkpoints(id) } else { write }
            }
            Step::Edit { renamed: true } => write.searchable(id, None),
            Step::Attach { removed: Some(item) } => write.delete_attachment(id, *item),
            Step::Delete => write.delete(&self.conversation),
            Step::Switch { .. }
            | Step::Edit { .. }
            | Step::Attach { .. }
            | Step::Session
            | Step::PendingChanged(_) => write,
        }
    }
}
