//! Stores forks and threads. The actor takes no other command meanwhile, so the source cannot be deleted halfway.

use super::Driver;
use crate::actors::conversation::commands::{Fork, OpenThread};
use crate::actors::conversation::error::CommandError;
use crate::model::{Conversation, MessageId};
use crate::store::{MessageInfo, Write};

impl Driver {
    pub async fn fork(&self, Fork { mut copy, message }: Fork) -> Result<(), CommandError> {
        let deps = &self.worker.deps;
        let source = self.state.conversation();
        deps.accounts.check_storage(&copy.owner).await?;
        // The outline is the tree of messages without their content. A tip is the last message of a branch.
        let outline = deps.store.outline(source.id).await?;
        let tip = match message {
            // `message` may be on any branch. This fails only if it is unknown or still open.
            Some(message) => Some(outline.tip(message).ok_or(CommandError::NotOnBranch)?),
            None => source.head,
        };
        let branch = outline.branch(tip);
        let copied = finished_turns(&branch, message);
        copy.head = copied.last().map(|message| message.id);
        let bytes = deps.store.fork(source.id, copied, &copy).await?;
        // This charges the bytes to the owner's storage limit.
        deps.accounts.storage.count(&copy.owner, bytes);
        Ok(())
    }

    pub async fn open_thread(&self, OpenThread { thread, quote }: OpenThread) -> Result<(), CommandError> {
        let deps = &self.worker.deps;
        // `quote` is the excerpt that the thread is about, and `attached` is what waits for the next user message. In a
        // `shared` conversation, each user message names its author.
        let thread = Conversation { shared: self.state.conversation().shared, attached: quote, ..thread };
        deps.accounts.check_storage(&thread.owner).await?;
        let mut write = Write::default().create(&thread);
        for attachment in &thread.attached.items {
            write = write.attachment(thread.id, attachment);
        }
        deps.accounts.storage.count(&thread.owner, write.size());
        Ok(deps.store.write(write).await?)
    }
}

/// Returns the turns at the start of `branch` that have ended, up to the one that has the message `last`.
fn finished_turns(branch: &[MessageInfo], last: Option<MessageId>) -> &[MessageInfo] {
    let mut length = 0;
    // A turn is two messages: the user message and its answer.
    for turn in branch.chunks(2) {
        // An open message belongs to a turn that has not ended.
        if turn.iter().any(|message| message.is_open) {
            break;
        }
        length += turn.len();
        if turn.iter().any(|message| Some(message.id) == last) {
            break;
        }
    }
    &branch[..length]
}
