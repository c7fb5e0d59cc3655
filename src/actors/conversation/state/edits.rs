//! Commands that are not about a turn: settings, attachments that wait, switching branches and deleting.

use std::sync::Arc;

use super::change::{Change, ChangeKind};
use super::conversation::State;
use crate::actors::conversation::commands::Edit;
use crate::actors::conversation::error::CommandError;
use crate::model::{Attached, Attachment, AttachmentId, Message, ModelChoice};
use crate::turn;

/// The most attachments that may wait for the next message.
const MAX_WAITING_ATTACHMENTS: usize = 64;
/// The most that those may hold together, as [`Attached::size`] counts.
const MAX_WAITING_SIZE: usize = 16 << 20;

impl State {
    /// Changes the settings that `edit` gives.
    pub fn edit(&self, edit: Edit) -> Change {
        let Edit { title, choice, instructions, backfill, share } = edit;
        let mut change = self.change(ChangeKind::Edit { is_renamed: title.is_some() });
        let record = &mut change.conversation;
        if title.is_some() {
            record.title = title;
        }
        if instructions.is_some() {
            record.instructions = instructions;
        }
        record.instructions.take_if(|text| text.is_empty());
        if let Some(ModelChoice { provider, model }) = choice {
            // `backfill` asks that an agent be sent the turns that it lacks. It was meant for the previous provider.
            if provider != record.provider {
                record.backfill = false;
            }
            record.provider = provider;
            record.model = model;
        }
        if let Some(backfill) = backfill {
            record.backfill = backfill;
        }
        // Once a conversation has been shared, each user message names its author. That is never undone.
        record.shared |= share;
        change
    }

    /// Keeps `new` for the next user message.
    pub fn add_attachments(&self, mut new: Attached) -> Result<Change, CommandError> {
        let waiting = &self.conversation.attached;
        let is_new = |item: &Attachment| waiting.items.iter().all(|old| old.id != item.id);
        // A command from another node may come twice.
        new.items.retain(is_new);
        // If there are too many images, those that already wait are kept.
        let prefers_new_images = false;
        let all = turn::merge_attachments(waiting.clone(), new, prefers_new_images);
        if all.items.len() > MAX_WAITING_ATTACHMENTS || all.size() > MAX_WAITING_SIZE {
            return Err(CommandError::TooMuchAttached);
        }
        let mut change = self.change(ChangeKind::Attach { removed: None });
        change.attachments = all.items.iter().filter(|item| is_new(item)).cloned().collect();
        change.conversation.attached = all;
        Ok(change)
    }

    /// Removes an attachment that waits for the next user message.
    pub fn remove_attachment(&self, id: AttachmentId) -> Result<Change, CommandError> {
        let mut change = self.change(ChangeKind::Attach { removed: Some(id) });
        let waiting = &mut change.conversation.attached.items;
        let index = waiting.iter().position(|item| item.id == id).ok_or(CommandError::NotWaiting)?;
        waiting.remove(index);
        Ok(change)
    }

    /// Switches to another branch. `branch` has its newest messages.
    pub fn switch_branch(&self, branch: Vec<Arc<Message>>) -> Result<Change, CommandError> {
        // Here `NotOnBranch` means that no message was found for the branch.
        let head = branch.last().ok_or(CommandError::NotOnBranch)?.id;
        if !self.is_idle() {
            return Err(CommandError::NotIdle);
        }
        let mut change = self.change(ChangeKind::SwitchBranch { branch });
        change.conversation.head = Some(head);
        Ok(change)
    }

    pub fn delete(&self) -> Change {
        self.change(ChangeKind::Delete)
    }
}
