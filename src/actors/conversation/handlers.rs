//! How a conversation's actor answers each command.

use std::sync::Arc;

use actix::prelude::*;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::change::Change;
use super::commands::*;
use super::state::Admission;
use super::{Committed, ConversationActor, Exit, Turn};
use crate::accounts::UsageReservation;
use crate::actors::provider::CallGuard;
use crate::fanout::Follow;
use crate::model;
use crate::model::{Attached, Prompt, Status, TurnId, UserId, WhenBusy};
use crate::store::{StoreError, Tree};
use crate::turn::RequestKind;

/// A reply that holds the mailbox until it is ready.
pub(super) type Reply<T> = AtomicResponse<ConversationActor, Result<T, CommandError>>;

impl ConversationActor {
    fn submit(
        &mut self,
        submit: Submit,
        elsewhere: &[Arc<model::Message>],
    ) -> ResponseActFuture<Self, Result<TurnId, CommandError>> {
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
        if self.state.is_idle()
            && !self.worker.deps.activity.capacity.has_room_for_turn(&change.conversation.provider)
        {
            return Box::pin(fut::err(CommandError::Full));
        }
        // A turn that would start now is refused outright. One that waits is judged when it starts.
        let admitting = self
            .check_storage()
            .and_then(|(), actor, _| actor.admit(&change).map(|reservation, _, _| Ok((change, reservation))));
        Box::pin(admitting.and_then(move |(change, reservation), actor, ctx| -> ResponseActFuture<Self, _> {
            if let Some(Err(refusal)) = reservation {
                return Box::pin(fut::err(refusal.into()));
            }
            let interrupts = submit.when_busy == WhenBusy::Interrupt && actor.state.is_running();
            actor.state.open(turn, &submit);
            Box::pin(actor.commit_admitted(change, reservation, ctx).map_ok(move |(), actor, ctx| {
                if interrupts {
                    actor.state.stop(None, Status::Cancelled);
                    actor.advance_before_next_message(ctx);
                }
                turn
            }))
        }))
    }

    /// Loads the rest of the current branch, and yields the turn with this `key` if another may hold it.
    fn load_history(
        &self,
        key: Option<String>,
    ) -> impl ActorFuture<Self, Output = Result<Vec<Arc<model::Message>>, CommandError>> + use<> {
        let (store, conversation, missing) =
            (self.worker.deps.store.clone(), self.state.conversation(), self.state.missing());
        let (id, key) = (conversation.id, key.filter(|_| !conversation.versions.is_empty()));
        let tree = missing.map(|_| Box::pin(self.read_tree()));
        let loading = async move {
            let earlier = match tree {
                Some(tree) => tree.await?.branch(missing),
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

    fn read_tree(&self) -> impl Future<Output = Result<Tree, StoreError>> + use<> {
        let deps = self.worker.deps.clone();
        let id = self.state.conversation().id;
        let owner = self.state.conversation().owner.clone();
        async move {
            let _reading = deps.accounts.storage.lock_for_reading(&owner).await;
            deps.store.tree(id).await
        }
    }

    /// The queued messages go first, so that none of them starts when the running turn ends.
    fn stop_work(&mut self, stop: StopWork, ctx: &mut Context<Self>) -> Committed {
        if let Some(change) = self.state.queued_by(&stop.author).and_then(|turn| self.state.withdraw(turn)) {
            return Box::pin(self.commit(change, ctx).and_then(|(), actor, ctx| actor.stop_work(stop, ctx)));
        }
        if stop.includes_running {
            self.withdraw(self.state.cards().of_author(&stop.author));
            if self.turn.as_ref().is_some_and(|turn| turn.author == stop.author) {
                self.state.stop(None, Status::Cancelled);
            }
        }
        self.advance(ctx)
    }

    fn check_use(&self, author: &UserId) -> Result<(), CommandError> {
        Ok(self.worker.deps.providers.check_use(author, &self.state.conversation().provider)?)
    }

    fn try_commit(&mut self, change: Result<Change, CommandError>, ctx: &mut Context<Self>) -> Committed {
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
            loading.and_then(|elsewhere, actor, _| actor.submit(submit, &elsewhere)),
        ))
    }
}

impl Handler<Preview> for ConversationActor {
    type Result = Reply<Prompt>;

    fn handle(&mut self, Preview(submit): Preview, _: &mut Context<Self>) -> Self::Result {
        AtomicResponse::new(Box::pin(self.load_history(None).and_then(move |_, actor, _| {
            let (store, preview) =
                (actor.worker.deps.store.clone(), actor.state.preview(&submit, &actor.setting()));
            fut::wrap_future(async move {
                let (conversation, request_builder) = preview?;
                store.fill(conversation.id, request_builder.unloaded()).await?;
                let session = conversation.sessions.get(&conversation.provider).cloned();
                Ok(Prompt::new(
                    request_builder.request(RequestKind::Initial, "", session),
                    &request_builder.capabilities,
                ))
            })
        })))
    }
}

impl Handler<Attach> for ConversationActor {
    type Result = Reply<Attached>;

