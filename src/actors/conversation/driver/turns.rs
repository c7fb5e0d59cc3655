//! Starts, advances and stops turns.
//!
//! A turn is admitted against its author's limits, committed, and sent to its provider. A message that is refused
//! costs no budget, whatever the reason.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use tokio::task::yield_now;

use super::Driver;
use super::turn_resources::TurnResources;
use crate::accounts::{AdmissionError, Admitting, UsageReservation};
use crate::actors::conversation::alarm::Alarm;
use crate::actors::conversation::commands::{StopTurnsOfAuthor, Submit};
use crate::actors::conversation::error::CommandError;
use crate::actors::conversation::state::{
    Action, Admission, Change, ChangeKind, TurnContext, TurnInput, TurnStart,
};
use crate::model::{
    Attachment, Capabilities, Conversation, Message, Prompt, Status, TurnId, UserId, WhenBusy,
};
use crate::providers::CallSize;
use crate::store::{StoreError, Tree};
use crate::turn::RequestKind;

/// The result of a cancel.
pub struct Cancelled {
    /// The turn that was stopped, if any.
    pub turn: Option<TurnId>,
    /// Ready when the turn's cards are in nobody's inbox. It must be awaited with the mailbox free.
    pub cards_closed: LocalBoxFuture<'static, ()>,
}

impl Driver {
    /// Starts or queues a user message.
    pub async fn submit(&mut self, submit: Submit) -> Result<TurnId, CommandError> {
        self.load_history().await?;
        let same_key = self.turn_with_key(submit.idempotency_key.as_deref()).await?;
        self.check_may_use_provider(&submit.author)?;
        let admission =
            self.state.admit(&submit, &same_key, &self.turn_context(), &|user| self.name_of(user))?;
        let (turn, change) = match admission {
            Admission::New(turn, change) => (turn, *change),
            // The same message was sent before, so it gets the turn that it already has.
            Admission::Repeat(last_message) => {
                self.attach_to_repeated_turn(&submit, &last_message);
                return Ok(last_message.turn);
            }
        };

        if let ChangeKind::Start(start) = &change.kind {
            if !self.worker.deps.activity.capacity.has_room_for_turn(&change.conversation.provider) {
                // It is the server that is full: it runs as many turns as it may.
                return Err(CommandError::Full);
            }
            self.check_storage().await?;
            let reservation = self.reserve(&change.conversation, start).await?;
            self.attach_to_new_turn(&submit, turn);
            self.start_turn(change, Ok(reservation)).await?;
            self.advance_or_retry().await;
        } else {
            // A queued turn is checked against its author's limits when it comes to start.
            self.check_storage().await?;
            self.attach_to_new_turn(&submit, turn);
            self.commit(change).await?;
            if submit.when_busy == WhenBusy::Interrupt && self.state.is_running() {
                self.state.stop(None, Status::Cancelled);
                self.advance_or_retry().await;
            }
        }
        Ok(turn)
    }

    /// Returns the first request that `submit` would make.
    pub async fn preview(&mut self, submit: Submit) -> Result<Prompt, CommandError> {
        self.load_history().await?;
        let (record, request_builder) =
            self.state.preview(&submit, &self.turn_context(), &|user| self.name_of(user))?;
        self.worker.deps.store.load_attachments(record.id, request_builder.unloaded_attachments()).await?;
        let session = record.sessions.get(&record.provider).cloned();
        // The `""` is the answer's text so far, which only a later call of a turn has.
        let request = request_builder.request(RequestKind::Initial, "", session);
        // A `Prompt` is the request in the form that clients are shown.
        Ok(Prompt::new(request, &request_builder.capabilities))
    }

    /// Stops `turn` whether it is queued or running, or else the running turn.
    pub async fn cancel(&mut self, turn: Option<TurnId>) -> Result<Cancelled, CommandError> {
        let stopped = match turn.and_then(|turn| self.state.withdraw(turn)) {
            Some(withdrawal) => {
                self.commit(withdrawal).await?;
                turn
            }
            None => {
                let stopped = self.state.stop(turn, Status::Cancelled);
                self.advance().await?;
                stopped
            }
        };
        Ok(Cancelled { turn: stopped, cards_closed: self.until_cards_closed() })
    }

