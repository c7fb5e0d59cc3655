//! Forks and threads. The actor stores them with its mailbox held, so none is made once it has been deleted.

use actix::prelude::*;

use super::ConversationActor;
use super::commands::{CommandError, Fork, OpenThread};
use super::handlers::Reply;
use crate::model::{Conversation, MessageId};
use crate::store::{MessageInfo, Write};

impl Handler<Fork> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, Fork { mut copy, message }: Fork, _: &mut Context<Self>) -> Self::Result {
        let deps = self.worker.deps.clone();
        let Conversation { id: source, head, .. } = *self.state.conversation();
        let forking = async move {
            deps.accounts.check_storage(&copy.owner).await?;
            let outline = deps.store.outline(source).await?;
            let last = match message {
                Some(message) => Some(outline.tip(message).ok_or(CommandError::NotOnBranch)?),
                None => head,
            };
            let branch = outline.branch(last);
            let copied = finished_turns(&branch, message);
            copy.head = copied.last().map(|message| message.id);
            let bytes = deps.store.fork(source, copied, &copy).await?;
            deps.accounts.storage.count(&copy.owner, bytes);
            Ok(())
        };
        AtomicResponse::new(Box::pin(forking.into_actor(self)))
    }
}

/// The turns of `branch` before the first that is open, and up to that of the message `last`.
fn finished_turns(branch: &[MessageInfo], last: Option<MessageId>) -> &[MessageInfo] {
    let mut length = 0;
    for turn in branch.chunks(2).take_while(|turn| turn.iter().all(|message| !message.is_open)) {
        length += turn.len();
        if turn.iter().any(|message| Some(message.id) == last) {
            break;
        }
    }
    &branch[..length]
}

impl Handler<OpenThread> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, OpenThread { thread, quote }: OpenThread, _: &mut Context<Self>) -> Self::Result {
        let deps = self.worker.deps.clone();
        let thread = Conversation { shared: self.state.conversation().shared, attached: quote, ..thread };
        let opening = async move {
            deps.accounts.check_storage(&thread.owner).await?;
            let mut write = Write::default().create(&thread);
            for item in &thread.attached.items {
                write = write.attachment(thread.id, item);
            }
            deps.accounts.storage.count(&thread.owner, write.size());
            Ok(deps.store.write(write).await?)
        };
        AtomicResponse::new(Box::pin(opening.into_actor(self)))
    }
}
