//! Pending approvals and questions, from an agent's request until the first answer.
//!
//! Each request settles exactly once, and leaves a record: answered, expired or withdrawn. The relay
//! actor knows them all, and each is a `task` that takes its events one at a time. What an answer
//! means is decided in `rules`; how it travels, in `protocols`.

mod approvers;
mod rules;
mod task;
mod unasked;
mod webhook;

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use actix::prelude::*;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, OptionFuture};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

pub use approvers::{ApprovalRight, Approvers};
pub use rules::Reply;
pub use unasked::StepAudit;
pub use webhook::Webhook;

use crate::model::{ApprovalPolicy, Decision, Pending, PendingId, Settlement, TurnId, UserId, now};
use crate::protocols::DecisionSender;
use crate::store::{Store, StoreError, Write};
use task::{Handle, PendingTask, TaskCommand};

/// How the relay reaches the conversation of a request.
pub trait Conversations {
    /// Ready once the conversation has taken it in.
    fn tell<'a>(
        &'a self,
        pending: &'a Pending,
        news: PendingEvent,
    ) -> LocalBoxFuture<'a, Result<(), StoreError>>;

    fn policy(&self, pending: &Pending) -> Arc<ApprovalPolicy>;

    fn may_allow<'a>(&'a self, pending: &'a Pending, user: &'a UserId) -> LocalBoxFuture<'a, bool>;

    /// Sends `text` as a new message, or says why not.
    fn send<'a>(
        &'a self,
        pending: &'a Pending,
        author: UserId,
        text: String,
    ) -> LocalBoxFuture<'a, Result<TurnId, String>>;
}

/// A request is opened at most once, and then settled exactly once.
#[derive(Clone)]
pub enum PendingEvent {
    Opened(Arc<Pending>),
    Settled {
        decision: Arc<Decision>,
        /// Whether it was opened first.
        shown: bool,
    },
}

