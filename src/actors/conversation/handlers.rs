//! Passes each command to the [`Driver`](super::driver::Driver) method that carries it out.
//!
//! `reply_with` and `run_exclusive` run a job on the driver, and the actor takes no other message until it ends.
//! `run_now` runs a job that does not wait. `commands` says what each command means.

use actix::prelude::*;
use tokio::sync::oneshot;

use super::actor::ConversationActor;
use super::commands::{
    AddAttachments, Cancel, CardChanged, Decide, Delete, Edit, Fork, OpenThread, Preview, Quit, Read,
    RemoveAttachment, StopTurnsOfAuthor, Submit, SwitchBranch,
};
use super::error::CommandError;
use super::page::Page;
use crate::fanout::Follow;
use crate::model::{Attached, Prompt, TurnId};
use crate::relay::ReplyResult;

/// A handler's result. The actor takes no other message until it is ready.
type ExclusiveResponse<T> = AtomicResponse<ConversationActor, Result<T, CommandError>>;

impl Handler<Submit> for ConversationActor {
    type Result = ExclusiveResponse<TurnId>;

    fn handle(&mut self, submit: Submit, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.submit(submit).await)
    }
}

impl Handler<Preview> for ConversationActor {
    type Result = ExclusiveResponse<Prompt>;

    fn handle(&mut self, Preview(submit): Preview, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.preview(submit).await)
    }
}

impl Handler<AddAttachments> for ConversationActor {
    type Result = ExclusiveResponse<Attached>;

    fn handle(&mut self, AddAttachments(author, new): AddAttachments, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.add_attachments(&author, new).await)
    }
}

impl Handler<RemoveAttachment> for ConversationActor {
    type Result = ExclusiveResponse<()>;

    fn handle(
        &mut self,
        RemoveAttachment(attachment): RemoveAttachment,
        _: &mut Context<Self>,
    ) -> Self::Result {
        self.reply_with(async move |driver| driver.remove_attachment(attachment).await)
    }
}

impl Handler<SwitchBranch> for ConversationActor {
    type Result = ExclusiveResponse<()>;

    fn handle(&mut self, SwitchBranch(message): SwitchBranch, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.switch_branch(message).await)
    }
}

impl Handler<Cancel> for ConversationActor {
    type Result = ResponseFuture<Result<Option<TurnId>, CommandError>>;

    fn handle(&mut self, Cancel(turn): Cancel, ctx: &mut Context<Self>) -> Self::Result {
        let (sender, receiver) = oneshot::channel();
        self.run_exclusive(ctx, async move |driver| {
            let _ = sender.send(driver.cancel(turn).await);
        });
        // Waiting for the cards must leave the mailbox free: the relay reports to this actor as it closes them.
        Box::pin(async move {
            // The sender is dropped unused only if the actor has died.
            let cancelled = receiver.await.map_err(|_| CommandError::Panicked)??;
            cancelled.cards_closed.await;
            Ok(cancelled.turn)
        })
    }
}

impl Handler<StopTurnsOfAuthor> for ConversationActor {
    type Result = ExclusiveResponse<()>;

    fn handle(&mut self, stop: StopTurnsOfAuthor, _: &mut Context<Self>) -> Self::Result {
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
    type Result = ExclusiveResponse<()>;

    fn handle(&mut self, follow: Follow, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.follow(follow).await)
    }
}

impl Handler<Decide> for ConversationActor {
    type Result = ResponseFuture<Result<ReplyResult, CommandError>>;

    fn handle(&mut self, Decide(reply): Decide, ctx: &mut Context<Self>) -> Self::Result {
        // The mailbox stays free, because the relay reports the decision to this actor before it replies.
        let relay_result = self.run_now(ctx, |driver| driver.relay().send(reply));
        Box::pin(async { relay_result.await.map_err(|_| CommandError::Panicked) })
    }
}

impl Handler<CardChanged> for ConversationActor {
    type Result = ExclusiveResponse<()>;

    fn handle(&mut self, CardChanged(update): CardChanged, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.card_changed(update).await)
    }
}

impl Handler<Edit> for ConversationActor {
    type Result = ExclusiveResponse<()>;

    fn handle(&mut self, edit: Edit, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.edit(edit).await)
    }
}

impl Handler<Fork> for ConversationActor {
    type Result = ExclusiveResponse<()>;

    fn handle(&mut self, fork: Fork, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.fork(fork).await)
    }
}

impl Handler<OpenThread> for ConversationActor {
    type Result = ExclusiveResponse<()>;

    fn handle(&mut self, open: OpenThread, _: &mut Context<Self>) -> Self::Result {
        self.reply_with(async move |driver| driver.open_thread(open).await)
    }
}

impl Handler<Delete> for ConversationActor {
    type Result = ExclusiveResponse<()>;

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
