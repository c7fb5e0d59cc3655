//! The relay actor: the list of this node's open cards, and the messages that reach them.
//!
//! The actor only passes messages on. Each card's state is in the card's own task, which is why the actor can
//! restart after a panic without losing a card.

use std::cell::RefCell;
use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, ResponseFuture};
use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::task::AbortHandle;

use super::error::{ReplyError, ReplyResult};
use super::hooks::ConversationHooks;
use super::rules::{self, Reply};
use super::task::{CardTask, RelayShared, TaskHandle};
use crate::model::{Pending, PendingId, Settlement, UserId, now};
use crate::protocols::VerdictSender;
use crate::store::{Store, StoreError, Write};

/// The actor that knows every open card of this node. Clones share their state, so that the future of a
/// message can use the relay after its handler has returned.
#[derive(Clone)]
pub struct Relay {
    shared: Rc<RelayShared>,
    /// The cards whose tasks are running.
    cards: Rc<RefCell<HashMap<PendingId, OpenCard>>>,
}

/// The relay's entry for a card whose task is running.
struct OpenCard {
    task: TaskHandle,
    abort: AbortHandle,
}

impl Actor for Relay {
    type Context = Context<Self>;
}

impl Relay {
    pub fn new(store: Store, conversations: impl ConversationHooks + 'static) -> Self {
        let shared = RelayShared { store, conversations: Box::new(conversations) };
        Self { shared: Rc::new(shared), cards: Rc::default() }
    }

    /// Starts the actor under supervision. If a handler panics, the sender of that one message gets an error,
    /// and the actor restarts with the same address, mailbox and cards.
    ///
    /// actix's own `Supervisor` does not catch panics. Polling the actor's `Context` again is sound only because
    /// no handler leaves a future in it: each returns a `ResponseFuture`, which actix runs as a separate task.
    pub fn start(self) -> Addr<Self> {
        let shared = self.shared.clone();
        let context = Context::new();
        let address = context.address();
        let mut running = context.into_future(self);
        actix::spawn(async move {
            while AssertUnwindSafe(&mut running).catch_unwind().await.is_err() {
                tracing::error!("the relay panicked, and restarts with its open cards");
                shared.conversations.count_panic();
            }
        });
        address
    }

    /// Runs a card's task, and lists the card until the task ends.
    fn spawn_card(&self, task: CardTask, handle: TaskHandle) {
        let id = handle.pending.id;
        let cards = self.cards.clone();
        let running = actix::spawn(async move {
            task.run().await;
            cards.borrow_mut().remove(&id);
        });
        self.cards.borrow_mut().insert(id, OpenCard { task: handle, abort: running.abort_handle() });
    }

    fn task(&self, id: PendingId) -> Option<TaskHandle> {
        self.cards.borrow().get(&id).map(|card| card.task.clone())
    }

    /// Handles [`Adopt`]: closes the `stored` cards that nobody waits for any more, and returns the open ones.
    async fn adopt(self, stored: Vec<Arc<Pending>>) -> Result<Vec<Arc<Pending>>, StoreError> {
        let store = &self.shared.store;
        // An orphan is a stored card with no task here. A survivor is an orphan that stays open, and gets a new task.
        let (mut open, orphans): (Vec<_>, Vec<_>) =
            stored.into_iter().partition(|pending| self.task(pending.id).is_some());
        let mut survivors = Vec::new();
        for pending in orphans {
            let decision = match store.decision(pending.id).await? {
                Some(decision) => decision,
                // This is a question whose agent ended its turn without waiting, so a reply is still of use.
                None if pending.outlives_turn() => {
                    survivors.push(pending);
                    continue;
                }
                // A bare decision names no person, rule or grant.
                None => rules::bare_decision(&pending, Settlement::Withdrawn, now()),
            };
            store.write(Write::default().close_card(&decision)).await?;
        }
        // No task starts until all reads have succeeded, since an error makes the conversation fail to load, and
        // then it must have no running cards.
        for pending in survivors {
            let (task, handle) = CardTask::new(self.shared.clone(), pending.clone(), None);
            self.spawn_card(task.already_announced(), handle);
            open.push(pending);
        }
        Ok(open)
    }
}

/// Opens a card. The `VerdictSender` takes its verdict to the agent. A question that outlives its turn has none,
/// because its reply goes to the agent as a new user message.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Open(pub Arc<Pending>, pub Option<VerdictSender>);

