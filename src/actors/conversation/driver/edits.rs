//! The commands that change a conversation without starting or stopping a turn.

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

    /// Keeps `new` for the next user message, and returns all that now waits for it.
    pub async fn attach(&mut self, author: &UserId, new: Attached) -> Result<Attached, CommandError> {
        self.check_storage().await?;
        self.check_use(author)?;
        self.commit(self.state.attach(new)?).await?;
        Ok(self.state.conversation().attached.clone())
    }

    pub async fn detach(&mut self, attachment: AttachmentId) -> Result<(), CommandError> {
        self.commit(self.state.detach(attachment)?).await
    }

    /// Makes the latest branch through `message` the current one.
    pub async fn switch(&mut self, message: MessageId) -> Result<(), CommandError> {
        let store = &self.worker.deps.store;
        let id = self.state.conversation().id;
        let tip = store.outline(id).await?.tip(message).ok_or(CommandError::NotOnBranch)?;
        let branch = store.page(id, tip).await?;
        self.commit(self.state.switch(branch)?).await
    }
}