    fn handle(&mut self, Attach(author, new): Attach, _: &mut Context<Self>) -> Self::Result {
        let stored = self.check_storage().and_then(move |(), actor, ctx| {
            actor.try_commit(actor.check_use(&author).and_then(|()| actor.state.attach(new)), ctx)
        });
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
        let (store, id) = (self.worker.deps.store.clone(), self.state.conversation().id);
        let branch = async move {
            let tip = store.outline(id).await?.tip(message).ok_or(CommandError::NotOnBranch)?;
            Ok(store.page(id, tip).await?)
        };
        AtomicResponse::new(Box::pin(
            branch
                .into_actor(self)
                .and_then(|branch, actor, ctx| actor.try_commit(actor.state.switch(branch), ctx)),
        ))
    }
}

impl Handler<Cancel> for ConversationActor {
    type Result = ResponseFuture<<Cancel as Message>::Result>;

    fn handle(&mut self, Cancel(turn): Cancel, ctx: &mut Context<Self>) -> Self::Result {
        let (stopped, storing) = match turn.and_then(|turn| self.state.withdraw(turn)) {
            Some(change) => (turn, self.commit(change, ctx)),
            None => (self.state.stop(turn, Status::Cancelled), self.advance(ctx)),
        };
        // Only the commit holds the mailbox, since the relay needs it to close a request.
        let ((report, stored), unlisted) = (oneshot::channel(), self.until_unlisted());
        ctx.wait(storing.map(|stored, _, _| drop(report.send(stored))));
        Box::pin(async move {
            stored.await.map_err(|_| CommandError::Panicked)??;
            unlisted.await;
            Ok(stopped)
        })
    }
}

impl Handler<StopWork> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, stop: StopWork, ctx: &mut Context<Self>) -> Self::Result {
        AtomicResponse::new(self.stop_work(stop, ctx))
    }
}

impl Handler<Read> for ConversationActor {
    type Result = <Read as Message>::Result;

    fn handle(&mut self, _: Read, _: &mut Context<Self>) -> Self::Result {
        self.last_used = Instant::now();
        Ok(self.state.page())
    }
}

impl Handler<Follow> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, follow: Follow, _: &mut Context<Self>) -> Self::Result {
        let loaded = follow.turn.and_then(|turn| self.state.last_of(turn));
        let to_look_up =
            follow.turn.filter(|_| loaded.is_none()).map(|turn| (turn, Box::pin(self.read_tree())));
        let last = async move {
            match to_look_up {
                Some((turn, tree)) => Ok(tree.await?.last_of(turn)),
                None => Ok(loaded),
            }
        };
        AtomicResponse::new(Box::pin(
            last.into_actor(self).map_ok(|last, actor, _| actor.state.follow(follow, last.as_deref())),
        ))
    }
}

impl Handler<Decide> for ConversationActor {
    type Result = ResponseFuture<<Decide as Message>::Result>;

    fn handle(&mut self, Decide(answer): Decide, _: &mut Context<Self>) -> Self::Result {
        let answered = self.worker.relay.send(answer);
        Box::pin(async { answered.await.map_err(|_| CommandError::Panicked) })
    }
}

impl Handler<Edit> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, edit: Edit, ctx: &mut Context<Self>) -> Self::Result {
        if edit.instructions.as_deref().is_none_or(str::is_empty) {
            return AtomicResponse::new(self.commit(self.state.edit(edit), ctx));
        }
        let stored =
            self.check_storage().and_then(|(), actor, ctx| actor.commit(actor.state.edit(edit), ctx));
        AtomicResponse::new(Box::pin(stored))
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

impl Handler<Quit> for ConversationActor {
    type Result = ();

    fn handle(&mut self, quit: Quit, ctx: &mut Context<Self>) {
        match quit {
            Quit::HandOver if self.state.is_running() => {}
            Quit::HandOver => self.leave(Exit::Idle, ctx),
            Quit::Interrupt => {
                self.state.stop(None, Status::Interrupted);
                self.advance_before_next_message(ctx);
            }
            Quit::Depose => {
                if let Some(Turn { call, reservation, .. }) = self.turn.take() {
                    call.into_iter().for_each(CallGuard::abort);
                    reservation.into_iter().for_each(UsageReservation::void);
                }
                self.leave(Exit::Deposed, ctx);
            }
        }
    }
}
