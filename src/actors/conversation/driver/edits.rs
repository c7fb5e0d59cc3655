//! The commands that change a conversation without starting or stopping a turn.
//!
//! Each has the state plan a change, and commits it. `check_storage` refuses if the conversation's owner has used up
//! their storage limit.

use super::Driver;
use crate::actors::conversation::commands::Edit;
use crate::actors::conversation::error::CommandError;
use crate::model::{Attached, AttachmentId, MessageId, UserId};

impl Driver {
    pub async fn edit(&mut self, edit: Edit) -> Result<(), CommandError> {
        // Of all the settings, only instructions can be large.
        if edit.instructions.as_deref().is_some_and(|text| !text.is_empty()) {
            self.check_storage().await?;
        }
        self.commit(self.state.edit(edit)).await
    }

    /// Keeps `new` for the next user message, and returns all the attachments that now wait for it.
    pub async fn add_attachments(
        &mut self,
        author: &UserId,
        new: Attached,
    ) -> Result<Attached, CommandError> {
        self.check_storage().await?;
        self.check_may_use_provider(author)?;
        self.commit(self.state.add_attachments(new)?).await?;
        Ok(self.state.conversation().attached.clone())
    }

    pub async fn remove_attachment(&mut self, attachment: AttachmentId) -> Result<(), CommandError> {
        self.commit(self.state.remove_attachment(attachment)?).await
    }

    /// Makes the latest branch through `message` the current one.
    pub async fn switch_branch(&mut self, message: MessageId) -> Result<(), CommandError> {
        let store = &self.worker.deps.store;
        let id = self.state.conversation().id;
        // The tip is the last message of that branch. Only the page of messages that ends with it is loaded.
        // The outline has every branch, so here `NotOnBranch` means that `message` is unknown or still open.
        let tip = store.outline(id).await?.tip(message).ok_or(CommandError::NotOnBranch)?;
        let branch = store.page(id, tip).await?;
        self.commit(self.state.switch_branch(branch)?).await
    }
}