    /// Cancels what one person has under way.
    pub async fn stop_work(&mut self, stop: StopTurnsOfAuthor) -> Result<(), CommandError> {
        // The queued messages go first, so that none of them starts when the running turn ends.
        while let Some(withdrawal) = self.state.withdraw_first_of(&stop.author) {
            self.commit(withdrawal).await?;
        }
        if stop.includes_running {
            self.withdraw_cards(self.state.cards().of_author(&stop.author));
            if self.turn.as_ref().is_some_and(|turn| turn.author == stop.author) {
                self.state.stop(None, Status::Cancelled);
            }
        }
        self.advance().await
    }

    /// Calls [`Driver::advance`] and ignores its error, for use where no client waits for the result.
    pub async fn advance_or_retry(&mut self) {
        // `advance` has already set the alarm for another attempt.
        let _ = self.advance().await;
    }

    /// Does all that the state asks for, until it has to wait. If the store fails, an alarm leads to another attempt.
    async fn advance(&mut self) -> Result<(), CommandError> {
        let result = self.run_actions().await;
        if result.is_err() {
            self.state.handle(TurnInput::StoreFailed, &mut self.event_log);
            self.retry_soon();
        }
        result
    }

    /// Carries out the state's next actions, until it has to wait or the store fails.
    async fn run_actions(&mut self) -> Result<(), CommandError> {
        if self.state.is_ending() {
            // Dropping the call hangs up on an LLM, and stops an agent's run.
            if let Some(turn) = &mut self.turn {
                turn.call = None;
            }
            self.withdraw_cards(self.state.cards().ending_with_turn());
        }
        loop {
            match self.state.next_action() {
                Action::Wait => break,
                Action::Call { provider, request } => {
                    self.state.handle(TurnInput::CallStarted, &mut self.event_log);
                    self.start_call(&provider, *request);
                }
                Action::End(change) => {
                    self.commit(*change).await?;
                    self.turn = None;
                    self.unload_large_history_soon();
                }
                Action::StartQueued => {
                    let Some(change) = self.state.start_queued(&self.turn_context()) else { break };
                    Box::pin(self.start_queued(change)).await?;
                }
            }
        }
        let deps = &self.worker.deps;
        if deps.settings.hosting.hands_over_at_shutdown && deps.activity.is_shutting_down() {
            // Unless a turn is running, this alarm stops the actor, so that another node can take the conversation.
            self.new_alarms.push(Box::pin(async { Alarm::HandOver }));
        }
        Ok(())
    }

    /// Starts a turn that has waited. If its reservation is refused, it starts anyway, and fails with that reason.
    async fn start_queued(&mut self, change: Change) -> Result<(), CommandError> {
        let ChangeKind::Start(start) = &change.kind else { return Ok(()) };
        match self.reserve(&change.conversation, start).await {
            Err(AdmissionError::Store(error)) => Err(error.into()),
            reservation => self.start_turn(change, reservation).await,
        }
    }

    /// Commits the start of a turn. After an error there is no turn, and nothing has been charged.
    async fn start_turn(
        &mut self,
        change: Change,
        reservation: Result<UsageReservation, AdmissionError>,
    ) -> Result<(), CommandError> {
        let ChangeKind::Start(start) = &change.kind else { return Ok(()) };
        let deps = &self.worker.deps;
        let resources = TurnResources::new(&change.conversation, &start.answer, reservation, deps);
        let builder = &start.request_builder;
        // These are the attachments whose content the request needs, but which is only in the store so far.
        let unloaded = builder.unloaded_attachments();
        // Calling during the commit takes the commit's time off the first token. An LLM's answer can be thrown away
        // if the commit fails after all. An agent acts on its prompt, which must therefore be on record first.
        let calls_during_commit =
            !builder.capabilities.is_agent && unloaded.is_empty() && deps.store.expects_commit_to_succeed();
        if !unloaded.is_empty() {
            Box::pin(deps.store.load_attachments(change.conversation.id, unloaded)).await?;
        }

        self.turn = Some(resources);
        if calls_during_commit {
            // The call's output waits in the mailbox, so it follows the `started` event.
            self.start_call(&change.conversation.provider, builder.request(RequestKind::Initial, "", None));
            // The first yield lets the provider's actor run, and the second the call's task. So the request is sent
            // before the commit wakes the store's threads, which would compete with it for the CPU.
            yield_now().await;
            yield_now().await;
        }
        if let Err(error) = self.commit(change).await {
            if let Some(turn) = self.turn.take() {
                turn.refund();
            }
            return Err(error);
        }
        if calls_during_commit {
            self.state.handle(TurnInput::CallStarted, &mut self.event_log);
        }
        // An agent takes this message as the reply to any question that it left open.
        self.withdraw_cards(self.state.cards().all());
        self.checkpoint_soon();
        Ok(())
    }

