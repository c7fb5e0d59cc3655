//! The conversation actor: one per live conversation, carrying out what its [`State`] decides.
//!
//! Every change is committed before it is applied or announced, and the mailbox waits meanwhile.
//! So whatever a client has been told is in the store, and output queues behind its `started`.

mod agent;
mod alarms;
mod branching;
mod calls;
mod cards;
mod change;
mod commands;
mod draft;
mod handlers;
mod running;
mod state;
mod tap;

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

pub use agent::Hear;
pub use commands::{
    Attach, Cancel, Decide, Delete, Detach, Edit, Follow, Fork, OpenThread, Preview, Quit, Read, Refusal,
    StopWork, Submit, Switch,
};
pub use state::{Cause, Page};

use super::provider::CallGuard;
use super::stage::Stage;
use super::viewers::audience::Audience;
use super::viewers::journal::Journal;
use super::{Berth, Services, Ticket};
use crate::model::{Conversation, Failure, Message, NodeId, Part, Usage, UserId};
use crate::relay::Forget;
use crate::store::{Loaded, StoreError};
use crate::turn::Form;
use alarms::Alarm;
use change::{Change, Step};
use state::{Setting, State};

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
    stage: Arc<Stage>,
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
    ticket: Result<Ticket, Refusal>,
    span: Span,
    /// When it started, until its first output.
    awaiting_output: Option<Instant>,
    _running: TaskTrackerToken,
    _berth: Berth,
}

impl Turn {
    fn new(
        conversation: &Conversation,
        answer: &Message,
        ticket: Result<Ticket, Refusal>,
        services: &Services,
    ) -> Self {
        Self {
            call: None,
            author: answer.author.clone(),
            ticket,
            span: tracing::debug_span!("turn", conversation = %conversation.id, turn = %answer.turn),
            awaiting_output: Some(Instant::now()),
            _running: services.turns.token(),
            _berth: services.capacity.turn(&conversation.provider),
        }
    }

    /// One that a crash left open. What it used is estimated from what was saved.
    fn cut_short(state: &State, services: &Services) -> Option<Self> {
        let (answer, history) = state.recovered()?;
        let mut ticket =
            services.meter.readmit(&answer.author, answer.provider.as_ref()?, answer.model.as_ref()?);
        ticket.sending(history);
        ticket.received(answer.parts.iter().filter_map(Part::content).map(|(_, text)| text.len()).sum());
        ticket.request_ended(Usage::default(), true);
        Some(Self::new(state.conversation(), answer, Ok(ticket), services))
    }
}

type Committed = ResponseActFuture<ConversationActor, Result<(), Refusal>>;

