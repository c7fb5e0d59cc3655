//! The conversation actor: one per live conversation, carrying out what its [`State`] decides.
//!
//! Every change is committed before it is applied or announced, and the mailbox waits meanwhile.
//! So whatever a client has been told is in the store, and output queues behind its `started`.

mod agent;
mod alarms;
mod branching;
mod call_sink;
mod calls;
mod cards;
mod change;
mod commands;
mod draft;
mod handlers;
mod running;
mod state;

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::dev::channel::AddressReceiver;
use actix::prelude::*;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::time::Instant;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Span;

pub use agent::PendingChanged;
pub use commands::{
    Attach, Cancel, CommandError, Decide, Delete, Detach, Edit, Fork, OpenThread, Preview, Quit, Read,
    StopWork, Submit, Switch,
};
pub use state::{Cause, Page};

use super::Dependencies;
use super::provider::CallGuard;
use super::worker::Worker;
use crate::accounts::AdmissionError;
use crate::accounts::UsageReservation;
use crate::activity::CapacityPermit;
use crate::fanout::EventLog;
use crate::fanout::Subscribers;
use crate::model::{Channel, Conversation, Message, NodeId, TurnError, Usage, UserId};
use crate::relay::Forget;
use crate::store::{Loaded, StoreError};
use crate::turn::RequestKind;
use alarms::Alarm;
use change::{Change, Step};
use state::{State, TurnContext};

const STORE_RETRY: Duration = Duration::from_secs(1);

/// Why an actor stopped.
#[derive(Clone, Debug)]
pub enum Exit {
    Idle,
    /// The conversation does not exist, or no longer does.
    Gone,
    Unreadable(StoreError),
    Panicked,
    /// It never started, because this other node is the host, or because this one is stopping.
    Elsewhere(Option<NodeId>),
    Deposed,
}

pub struct ConversationActor {
    state: State,
    worker: Arc<Worker>,
    turn: Option<Turn>,
    last_used: Instant,
    /// A checkpoint is due or being written.
    checkpointing: bool,
    /// The store refused the end or the start of a turn, which will be tried again.
    retrying: bool,
    exit: Rc<Cell<Exit>>,
}

/// The running turn's hold on things outside the state.
struct Turn {
    call: Option<CallGuard>,
    author: UserId,
    reservation: Result<UsageReservation, AdmissionError>,
    span: Span,
    /// When it started, until its first output.
    awaiting_output: Option<Instant>,
    _running: TaskTrackerToken,
    _berth: CapacityPermit,
}

impl Turn {
    fn new(
        conversation: &Conversation,
        answer: &Message,
        reservation: Result<UsageReservation, AdmissionError>,
        deps: &Dependencies,
    ) -> Self {
        Self {
            call: None,
            author: answer.author.clone(),
            reservation,
            span: tracing::debug_span!("turn", conversation = %conversation.id, turn = %answer.turn),
            awaiting_output: Some(Instant::now()),
            _running: deps.activity.turns.token(),
            _berth: deps.activity.capacity.turn(&conversation.provider),
        }
    }

    /// One that a crash left open. What it used is estimated from what was saved.
    fn cut_short(state: &State, deps: &Dependencies) -> Option<Self> {
        let (answer, history) = state.recovered()?;
        let mut reservation =
            deps.accounts.quotas.readmit(&answer.author, answer.provider.as_ref()?, answer.model.as_ref()?);
        reservation.sending(history);
        reservation.received(
            answer
                .written(Channel::Text)
                .chain(answer.written(Channel::Reasoning))
                .map(|text| text.len())
                .sum(),
        );
        reservation.request_ended(Usage::default(), true);
        Some(Self::new(state.conversation(), answer, Ok(reservation), deps))
    }
}

type Committed = ResponseActFuture<ConversationActor, Result<(), CommandError>>;

