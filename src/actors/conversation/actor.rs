//! The actix side of a conversation: it owns the [`Driver`], and lends it to one job at a time.
//!
//! actix does not let a future borrow its actor across an `await`. So a job that has to wait takes the driver out of
//! the actor, runs as a plain `async fn` on it, and puts it back. The mailbox is *held* while the job runs: the actor
//! takes no message. So no handler finds the driver missing, and nothing can come between a decision and its commit.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use actix::dev::channel::AddressReceiver;
use actix::prelude::*;

use super::alarm::Alarm;
use super::call_sink::{CallOutput, CallReport};
use super::driver::Driver;
use super::exit::Exit;
use super::state::OpenTurnCause;
use crate::actors::worker::Worker;
use crate::fanout::Subscribers;
use crate::store::Loaded;

/// The actor of one loaded conversation.
pub struct ConversationActor {
    /// `None` while a job has it.
    driver: Option<Box<Driver>>,
    /// Where [`ConversationActor::run`] finds the reason for the stop, after actix has dropped the actor.
    exit: Rc<Cell<Exit>>,
}

impl ConversationActor {
    /// Runs the actor until it stops. `cause` is the reason why a turn is open in `loaded`, if one is.
    /// `loaded` is the conversation as the store has it.
    pub fn run(
        loaded: Loaded,
        cause: OpenTurnCause,
        mailbox: AddressReceiver<Self>,
        worker: Arc<Worker>,
        subscribers: Arc<Subscribers>,
    ) -> impl Future<Output = Exit> {
        let mut ctx = Context::with_receiver(mailbox);
        let driver = Driver::new(loaded, cause, worker, subscribers, ctx.address().recipient());
        let exit = Rc::new(Cell::new(Exit::Idle));
        let mut actor = Self { driver: Some(Box::new(driver)), exit: exit.clone() };
        ctx.wait(actor.lend(async move |driver| driver.start(cause).await));
        let running = Box::pin(ctx.into_future(actor));
        async move {
            running.await;
            exit.replace(Exit::Idle)
        }
    }

    /// Runs a job that does not wait for anything.
    pub(super) fn run_now<T>(&mut self, ctx: &mut Context<Self>, job: impl FnOnce(&mut Driver) -> T) -> T {
        let driver = self.driver.as_mut().expect("the mailbox is held while a job has the driver");
        let result = job(driver);
        self.start_alarms_or_stop(ctx);
        result
    }

    /// Runs a job before the next message is taken.
    pub(super) fn run_exclusive(
        &mut self,
        ctx: &mut Context<Self>,
        job: impl AsyncFnOnce(&mut Driver) + 'static,
    ) {
        ctx.wait(self.lend(job));
    }

    /// Runs a job before the next message is taken, and makes its result the reply to the current message.
    pub(super) fn reply_with<T: 'static>(
        &mut self,
        job: impl AsyncFnOnce(&mut Driver) -> T + 'static,
    ) -> AtomicResponse<Self, T> {
        AtomicResponse::new(self.lend(job))
    }

    /// Gives the driver to `job`. The caller must hold the mailbox until the future is ready.
    fn lend<T: 'static>(
        &mut self,
        job: impl AsyncFnOnce(&mut Driver) -> T + 'static,
    ) -> ResponseActFuture<Self, T> {
        let mut driver = self.driver.take().expect("the mailbox is held while a job has the driver");
        let running = async move {
            let result = job(&mut driver).await;
            (driver, result)
        };
        Box::pin(fut::wrap_future(running).map(|(driver, result), actor: &mut Self, ctx| {
            actor.driver = Some(driver);
            actor.start_alarms_or_stop(ctx);
            result
        }))
    }

    /// Does for the driver what needs the actor's context: it starts the driver's alarms, and stops if it has asked to.
    fn start_alarms_or_stop(&mut self, ctx: &mut Context<Self>) {
        let Some(driver) = &mut self.driver else { return };
        while let Some(alarm) = driver.take_new_alarm() {
            let address = ctx.address();
            ctx.spawn(fut::wrap_future(async move { address.do_send(alarm.await) }));
        }
        if let Some(exit) = driver.take_exit() {
            // Commands that are still in the mailbox go back to the directory unanswered.
            self.exit.set(exit);
            ctx.stop();
        }
    }
}

impl Actor for ConversationActor {
    type Context = Context<Self>;
}

impl Handler<CallReport> for ConversationActor {
    type Result = ();

    fn handle(&mut self, CallReport { call, output }: CallReport, ctx: &mut Context<Self>) {
        match output {
            CallOutput::Ended(outcome) => {
                self.run_exclusive(ctx, async move |driver| driver.end_call(call, *outcome).await);
            }
            // The agent's call waits on `confirm` until its session is stored.
            CallOutput::Session(session, confirm) => {
                self.run_exclusive(ctx, async move |driver| {
                    driver.store_session(call, *session, confirm).await;
                });
            }
            // Every token takes this branch, so it must not allocate a future.
            streamed => self.run_now(ctx, |driver| driver.on_output(call, streamed)),
        }
    }
}

impl Handler<Alarm> for ConversationActor {
    type Result = ();

    fn handle(&mut self, alarm: Alarm, ctx: &mut Context<Self>) {
        // After these two, a turn's start or end that had to wait may be ready to commit.
        let may_advance = matches!(alarm, Alarm::RetryCommit | Alarm::TitleEnded);
        self.run_now(ctx, |driver| driver.on_alarm(alarm));
        if may_advance {
            self.run_exclusive(ctx, async |driver| driver.advance_or_retry().await);
        }
    }
}
