//! Changes that are not turns.

use std::sync::Arc;

use super::State;
use crate::actors::conversation::change::{Change, Step};
use crate::actors::conversation::commands::{CommandError, Edit};
use crate::model::{Attached, AttachmentId, Message, ModelChoice};
use crate::relay::PendingEvent;
use crate::turn;

const MAX_WAITING: usize = 64;
const MAX_WAITING_SIZE: usize = 16 << 20;

impl State {
    pub fn edit(&self, Edit { title, choice, instructions, backfill, share }: Edit) -> Change {
        let mut change = self.change(Step::Edit { renamed: title.is_some() });
        let record = &mut change.conversation;
        record.title = title.or(record.title.take());
        record.instructions = instructions.or(record.instructions.take()).filter(|text| !text.is_empty());
        if let Some(ModelChoice { provider, model }) = choice {
            // A request to carry the conversation over was for the provider of that moment.
            record.backfill &= provider == record.provider;
            (record.provider, record.model) = (provider, model);
        }
        record.shared |= share;
        record.backfill = backfill.unwrap_or(record.backfill);
        change
    }

    /// Keeps `new` for the next message.
    pub fn attach(&self, mut new: Attached) -> Result<Change, CommandError> {
        let mut change = self.change(Step::Attach { removed: None });
        let before = std::mem::take(&mut change.conversation.attached);
        // A command from another node may come twice.
        new.items.retain(|item| before.items.iter().all(|old| old.id != item.id));
        let all = turn::gather(before.clone(), new, false);
        if all.items.len() > MAX_WAITING || all.size() > MAX_WAITING_SIZE {
            return Err(CommandError::TooMuchAttached);
        }
        change.attachments = all
            .items
            .iter()
            .filter(|item| before.items.iter().all(|old| old.id != item.id))
            .cloned()
            .collect();
        change.conversation.attached = all;
        Ok(change)
    }

    pub fn detach(&self, item: AttachmentId) -> Result<Change, CommandError> {
        let mut change = self.change(Step::Attach { removed: Some(item) });
        let waiting = &mut change.conversation.attached.items;
        waiting.remove(waiting.iter().position(|other| other.id == item).ok_or(CommandError::NotWaiting)?);
        Ok(change)
    }

    pub fn switch(&self, branch: Vec<Arc<Message>>) -> Result<Change, CommandError> {
        let head = branch.last().ok_or(CommandError::NotOnBranch)?.id;
        let mut change = self.change(Step::Switch { branch });
        change.conversation.head = Some(head);
        if self.is_idle() { Ok(change) } else { Err(CommandError::NotIdle) }
    }

    pub fn hear(&self, news: PendingEvent) -> Change {
        self.change(Step::PendingChanged(news))
    }

    pub fn delete(&self) -> Change {
        self.change(Step::Delete)
    }
}