impl ConversationActor {
    pub fn run(
        loaded: Loaded,
        cause: Cause,
        mailbox: AddressReceiver<Self>,
        worker: Arc<Worker>,
        subscribers: Arc<Subscribers>,
    ) -> impl Future<Output = Exit> {
        let exit = Rc::new(Cell::new(Exit::Idle));
        let event_log = EventLog::new(loaded.conversation.epoch, subscribers);
        let state = State::new(loaded, cause, event_log);
        let actor = Self {
            // After a panic, the lost turn's own ticket has recorded it.
            turn: Turn::cut_short(&state, &worker.deps).filter(|_| matches!(cause, Cause::Restart)),
            state,
            worker,
            last_used: Instant::now(),
            checkpointing: false,
            retrying: false,
            exit: exit.clone(),
        };
        Box::pin(Context::with_receiver(mailbox).into_future(actor)).map(move |()| exit.replace(Exit::Idle))
    }

    /// Stores `change`, then applies it. The caller must hold the mailbox until this is ready.
    fn commit(&mut self, change: Change, ctx: &mut Context<Self>) -> Committed {
        if !matches!(change.step, Step::Start { .. }) {
            return self.commit_admitted(change, None, ctx);
        }
        Box::pin(self.admit(&change).then(|reservation, actor, ctx| match reservation {
            Some(Err(failed @ AdmissionError::Store(_))) => Box::pin(fut::err(failed.into())),
            judged => actor.commit_admitted(change, judged, ctx),
        }))
    }

    /// Refuses once the conversation's owner has no storage left.
    fn check_storage(&self) -> impl ActorFuture<Self, Output = Result<(), CommandError>> + use<> {
        let deps = self.worker.deps.clone();
        let owner = self.state.conversation().owner.clone();
        fut::wrap_future(async move { Ok(deps.accounts.check_storage(&owner).await?) })
    }

    /// Yields `None` unless `change` starts a turn.
    fn admit(
        &self,
        Change { conversation, step, .. }: &Change,
    ) -> impl ActorFuture<Self, Output = Option<Result<UsageReservation, AdmissionError>>> + use<> {
        let Step::Start { request_builder, answer, .. } = step else {
            return fut::wrap_future(OptionFuture::from(None));
        };
        let size = || {
            let unloaded: usize = request_builder.unloaded().iter().map(|item| item.size.min(1 << 20)).sum();
            (request_builder.request(RequestKind::Initial, "", None).size() + unloaded, 0)
        };
        let admitting = self.worker.deps.providers.admit(
            &answer.author,
            &conversation.provider,
            &conversation.model,
            size,
        );
        fut::wrap_future(OptionFuture::from(Some(admitting)))
    }

    fn commit_admitted(
        &mut self,
        change: Change,
        reservation: Option<Result<UsageReservation, AdmissionError>>,
        ctx: &mut Context<Self>,
    ) -> Committed {
        self.last_used = Instant::now();
        let (id, mut asks_after_commit) = (change.conversation.id, false);
        if let (Step::Start { request_builder, answer, .. }, Some(reservation)) = (&change.step, reservation)
        {
            self.turn = Some(Turn::new(&change.conversation, answer, reservation, &self.worker.deps));
            // An LLM's answer costs nothing to throw away. An agent's prompt must be on record first, and
            // so must any that another node may have taken over.
            asks_after_commit = request_builder.capabilities.is_agent
                || !request_builder.unloaded().is_empty()
                || self.worker.deps.settings.hosting.commits_before_calling;
            if !asks_after_commit {
                self.call(
                    &change.conversation.provider,
                    request_builder.request(RequestKind::Initial, "", None),
                    ctx,
                );
            }
        }
        let (store, mut write) = (self.worker.deps.store.clone(), change.write(self.state.conversation()));
        if let (Step::End { .. }, Some(Turn { reservation: Ok(reservation), .. })) =
            (&change.step, &mut self.turn)
        {
            write = reservation.settle(write);
        }
        self.worker.deps.accounts.storage.count(&change.conversation.owner, write.size());
        let storing = async move {
            match &change.step {
                Step::Start { request_builder, .. } if asks_after_commit => {
                    Box::pin(store.fill(id, request_builder.unloaded())).await?
                }
                // The request leaves first, or the store's threads would take the core from it.
                Step::Start { .. } => {
                    for _ in 0..2 {
                        tokio::task::yield_now().await
                    }
                }
                _ => {}
            }
            store.write(write).await.map(|()| change)
        };
        Box::pin(fut::wrap_future(storing).map(move |stored, actor: &mut Self, ctx| {
            let applied = stored.map(|change| {
                actor.note(&change);
                let ends_turn = matches!(change.step, Step::End { .. });
                actor.state.apply(change);
                if ends_turn {
                    actor.unload_large_history_soon(ctx);
                }
                if asks_after_commit {
                    actor.ask_provider(ctx);
                }
            });
            actor.turn.take_if(|_| !actor.state.is_running());
            Ok(applied?)
        }))
    }

