//! The one way in which a conversation changes: store the change, then apply and announce it.

use tokio::time::Instant;

use super::Driver;
use crate::actors::conversation::error::CommandError;
use crate::actors::conversation::state::{Change, ChangeKind};
use crate::model::Conversation;
use crate::store::Write;

impl Driver {
    /// Stores `change`, and applies it if that succeeds. After an error the state is as it was.
    pub(super) async fn commit(&mut self, mut change: Change) -> Result<(), CommandError> {
        self.last_used = Instant::now();
        // The epoch of an event's id must be stored before the event is sent, so that ids still grow after a restart.
        change.conversation.epoch = self.event_log.last().epoch_to_store();
        let mut write = write_for(&change, self.state.conversation());
        if let ChangeKind::End { .. } = change.kind
            && let Some(turn) = &mut self.turn
            && let Ok(reservation) = &mut turn.reservation
        {
            // This adds the turn's usage to the same commit.
            write = reservation.settle(write);
        }
        let deps = &self.worker.deps;
        // This charges the bytes to the owner's storage limit.
        deps.accounts.storage.count(&change.conversation.owner, write.size());
        deps.store.write(write).await?;

        self.report_stored(&change);
        // The event log caches a snapshot of the conversation for new subscribers, until the next event. A change can
        // outdate it without having an event, as a new agent session does.
        self.event_log.forget_snapshot();
        self.state.apply(change, &mut self.event_log);
        Ok(())
    }

    /// Refuses once the conversation's owner has no storage left.
    pub(super) async fn check_storage(&self) -> Result<(), CommandError> {
        Ok(self.worker.deps.accounts.check_storage(&self.state.conversation().owner).await?)
    }

    /// Tells the rest of the server about a change that has been stored.
    fn report_stored(&self, change: &Change) {
        let deps = &self.worker.deps;
        let shows_in_lists =
            !matches!(change.kind, ChangeKind::Session | ChangeKind::Card(_) | ChangeKind::Attach { .. });
        if shows_in_lists {
            deps.notifier.notify_list_changed(&change.conversation);
        }
        if let ChangeKind::End { answer, .. } | ChangeKind::Withdraw { answer, .. } = &change.kind {
            deps.activity.metrics.turn_ended(answer);
            if let Some(error) = &answer.error {
                let conversation = change.conversation.id;
                let provider = answer.provider.as_deref();
                tracing::warn!(%conversation, provider, error = error.message, "a turn failed");
            }
        }
    }
}

/// Returns the rows that store `change`. `stored` is the conversation's record as the store has it now.
///
/// `searchable` has the search index take in the turn of that answer, or with `None` the title.
fn write_for(change: &Change, stored: &Conversation) -> Write {
    let id = change.conversation.id;
    let mut write = Write::default();
    for attachment in &change.attachments {
        write = write.attachment(id, attachment);
    }
    if change.conversation != *stored && !matches!(change.kind, ChangeKind::Delete) {
        write = write.conversation(&change.conversation);
    }
    match &change.kind {
        ChangeKind::Queue { user_message } => write.message(id, user_message),
        ChangeKind::Start(start) => write.message(id, &start.user_message).message(id, &start.answer),
        // A queued turn was cancelled before it started.
        ChangeKind::Withdraw { user_message, answer } => {
            write.message(id, user_message).message(id, answer).searchable(id, Some(answer.id))
        }
        ChangeKind::End { answer, has_checkpoints } => {
            let write = write.message(id, answer).searchable(id, Some(answer.id));
            if *has_checkpoints { write.clear_checkpoints(id) } else { write }
        }
        ChangeKind::Card(card) => match &card.amended_answer {
            // The card's turn had already ended, so its stored answer is rewritten with the decision.
            Some(answer) => write.message(id, answer),
            None => write,
        },
        ChangeKind::Edit { is_renamed: true } => write.searchable(id, None),
        // `Attach` changes the attachments that wait for the next user message.
        ChangeKind::Attach { removed: Some(attachment) } => write.delete_attachment(id, *attachment),
        ChangeKind::Delete => write.delete(&change.conversation),
        ChangeKind::SwitchBranch { .. }
        | ChangeKind::Edit { is_renamed: false }
        | ChangeKind::Attach { removed: None }
        | ChangeKind::Session => write,
    }
}
