//! New conversations that are made from an existing one: forks and threads.

use super::error::ConversationError;
use super::handle::ConversationHandle;
use crate::actors::{Fork, OpenThread, Read};
use crate::model::{Access, Attached, Conversation, ConversationId, MessageId, Role, UserId};
use crate::notify::Topic;
use crate::store::ConversationInfo;
use crate::turn;

impl ConversationHandle {
    /// Copies the conversation into a new one that the principal owns. The copy ends with the turn of `message`, or else
    /// with the last finished turn. With `backfill`, an agent's new session is given a transcript of the copied turns.
    pub async fn fork(&self, message: Option<MessageId>, backfill: bool) -> Result<Self, ConversationError> {
        let source = self.ask(Read).await?.conversation;
        let copy = Conversation {
            title: source.title.clone(),
            instructions: source.instructions.clone(),
            // What earlier requests had to leave out in order to fit the model's context window.
            context_trim: source.context_trim.clone(),
            backfill,
            ..with_same_model(&source, self.principal.user.clone())
        };
        let id = copy.id;
        self.ask(Fork { copy, message }).await?;
        self.open_new(id).await
    }

    /// Starts a side conversation about `selection`, an excerpt of the answer `answer_id`. The thread has the same
    /// owner and members as this conversation.
    pub async fn open_thread(
        &self,
        answer_id: MessageId,
        selection: &str,
    ) -> Result<Self, ConversationError> {
        self.require(Access::Writer)?;
        let page = self.ask(Read).await?;
        // Only a thread has a `parent`.
        if page.conversation.parent.is_some() {
            return Err(ConversationError::NestedThread);
        }
        // The actor's page of newest messages comes first, since only it has the text of a running answer.
        let message = match page.messages.iter().find(|message| message.id == answer_id) {
            Some(message) => Some(message.clone()),
            None => self.conversations.store.message(self.conversation, answer_id).await?,
        };
        let answer = message
            .filter(|message| message.role == Role::Assistant)
            .ok_or(ConversationError::NotAnAnswer)?;

        // The excerpt becomes an attachment, which waits for the thread's first user message.
        let quote =
            Attached { items: vec![turn::quote(&answer.joined_text(), selection)], ..Attached::default() };
        let thread = Conversation {
            parent: Some(self.conversation),
            about: Some(answer.id),
            ..with_same_model(&page.conversation, self.owner.clone())
        };
        let id = thread.id;
        self.ask(OpenThread { thread, quote }).await?;
        self.open_new(id).await
    }

    /// The conversation's threads, oldest first.
    pub async fn threads(&self) -> Result<Vec<ConversationInfo>, ConversationError> {
        Ok(self.conversations.store.threads(self.conversation).await?)
    }

    /// Opens a conversation that the principal has just made, and tells their other clients about it.
    async fn open_new(&self, id: ConversationId) -> Result<Self, ConversationError> {
        self.conversations.notifier.notify(Topic::List(self.principal.user.clone()));
        self.conversations.open(self.principal.clone(), id).await
    }
}

/// An empty conversation with the provider, model and display of reasoning that `source` has.
fn with_same_model(source: &Conversation, owner: UserId) -> Conversation {
    Conversation {
        thinking: source.thinking,
        ..Conversation::new(owner, source.provider.clone(), source.model.clone())
    }
}