    /// Tells the world outside of a change that is stored.
    fn note(&self, change: &Change) {
        if !matches!(change.step, Step::Session | Step::PendingChanged(_) | Step::Attach { .. }) {
            self.worker.deps.notifier.notify_list_changed(&change.conversation);
        }
        match &change.step {
            // The agent takes this message as the answer to any question that it left open.
            Step::Start { .. } => self.withdraw(self.state.cards().all()),
            Step::End { answer, .. } | Step::Withdraw { answer, .. } => {
                self.worker.deps.activity.metrics.turn_ended(answer);
                if let Some(TurnError { message, .. }) = &answer.error {
                    let (id, provider) = (change.conversation.id, answer.provider.as_deref());
                    tracing::warn!(conversation = %id, provider, error = message, "a turn failed");
                }
            }
            _ => {}
        }
    }

    fn setting(&self) -> TurnContext<'_> {
        let deps = &self.worker.deps;
        let provider = &self.state.conversation().provider;
        let capabilities = self.capabilities(provider);
        let known = deps.providers.catalog.get(provider).ok();
        let assistant = known.as_ref().and_then(|provider| provider.prompt.clone());
        TurnContext {
            prompt: deps.settings.prompt.adapted(
                assistant,
                &deps.accounts.users.preferences(&self.state.conversation().owner).replies,
            ),
            users: &deps.accounts.users,
            self_approval: known.is_none_or(|provider| provider.approvals.self_approval),
            capabilities,
            may_start: !deps.activity.is_shutting_down(),
            hands_over_at_shutdown: deps.settings.hosting.hands_over_at_shutdown,
        }
    }

    /// Stores the end of the running turn if it is over, and starts the next if there is one.
    fn advance(&mut self, ctx: &mut Context<Self>) -> Committed {
        if let Some(turn) = self.turn.as_mut().filter(|_| self.state.is_ending()) {
            turn.call = None;
            self.withdraw(self.state.cards().of_turn());
        }
        let setting = self.setting();
        let Some(change) = self.state.due(&setting) else {
            if !setting.may_start && setting.hands_over_at_shutdown {
                ctx.address().do_send(Quit::HandOver);
            }
            return Box::pin(fut::ok(()));
        };
        Box::pin(self.commit(change, ctx).then(|committed, actor, ctx| {
            if committed.is_ok() {
                return actor.advance(ctx);
            }
            actor.state.store_failed();
            if !std::mem::replace(&mut actor.retrying, true) {
                Alarm::RetryStore.after(STORE_RETRY, ctx);
            }
            Box::pin(fut::ready(committed))
        }))
    }

    fn advance_before_next_message(&mut self, ctx: &mut Context<Self>) {
        let advancing = self.advance(ctx);
        ctx.wait(advancing.map(|_, _, _| ()));
    }

    /// Commands that are still in the mailbox go back to the directory unanswered.
    fn leave(&mut self, exit: Exit, ctx: &mut Context<Self>) {
        if let Exit::Idle = exit {
            self.state.rest();
        }
        if self.worker.deps.settings.hosting.keeps_cards_with_actor && !matches!(exit, Exit::Gone) {
            self.state.cards().all().for_each(|request| self.worker.relay.do_send(Forget(request)));
        }
        self.exit.set(exit);
        ctx.stop();
    }
}

impl Actor for ConversationActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        Alarm::MayBeIdle.after(self.worker.deps.settings.idle_timeout, ctx);
        if self.state.is_running() {
            self.abandon_runs();
        }
        self.advance_before_next_message(ctx);
    }
}