pub type Answered = Result<(Settlement, Option<TurnId>), AnswerError>;

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum AnswerError {
    #[error("there is no such request")]
    Unknown,
    #[error("this request was already {}{}", .0.outcome.describe(), .0.by.iter().map(|by| format!(" by {}", by.as_str())).collect::<String>())]
    Settled(Box<Decision>),
    #[error("{0}")]
    Invalid(String),
    #[error("the answer did not reach the agent, and the request still waits. Answer it again. {0}")]
    Undelivered(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct Relay {
    desk: Rc<RelayShared>,
    cases: HashMap<PendingId, (Handle, AbortHandle)>,
}

/// What all cases share.
struct RelayShared {
    store: Store,
    conversations: Box<dyn Conversations>,
}

impl Relay {
    pub fn new(store: Store, conversations: impl Conversations + 'static) -> Self {
        Self {
            desk: Rc::new(RelayShared { store, conversations: Box::new(conversations) }),
            cases: HashMap::new(),
        }
    }

    fn start_case(&mut self, task: PendingTask, handle: Handle, ctx: &mut Context<Self>) {
        let (id, relay) = (handle.pending.id, ctx.address());
        // A task of its own, since a context polls all of its futures at every wake.
        let task = actix::spawn(async move {
            task.run().await;
            relay.do_send(Forget(id));
        });
        self.cases.insert(id, (handle, task.abort_handle()));
    }
}

impl Actor for Relay {
    type Context = Context<Self>;
}

/// A question that outlives its turn has no courier.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Open(pub Arc<Pending>, pub Option<DecisionSender>);

impl Handler<Open> for Relay {
    type Result = ();

    fn handle(&mut self, Open(pending, decision_sender): Open, ctx: &mut Context<Self>) {
        let (task, handle) = PendingTask::new(self.desk.clone(), pending, decision_sender);
        self.start_case(task, handle, ctx);
    }
}

/// Does nothing to a request that is settled, or whose answer is on its way. Replies once it is closed,
/// for which its conversation's mailbox must be free.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Withdraw(pub PendingId);

impl Handler<Withdraw> for Relay {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, Withdraw(id): Withdraw, _: &mut Context<Self>) -> Self::Result {
        Box::pin(OptionFuture::from(self.cases.get(&id).map(|(task, _)| task.withdraw())).map(drop))
    }
}

/// The sender has checked that `by` may answer.
///
/// The first answer wins; later ones learn who gave it. Replies with the turn that it started, if any.
#[derive(Clone, Message, Serialize, Deserialize)]
#[rtype(result = "Answered")]
pub struct Answer {
    pub id: PendingId,
    pub by: UserId,
    pub reply: Reply,
}

impl Handler<Answer> for Relay {
    type Result = ResponseFuture<<Answer as Message>::Result>;

    fn handle(&mut self, Answer { id, by, reply }: Answer, _: &mut Context<Self>) -> Self::Result {
        let (done, result) = oneshot::channel();
        if let Some((task, _)) = self.cases.get(&id) {
            task.order(TaskCommand::Answer { by, reply, done });
        }
        let desk = self.desk.clone();
        Box::pin(async move {
            // A case that has settled drops the answers that were still waiting.
            if let Ok(result) = result.await {
                return result;
            }
            let moved =
                || AnswerError::Undelivered("Its conversation has just moved to another node.".into());
            Err(desk
                .store
                .decision(id)
                .await?
                .map_or_else(moved, |decision| AnswerError::Settled(decision.into())))
        })
    }
}

/// A request, whether it waits or has been settled.
#[derive(Message)]
#[rtype(result = "Result<Arc<Pending>, AnswerError>")]
pub struct Find(pub PendingId);

impl Handler<Find> for Relay {
    type Result = ResponseFuture<<Find as Message>::Result>;

    fn handle(&mut self, Find(id): Find, _: &mut Context<Self>) -> Self::Result {
        let (waiting, desk) = (self.cases.get(&id).map(|(task, _)| task.pending.clone()), self.desk.clone());
        Box::pin(async move {
            match waiting {
                Some(pending) => Ok(pending),
                None => Ok(desk.store.request(id).await?.ok_or(AnswerError::Unknown)?.into()),
            }
        })
    }
}

/// All that waits on this node, oldest first.
#[derive(Message)]
#[rtype(result = "Vec<Arc<Pending>>")]
pub struct List;

impl Handler<List> for Relay {
    type Result = Vec<Arc<Pending>>;

    fn handle(&mut self, _: List, _: &mut Context<Self>) -> Self::Result {
        let open = self.cases.values().map(|(task, _)| task).filter(|task| task.is_listed());
        let mut listed: Vec<_> = open.map(|task| (task.opened, task.pending.clone())).collect();
        listed.sort_by_key(|(opened, _)| *opened);
        listed.into_iter().map(|(_, pending)| pending).collect()
    }
}

/// Takes the requests that a conversation finds stored as it loads. Of those that an earlier relay
/// left, only the questions that need no turn survive. Replies with all that still wait.
#[derive(Message)]
#[rtype(result = "Result<Vec<Arc<Pending>>, StoreError>")]
pub struct Adopt(pub Vec<Arc<Pending>>);

impl Handler<Adopt> for Relay {
    type Result = ResponseActFuture<Self, <Adopt as Message>::Result>;

    fn handle(&mut self, Adopt(stored): Adopt, _: &mut Context<Self>) -> Self::Result {
        let (known, left): (Vec<_>, Vec<_>) =
            stored.into_iter().partition(|one| self.cases.contains_key(&one.id));
        let store = self.desk.store.clone();
        let surviving = async move {
            let mut surviving = Vec::new();
            for pending in left {
                let withdrawn = || rules::unanswered(&pending, Settlement::Withdrawn, now());
                match store.decision(pending.id).await? {
                    None if pending.outlives_turn() => surviving.push(pending),
                    decided => {
                        store
                            .write(Write::default().close_request(&decided.unwrap_or_else(withdrawn)))
                            .await?
                    }
                }
            }
            Ok(surviving)
        };
        Box::pin(surviving.into_actor(self).map_ok(|surviving: Vec<Arc<Pending>>, relay, ctx| {
            for pending in &surviving {
                let (task, handle) = PendingTask::new(relay.desk.clone(), pending.clone(), None);
                relay.start_case(task.already_shown(), handle, ctx);
            }
            [known, surviving].concat()
        }))
    }
}

/// Drops a case as it stands. If it is not closed, the next host of its conversation adopts it.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Forget(pub PendingId);

impl Handler<Forget> for Relay {
    type Result = ();

    fn handle(&mut self, Forget(id): Forget, _: &mut Context<Self>) {
        self.cases.remove(&id).into_iter().for_each(|(_, task)| task.abort());
    }
}
