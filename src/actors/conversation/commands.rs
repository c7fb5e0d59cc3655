//! What can be asked of a conversation, and how its actor answers.

use std::sync::Arc;

use actix::prelude::*;
use tokio::time::Instant;

use super::change::Change;
use super::state::{Admission, Page};
use super::{ConversationActor, Exit};
use crate::actors::Viewer;
use crate::model::{EventId, Status, TurnId, UserId, WhenBusy};
use crate::store::StoreError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("there is no such conversation")]
    Gone,
    #[error("a turn is running. Wait for it, cancel it, or send with `when_busy` as `queue` or `interrupt`")]
    Busy,
    #[error("this idempotency key was used for a different message. Use a new key for each message")]
    KeyReused,
    #[error("too many messages are waiting in this conversation. Let some be answered, or cancel them")]
    QueueFull,
    #[error("the server is shutting down. Send the message again once it is back")]
    ShuttingDown,
    #[error("greenroom hit a bug. Read the conversation to see whether the request took effect")]
    Panicked,
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Sends a user's message. It is stored by the time of the reply.
#[derive(Clone, Message)]
#[rtype(result = "Result<TurnId, Refusal>")]
pub struct Submit {
    pub author: UserId,
    pub text: Arc<str>,
    pub when_busy: WhenBusy,
    pub idempotency_key: Option<String>,
    /// Gets the turn's events, up to its last.
    pub viewer: Option<Arc<Viewer>>,
}

/// Stops that turn, else the running one. Replies with the turn that it stopped, if any.
#[derive(Clone, Message)]
#[rtype(result = "Result<Option<TurnId>, Refusal>")]
pub struct Cancel(pub Option<TurnId>);

/// The record, its newest messages and what is pending.
#[derive(Clone, Message)]
#[rtype(result = "Result<Page, Refusal>")]
pub struct Read;

#[derive(Clone, Message)]
#[rtype(result = "Result<(), Refusal>")]
pub struct Subscribe {
    pub viewer: Arc<Viewer>,
    pub cursor: Option<EventId>,
}

/// Changes what is given. A running turn is not affected.
#[derive(Clone, Message)]
#[rtype(result = "Result<(), Refusal>")]
pub struct Edit {
    pub title: Option<Arc<str>>,
    /// A provider and its model.
    pub choice: Option<(Arc<str>, Arc<str>)>,
    pub instructions: Option<Arc<str>>,
}

#[derive(Clone, Message)]
#[rtype(result = "Result<(), Refusal>")]
pub struct Delete;

/// Ends the running turn, because the server is stopping.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Interrupt;

/// A reply that holds the mailbox until it is ready.
type Reply<T> = AtomicResponse<ConversationActor, Result<T, Refusal>>;

impl ConversationActor {
    fn submit(
        &mut self,
        submit: Submit,
        ctx: &mut Context<Self>,
    ) -> ResponseActFuture<Self, Result<TurnId, Refusal>> {
        let (turn, change) = match self.state.admit(&submit, &self.setting()) {
            Ok(Admission::New(turn, change)) => (turn, *change),
            Ok(Admission::Repeat(turn)) => {
                submit.viewer.iter().for_each(|viewer| self.state.rejoin(turn, viewer));
                return Box::pin(fut::ok(turn));
            }
            Err(refusal) => return Box::pin(fut::err(refusal)),
        };
        let interrupts = submit.when_busy == WhenBusy::Interrupt && self.state.is_running();
        self.state.open(turn, &submit);
        Box::pin(self.commit(change, ctx).map_ok(move |(), actor, ctx| {
            if interrupts {
                actor.state.stop(None, Status::Cancelled);
                actor.advance_before_next_message(ctx);
            }
            turn
        }))
    }

    fn reply_once_stored<T: 'static>(
        &mut self,
        change: Change,
        reply: T,
        ctx: &mut Context<Self>,
    ) -> Reply<T> {
        AtomicResponse::new(Box::pin(self.commit(change, ctx).map_ok(|(), _, _| reply)))
    }
}

impl Handler<Submit> for ConversationActor {
    type Result = Reply<TurnId>;

    fn handle(&mut self, submit: Submit, ctx: &mut Context<Self>) -> Self::Result {
        let Some(missing) = self.state.missing() else {
            return AtomicResponse::new(self.submit(submit, ctx));
        };
        let (store, id) = (self.stage.services.store.clone(), self.state.conversation().id);
        let earlier = async move { Ok(store.branch(id, missing, usize::MAX).await?) }.into_actor(self);
        AtomicResponse::new(Box::pin(earlier.and_then(|earlier, actor, ctx| {
            actor.state.prepend(earlier);
            actor.submit(submit, ctx)
        })))
    }
}

impl Handler<Cancel> for ConversationActor {
    type Result = Reply<Option<TurnId>>;

    fn handle(&mut self, Cancel(turn): Cancel, ctx: &mut Context<Self>) -> Self::Result {
        if let Some(change) = turn.and_then(|turn| self.state.withdraw(turn)) {
            return self.reply_once_stored(change, turn, ctx);
        }
        let stopped = self.state.stop(turn, Status::Cancelled);
        AtomicResponse::new(Box::pin(self.advance(ctx).map_ok(move |(), _, _| stopped)))
    }
}

impl Handler<Read> for ConversationActor {
    type Result = <Read as Message>::Result;

    fn handle(&mut self, _: Read, _: &mut Context<Self>) -> Self::Result {
        self.last_used = Instant::now();
        Ok(self.state.page())
    }
}

impl Handler<Subscribe> for ConversationActor {
    type Result = Result<(), Refusal>;

    fn handle(&mut self, Subscribe { viewer, cursor }: Subscribe, _: &mut Context<Self>) -> Self::Result {
        self.state.subscribe(&viewer, cursor);
        Ok(())
    }
}

impl Handler<Edit> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, edit: Edit, ctx: &mut Context<Self>) -> Self::Result {
        self.reply_once_stored(self.state.edit(edit), (), ctx)
    }
}

impl Handler<Delete> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, _: Delete, ctx: &mut Context<Self>) -> Self::Result {
        AtomicResponse::new(Box::pin(self.commit(self.state.delete(), ctx).map_ok(|(), actor, ctx| {
            actor.withdraw(actor.state.cards().all());
            actor.leave(Exit::Gone, ctx);
        })))
    }
}

impl Handler<Interrupt> for ConversationActor {
    type Result = ();

    fn handle(&mut self, _: Interrupt, ctx: &mut Context<Self>) {
        self.state.stop(None, Status::Interrupted);
        self.advance_before_next_message(ctx);
    }
}