    /// Admits a turn against its author's limits, and reserves the most that its first call can use.
    fn reserve(&self, record: &Conversation, start: &TurnStart) -> Admitting {
        let size = || {
            let builder = &start.request_builder;
            let unloaded: usize = builder.unloaded_attachments().into_iter().map(estimated_bytes).sum();
            let input_bytes = builder.request(RequestKind::Initial, "", None).size() + unloaded;
            CallSize { input_bytes, output_tokens: None }
        };
        self.worker.deps.providers.reserve(&start.answer.author, &record.provider, &record.model, size)
    }

    /// Refuses a person who may not use the conversation's provider.
    pub(super) fn check_may_use_provider(&self, author: &UserId) -> Result<(), CommandError> {
        Ok(self.worker.deps.providers.check_use(author, &self.state.conversation().provider)?)
    }

    /// Gathers what the state needs from the rest of the server in order to start a turn.
    fn turn_context(&self) -> TurnContext<'_> {
        let deps = &self.worker.deps;
        let record = self.state.conversation();
        // A provider that is no longer configured fails its call, so it does no harm to treat it as an LLM.
        let provider = deps.providers.catalog.get(&record.provider).ok();
        let assistant_prompt = provider.as_ref().and_then(|provider| provider.prompt.clone());
        let preferences = deps.accounts.users.preferences(&record.owner);
        TurnContext {
            prompt: deps.settings.prompt.adapted(assistant_prompt, &preferences.replies),
            capabilities: provider
                .as_ref()
                .map_or(Capabilities::LLM, |provider| provider.backend.capabilities()),
            allows_self_approval: provider.is_none_or(|provider| provider.approvals.self_approval),
            is_shutting_down: deps.activity.is_shutting_down(),
            hands_over_at_shutdown: deps.settings.hosting.hands_over_at_shutdown,
        }
    }

    pub(super) fn name_of(&self, user: &UserId) -> Option<Arc<str>> {
        self.worker.deps.accounts.users.person(user).map(|person| person.name.clone())
    }

    /// Loads the part of the current branch that is not in memory.
    async fn load_history(&mut self) -> Result<(), StoreError> {
        if let Some(newest) = self.state.newest_unloaded() {
            let tree = Box::pin(self.read_tree()).await?;
            self.state.prepend_history(tree.branch(Some(newest)));
        }
        Ok(())
    }

    /// Reads the turn with this idempotency key from the store, if it could be on another branch. There are other
    /// branches only if some message has several `versions`.
    async fn turn_with_key(&self, key: Option<&str>) -> Result<Vec<Arc<Message>>, StoreError> {
        let record = self.state.conversation();
        match key {
            Some(key) if !record.versions.is_empty() => {
                Box::pin(self.worker.deps.store.turn_by_key(record.id, key)).await
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Returns the last message of `turn`, from the store if it is not loaded.
    pub(super) async fn last_message_of(&self, turn: TurnId) -> Result<Option<Arc<Message>>, StoreError> {
        match self.state.last_message_of(turn) {
            Some(message) => Ok(Some(message)),
            None => Ok(Box::pin(self.read_tree()).await?.last_of(turn)),
        }
    }

    /// Reads every message of every branch. These reads can be large, so each owner has one at a time.
    async fn read_tree(&self) -> Result<Tree, StoreError> {
        let deps = &self.worker.deps;
        let record = self.state.conversation();
        let _reading = deps.accounts.storage.lock_for_reading(&record.owner).await;
        deps.store.tree(record.id).await
    }
}

/// Estimates what an attachment whose content is not loaded yet will add to a request.
fn estimated_bytes(attachment: &Attachment) -> usize {
    /// An image costs about a thousand tokens, however large its file is.
    const IMAGE_BYTES: usize = 4000;
    const MAX_TEXT_BYTES: usize = 1 << 20;
    if attachment.is_image() { IMAGE_BYTES } else { attachment.size.min(MAX_TEXT_BYTES) }
}
