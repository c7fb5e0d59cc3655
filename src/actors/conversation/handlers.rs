//! Passes each command to the [`Driver`](super::driver::Driver) method that carries it out.

use actix::prelude::*;
use tokio::sync::oneshot;

use super::actor::ConversationActor;
use super::commands::{
    Attach, Cancel, Decide, Delete, Detach, Edit, Fork, OpenThread, PendingChanged, Preview, Quit, Read,
    StopWork, Submit, Switch,
};
use super::error::CommandError;
use super::page::Page;
use crate::fanout::Follow;
use crate::model::{Attached, Prompt, TurnId};
use crate::relay::ReplyResult;

/// A reply that holds the mailbox until it is ready.
type Reply<T> = AtomicResponse<ConversationActor, Result<T, CommandError>>;

impl Handler<Submit> for ConversationActor {
    type Result = Reply<TurnId>;

    fn handle(&mut self, submit: Submit, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.submit(submit).await)
    }
}

impl Handler<Preview> for ConversationActor {
    type Result = Reply<Prompt>;

    fn handle(&mut self, Preview(submit): Preview, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.preview(submit).await)
    }
}

impl Handler<Attach> for ConversationActor {
    type Result = Reply<Attached>;

    fn handle(&mut self, Attach(author, new): Attach, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.attach(&author, new).await)
    }
}

impl Handler<Detach> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, Detach(attachment): Detach, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.detach(attachment).await)
    }
}

impl Handler<Switch> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, Switch(message): Switch, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.switch(message).await)
    }
}

impl Handler<Cancel> for ConversationActor {
    type Result = ResponseFuture<Result<Option<TurnId>, CommandError>>;

    fn handle(&mut self, Cancel(turn): Cancel, ctx: &mut Context<Self>) -> Self::Result {
        let (sender, receiver) = oneshot::channel();
        self.run_exclusive(ctx, async move |driver| {
            let _ = sender.send(driver.cancel(turn).await);
        });
        // The wait for the cards must not hold the mailbox, because the relay needs it to close them.
        Box::pin(async move {
            let cancelled = receiver.await.map_err(|_| CommandError::Panicked)??;
            cancelled.cards_closed.await;
            Ok(cancelled.turn)
        })
    }
}

impl Handler<StopWork> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, stop: StopWork, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.stop_work(stop).await)
    }
}

impl Handler<Read> for ConversationActor {
    type Result = Result<Page, CommandError>;

    fn handle(&mut self, _: Read, ctx: &mut Context<Self>) -> Self::Result {
        Ok(self.run_now(ctx, |driver| driver.read()))
    }
}

impl Handler<Follow> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, follow: Follow, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.follow(follow).await)
    }
}

impl Handler<Decide> for ConversationActor {
    type Result = ResponseFuture<Result<ReplyResult, CommandError>>;

    fn handle(&mut self, Decide(answer): Decide, ctx: &mut Context<Self>) -> Self::Result {
        // The mailbox stays free, because the relay reports the decision to this actor before it replies.
        let answered = self.run_now(ctx, |driver| driver.relay().send(answer));
        Box::pin(async { answered.await.map_err(|_| CommandError::Panicked) })
    }
}

impl Handler<PendingChanged> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, PendingChanged(event): PendingChanged, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.card_changed(event).await)
    }
}

impl Handler<Edit> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, edit: Edit, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.edit(edit).await)
    }
}

impl Handler<Fork> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, fork: Fork, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.fork(fork).await)
    }
}

impl Handler<OpenThread> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, open: OpenThread, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.open_thread(open).await)
    }
}

impl Handler<Delete> for ConversationActor {
    type Result = Reply<()>;

    fn handle(&mut self, _: Delete, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async |driver| driver.delete().await)
    }
}

impl Handler<Quit> for ConversationActor {
    type Result = ();

    fn handle(&mut self, quit: Quit, ctx: &mut Context<Self>) {
        match quit {
            Quit::HandOver => self.run_now(ctx, |driver| driver.hand_over()),
            Quit::Interrupt => self.run_exclusive(ctx, async |driver| driver.interrupt().await),
            Quit::LeaseLost => self.run_now(ctx, |driver| driver.stop_after_lost_lease()),
        }
    }
}