impl Handler<Open> for Relay {
    type Result = ();

    fn handle(&mut self, Open(pending, verdict_sender): Open, _: &mut Context<Self>) {
        let (task, handle) = CardTask::new(self.shared.clone(), pending, verdict_sender);
        self.spawn_card(task, handle);
    }
}

/// Withdraws a card, unless it is settled or a verdict is already on its way to the agent.
///
/// The result comes once the card is closed. Closing sends an event to the card's conversation, so that actor
/// must not block its mailbox while it waits.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Withdraw(pub PendingId);

impl Handler<Withdraw> for Relay {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, Withdraw(id): Withdraw, _: &mut Context<Self>) -> Self::Result {
        let Some(task) = self.task(id) else { return Box::pin(async {}) };
        task.withdraw();
        Box::pin(async move { task.ended().await })
    }
}

/// A person's reply to a card. The first reply wins, and later ones learn who gave it.
///
/// The sender of this message has checked that `by` may reply.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "ReplyResult")]
pub struct SubmitReply {
    pub id: PendingId,
    pub by: UserId,
    pub reply: Reply,
}

impl Handler<SubmitReply> for Relay {
    type Result = ResponseFuture<ReplyResult>;

    fn handle(&mut self, SubmitReply { id, by, reply }: SubmitReply, _: &mut Context<Self>) -> Self::Result {
        let submitted = self.task(id).map(|task| task.submit_reply(by, reply));
        let shared = self.shared.clone();
        Box::pin(async move {
            if let Some(submitted) = submitted
                && let Some(result) = submitted.await
            {
                return result;
            }
            // The card has no task here any more. Either it is settled, or another node has adopted it.
            match shared.store.decision(id).await? {
                Some(decision) => Err(ReplyError::Settled(decision.into())),
                None => {
                    Err(ReplyError::Undelivered("Its conversation has just moved to another node.".into()))
                }
            }
        })
    }
}

/// Looks a card up, whether it is open or settled.
#[derive(Message)]
#[rtype(result = "Result<Arc<Pending>, ReplyError>")]
pub struct Find(pub PendingId);

impl Handler<Find> for Relay {
    type Result = ResponseFuture<Result<Arc<Pending>, ReplyError>>;

    fn handle(&mut self, Find(id): Find, _: &mut Context<Self>) -> Self::Result {
        let task = self.task(id);
        let shared = self.shared.clone();
        Box::pin(async move {
            if let Some(task) = task {
                return Ok(task.pending);
            }
            let stored = shared.store.card(id).await?;
            stored.map(Arc::new).ok_or(ReplyError::Unknown)
        })
    }
}

/// Lists the cards that wait for a person on this node, oldest first.
#[derive(Message)]
#[rtype(result = "Vec<Arc<Pending>>")]
pub struct List;

impl Handler<List> for Relay {
    type Result = Vec<Arc<Pending>>;

    fn handle(&mut self, _: List, _: &mut Context<Self>) -> Self::Result {
        let cards = self.cards.borrow();
        let mut listed: Vec<_> =
            cards.values().map(|card| &card.task).filter(|task| task.is_listed()).collect();
        listed.sort_by_key(|task| task.started);
        listed.into_iter().map(|task| task.pending.clone()).collect()
    }
}

/// Hands over the cards that a conversation found in the store as it loaded. Returns those that are still open.
///
/// A card that this relay does not know was left from before a restart or by another node, and its agent no longer
/// waits. Such a card is closed, unless it is a question that outlives its turn.
#[derive(Message)]
#[rtype(result = "Result<Vec<Arc<Pending>>, StoreError>")]
pub struct Adopt(pub Vec<Arc<Pending>>);

impl Handler<Adopt> for Relay {
    type Result = ResponseFuture<Result<Vec<Arc<Pending>>, StoreError>>;

    fn handle(&mut self, Adopt(stored): Adopt, _: &mut Context<Self>) -> Self::Result {
        Box::pin(self.clone().adopt(stored))
    }
}

/// Stops a card's task without settling the card. The next host of its conversation adopts it from the store.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Forget(pub PendingId);

impl Handler<Forget> for Relay {
    type Result = ();

    fn handle(&mut self, Forget(id): Forget, _: &mut Context<Self>) {
        if let Some(card) = self.cards.borrow_mut().remove(&id) {
            card.abort.abort();
        }
    }
}