impl ConversationActor {
    pub fn run(
        loaded: Loaded,
        cause: Cause,
        mailbox: AddressReceiver<Self>,
        stage: Arc<Stage>,
        audience: Arc<Audience>,
    ) -> impl Future<Output = Exit> {
        let exit = Rc::new(Cell::new(Exit::Idle));
        let journal = Journal::new(loaded.conversation.epoch, audience);
        let state = State::new(loaded, cause, journal);
        let actor = Self {
            // After a panic, the lost turn's own ticket has recorded it.
            turn: Turn::cut_short(&state, &stage.services).filter(|_| matches!(cause, Cause::Restart)),
            state,
            stage,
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
        Box::pin(self.admit(&change).then(|ticket, actor, ctx| match ticket {
            Some(Err(failed @ Refusal::Store(_))) => Box::pin(fut::err(failed)),
            judged => actor.commit_admitted(change, judged, ctx),
        }))
    }

    /// Refuses once the conversation's owner has no storage left.
    fn check_storage(&self) -> impl ActorFuture<Self, Output = Result<(), Refusal>> + use<> {
        let services = self.stage.services.clone();
        let owner = self.state.conversation().owner.clone();
        fut::wrap_future(async move { services.check_storage(&owner).await })
    }

    /// Yields `None` unless `change` starts a turn.
    fn admit(
        &self,
        Change { conversation, step, .. }: &Change,
    ) -> impl ActorFuture<Self, Output = Option<Result<Ticket, Refusal>>> + use<> {
        let Step::Start { ladder, answer, .. } = step else {
            return fut::wrap_future(OptionFuture::from(None));
        };
        let size = || {
            let unloaded: usize = ladder.unloaded().iter().map(|item| item.size.min(1 << 20)).sum();
            (ladder.request(Form::Initial, "", None).size() + unloaded, 0)
        };
        let admitting =
            self.stage.services.admit(&answer.author, &conversation.provider, &conversation.model, size);
        fut::wrap_future(OptionFuture::from(Some(admitting)))
    }

    fn commit_admitted(
        &mut self,
        change: Change,
        ticket: Option<Result<Ticket, Refusal>>,
        ctx: &mut Context<Self>,
    ) -> Committed {
        self.last_used = Instant::now();
        let (id, mut asks_after_commit) = (change.conversation.id, false);
        if let (Step::Start { ladder, answer, .. }, Some(ticket)) = (&change.step, ticket) {
            self.turn = Some(Turn::new(&change.conversation, answer, ticket, &self.stage.services));
            // An LLM's answer costs nothing to throw away. An agent's prompt must be on record first, and
            // so must any that another node may have taken over.
            asks_after_commit = ladder.traits.is_agent
                || !ladder.unloaded().is_empty()
                || self.stage.services.store.is_shared();
            if !asks_after_commit {
                self.call(&change.conversation.provider, ladder.request(Form::Initial, "", None), ctx);
            }
        }
        let (store, mut write) = (self.stage.services.store.clone(), change.write(self.state.conversation()));
        if let (Step::End { .. }, Some(Turn { ticket: Ok(ticket), .. })) = (&change.step, &mut self.turn) {
            write = ticket.settle(write);
        }
        self.stage.services.storage.count(&change.conversation.owner, write.size());
        let storing = async move {
            match &change.step {
                Step::Start { ladder, .. } if asks_after_commit => {
                    Box::pin(store.fill(id, ladder.unloaded())).await?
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
        if !matches!(change.step, Step::Session | Step::Hear(_) | Step::Attach { .. }) {
            self.stage.services.ring_about(&change.conversation);
        }
        match &change.step {
            // The agent takes this message as the answer to any question that it left open.
            Step::Start { .. } => self.withdraw(self.state.cards().all()),
            Step::End { answer, .. } | Step::Withdraw { answer, .. } => {
                self.stage.services.metrics.turn_ended(answer);
                if let Some(Failure { message, .. }) = &answer.error {
                    let (id, provider) = (change.conversation.id, answer.provider.as_deref());
                    tracing::warn!(conversation = %id, provider, error = message, "a turn failed");
                }
            }
            _ => {}
        }
    }

    fn setting(&self) -> Setting<'_> {
        let services = &self.stage.services;
        let provider = &self.state.conversation().provider;
        let traits = self.traits(provider);
        let known = services.catalog.get(provider).ok();
        let assistant = known.as_ref().and_then(|provider| provider.prompt.clone());
        Setting {
            prompt: services
                .prompt
                .adapted(assistant, &services.roster.preferences(&self.state.conversation().owner).manner),
            roster: &services.roster,
            self_approval: known.is_none_or(|provider| provider.approvals.self_approval),
            traits,
            may_start: !services.turns.is_closed(),
            has_heirs: services.store.is_shared(),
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
            if !setting.may_start && setting.has_heirs {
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
        if self.stage.services.store.is_shared() && !matches!(exit, Exit::Gone) {
            self.state.cards().all().for_each(|request| self.stage.relay.do_send(Forget(request)));
        }
        self.exit.set(exit);
        ctx.stop();
    }
}

impl Actor for ConversationActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        Alarm::MayBeIdle.after(self.stage.services.idle, ctx);
        if self.state.is_running() {
            self.abandon_runs();
        }
        self.advance_before_next_message(ctx);
    }
}
