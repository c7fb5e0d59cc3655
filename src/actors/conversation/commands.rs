//! What can be asked of a conversation, and how its actor answers.

use std::sync::Arc;

use actix::prelude::*;
use tokio::time::Instant;

use super::change::Change;
use super::state::{Admission, Page};
use super::{Committed, ConversationActor, Exit};
use crate::actors::{Denied, Viewer};
use crate::model::{
    self, Attached, AttachmentId, EventId, MessageId, ModelChoice, Request, Status, Traits, TurnId, UserId,
    WhenBusy,
};
use crate::store::StoreError;
use crate::turn::Form;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Refusal {
    #[error("there is no such conversation")]
    Gone,
    #[error("a turn is running. Wait for it, cancel it, or send with `when_busy` as `queue` or `interrupt`")]
    Busy,
    #[error("a turn is running or queued. Wait for it or cancel it, and then change the history")]
    NotIdle,
    #[error("there is no such finished message on this branch of the conversation")]
    NotOnBranch,
    /// With the reasons why its images were left out.
    #[error("`text` is empty and nothing is attached. Put some text in it. {0}")]
    Empty(String),
    #[error("at most 64 attachments and 16 MiB may wait for one message. Send these first")]
    TooMuchAttached,
    #[error("no such attachment waits for the next message")]
    NotWaiting,
    #[error("you may not use the provider {0:?}. Ask an admin to add you to its `allow`")]
    NotAllowed(Arc<str>),
    #[error("under this provider's approval policy, only its author may regenerate or edit a message")]
    NotYours,
    #[error("this idempotency key was used for a different message. Use a new key for each message")]
    KeyReused,
    #[error("too many messages are waiting in this conversation. Let some be answered, or cancel them")]
    QueueFull,
    #[error("the server is at its capacity. Try again shortly")]
    Full,
    #[error("the server is shutting down. Send the message again once it is back")]
    ShuttingDown,
    #[error("greenroom hit a bug. Read the conversation to see whether the request took effect")]
    Panicked,
    #[error(transparent)]
    Denied(#[from] Denied),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Sends a user's message. It is stored by the time of the reply.
#[derive(Clone, Message)]
#[rtype(result = "Result<TurnId, Refusal>")]
pub struct Submit {
    pub author: UserId,
    /// `None` repeats the text of the message that it replaces.
    pub text: Option<Arc<str>>,
    pub attached: Attached,
    /// Either message of the turn that this one is a new version of.
    pub replaces: Option<MessageId>,
    pub backfill: bool,
    pub when_busy: WhenBusy,
    pub idempotency_key: Option<String>,
    /// Gets the turn's events, up to its last.
    pub viewer: Option<Arc<Viewer>>,
}

impl Submit {
    pub fn new(author: UserId, text: Arc<str>) -> Self {
        Self {
            author,
            text: Some(text),
            attached: Attached::default(),
            replaces: None,
            backfill: false,
            when_busy: WhenBusy::Queue,
            idempotency_key: None,
            viewer: None,
        }
    }
}

/// The first request that a message would make.
#[derive(Clone, Message)]
#[rtype(result = "Result<(Request, Traits), Refusal>")]
pub struct Preview(pub Submit);

/// Replies with all that now waits for the next message.
#[derive(Clone, Message)]
#[rtype(result = "Result<Attached, Refusal>")]
pub struct Attach(pub UserId, pub Attached);

#[derive(Clone, Message)]
#[rtype(result = "Result<(), Refusal>")]
pub struct Detach(pub AttachmentId);

/// Makes the latest branch through this message the current one.
#[derive(Clone, Message)]
#[rtype(result = "Result<(), Refusal>")]
pub struct Switch(pub MessageId);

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
#[derive(Clone, Default, Message)]
#[rtype(result = "Result<(), Refusal>")]
pub struct Edit {
    pub title: Option<Arc<str>>,
    pub choice: Option<ModelChoice>,
    pub instructions: Option<Arc<str>>,
    pub backfill: Option<bool>,
    /// From now on each message names its author.
    pub share: bool,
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
        elsewhere: &[Arc<model::Message>],
        ctx: &mut Context<Self>,
    ) -> ResponseActFuture<Self, Result<TurnId, Refusal>> {
        let (turn, change) = match self
            .check_use(&submit.author)
            .and_then(|()| self.state.admit(&submit, elsewhere, &self.setting()))
        {
            Ok(Admission::New(turn, change)) => (turn, *change),
            Ok(Admission::Repeat(last)) => {
                submit.viewer.iter().for_each(|viewer| self.state.rejoin(&last, viewer));
                return Box::pin(fut::ok(last.turn));
            }
            Err(refusal) => return Box::pin(fut::err(refusal)),
        };
        if self.state.is_idle() && !self.stage.services.capacity.has_room_for_turn() {
            return Box::pin(fut::err(Refusal::Full));
        }
        // A turn that would start now is refused outright. One that waits is judged when it starts.
        let ticket = match self.admit(&change).transpose() {
            Ok(ticket) => ticket,
            Err(refusal) => return Box::pin(fut::err(refusal)),
        };
        let interrupts = submit.when_busy == WhenBusy::Interrupt && self.state.is_running();
        self.state.open(turn, &submit);
        Box::pin(self.commit_admitted(change, ticket.map(Ok), ctx).map_ok(move |(), actor, ctx| {
            if interrupts {
                actor.state.stop(None, Status::Cancelled);
                actor.advance_before_next_message(ctx);
            }
            turn
        }))
    }

    /// Loads the rest of the current branch, and yields the turn with this `key` if another may hold it.
    fn load_history(
        &self,
        key: Option<String>,
    ) -> impl ActorFuture<Self, Output = Result<Vec<Arc<model::Message>>, Refusal>> + use<> {
        let (store, conversation, missing) =
            (self.stage.services.store.clone(), self.state.conversation(), self.state.missing());
        let (id, key) = (conversation.id, key.filter(|_| !conversation.versions.is_empty()));
        let loading = async move {
            let earlier = match missing {
                Some(_) => Box::pin(store.tree(id)).await?.branch(missing),
                None => Vec::new(),
            };
            match key {
                Some(key) => Ok((earlier, Box::pin(store.turn_by_key(id, &key)).await?)),
                None => Ok((earlier, Vec::new())),
            }
        };
        fut::wrap_future(loading).map_ok(|(earlier, elsewhere), actor: &mut Self, _| {
            actor.state.prepend(earlier);
            elsewhere
        })
    }

    fn check_use(&self, author: &UserId) -> Result<(), Refusal> {
        self.stage.services.check_use(author, &self.state.conversation().provider)
    }

    fn try_commit(&mut self, change: Result<Change, Refusal>, ctx: &mut Context<Self>) -> Committed {
        change.map_or_else(
            |refusal| -> Committed { Box::pin(fut::err(refusal)) },
            |change| self.commit(change, ctx),
        )
    }
}

impl Handler<Submit> for ConversationActor {
    type Result = Reply<TurnId>;

    fn handle(&mut self, submit: Submit, _: &mut Context<Self>) -> Self::Result {
        let loading = self.load_history(submit.idempotency_key.clone());
        AtomicResponse::new(Box::pin(
            loading.and_then(|elsewhere, actor, ctx| actor.submit(submit, &elsewhere, ctx)),
        ))
    }
}

impl Handler<Preview> for ConversationActor {
    type Result = Reply<(Request, Traits)>;

    fn handle(&mut self, Preview(submit): Preview, _: &mut Context<Self>) -> Self::Result {
        AtomicResponse::new(Box::pin(self.load_history(None).and_then(move |_, actor, _| {
            let (store, preview) =
                (actor.stage.services.store.clone(), actor.state.preview(&submit, &actor.setting()));
            fut::wrap_future(async move {
                let (conversation, ladder) = preview?;
                store.fill(conversation.id, ladder.unloaded()).await?;
                let session = conversation.sessions.get(&conversation.provider).cloned();
                Ok((ladder.request(Form::Initial, "", session), ladder.traits))
            })
        })))
    }
}

impl Handler<Attach> for ConversationActor {
    type Result = Reply<Attached>;

    fn handle(&mut self, Attach(author, new): Attach, ctx: &mut Context<Self>) -> Self::Result {
        let stored = self.try_commit(self.check_use(&author).and_then(|()| self.state.attach(new)), ctx);
        AtomicResponse::new(Box::pin(
            stored.map_ok(|(), actor, _| actor.state.conversation().attached.clone()),
        ))
    }
}

impl Handler<Detach> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, Detach(item): Detach, ctx: &mut Context<Self>) -> Self::Result {
        AtomicResponse::new(self.try_commit(self.state.detach(item), ctx))
    }
}

impl Handler<Switch> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, Switch(message): Switch, _: &mut Context<Self>) -> Self::Result {
        let (store, id) = (self.stage.services.store.clone(), self.state.conversation().id);
        let branch = async move { Ok(store.tree(id).await.map(|tree| tree.branch(tree.tip(message)))?) };
        AtomicResponse::new(Box::pin(
            branch
                .into_actor(self)
                .and_then(|branch, actor, ctx| actor.try_commit(actor.state.switch(branch), ctx)),
        ))
    }
}

impl Handler<Cancel> for ConversationActor {
    type Result = Reply<Option<TurnId>>;

    fn handle(&mut self, Cancel(turn): Cancel, ctx: &mut Context<Self>) -> Self::Result {
        if let Some(change) = turn.and_then(|turn| self.state.withdraw(turn)) {
            return AtomicResponse::new(Box::pin(self.commit(change, ctx).map_ok(move |(), _, _| turn)));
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
        AtomicResponse::new(self.commit(self.state.edit(edit), ctx))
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
