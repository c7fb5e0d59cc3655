//! The life of one request. It takes its events one at a time, so two answers cannot both win.

use std::cell::Cell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::rules::{self, Reply, Ruling};
use super::{AnswerError, Answered, PendingEvent, RelayShared};
use crate::model::{
    Choice, Decision, Pending, Rule, Settlement, TurnId, UserId, Verdict, answers_as_text, now,
};
use crate::protocols::{DecisionDelivery, DecisionSender, Undelivered};
use crate::store::{StoreError, Write};

const STORE_RETRY: Duration = Duration::from_secs(1);

pub enum TaskCommand {
    Answer { by: UserId, reply: Reply, done: oneshot::Sender<Answered> },
    Withdraw,
}

#[derive(Clone, Copy, PartialEq)]
enum TaskPhase {
    Opening,
    Listed,
    Closing,
}

/// The relay's hold on a case.
pub struct Handle {
    pub pending: Arc<Pending>,
    pub opened: Instant,
    phase: Rc<Cell<TaskPhase>>,
    orders: mpsc::UnboundedSender<TaskCommand>,
}

impl Handle {
    pub fn is_listed(&self) -> bool {
        self.phase.get() == TaskPhase::Listed
    }

    pub fn order(&self, order: TaskCommand) {
        // A case that has ended drops the order, which is how an answer learns that it came late.
        let _ = self.orders.send(order);
    }

    /// Takes effect at once. The future is ready when the case has ended.
    pub fn withdraw(&self) -> impl Future<Output = ()> + use<> {
        self.phase.set(TaskPhase::Closing);
        self.order(TaskCommand::Withdraw);
        let orders = self.orders.clone();
        async move { orders.closed().await }
    }
}

pub struct PendingTask {
    desk: Rc<RelayShared>,
    pending: Arc<Pending>,
    decision_sender: Option<DecisionSender>,
    phase: Rc<Cell<TaskPhase>>,
    orders: mpsc::UnboundedReceiver<TaskCommand>,
    shown: bool,
}

impl PendingTask {
    pub(super) fn new(
        desk: Rc<RelayShared>,
        pending: Arc<Pending>,
        decision_sender: Option<DecisionSender>,
    ) -> (Self, Handle) {
        let ((sender, orders), phase) = (mpsc::unbounded_channel(), Rc::new(Cell::new(TaskPhase::Opening)));
        let handle =
            Handle { pending: pending.clone(), opened: Instant::now(), phase: phase.clone(), orders: sender };
        (Self { desk, pending, decision_sender, phase, orders, shown: false }, handle)
    }

    pub fn already_shown(self) -> Self {
        self.phase.set(TaskPhase::Listed);
        Self { shown: true, ..self }
    }

    pub async fn run(mut self) {
        if !self.shown {
            if let Some(decision) = self.unasked().await {
                return self.close(decision).await;
            }
            self.show().await;
        }
        let mut expiry = pin!(sleep(Duration::from_millis(self.pending.deadline().saturating_sub(now()))));
        let outcome = loop {
            let order = tokio::select! {
                biased;
                () = agent_gone(self.decision_sender.as_ref()) => break Settlement::Withdrawn,
                () = &mut expiry => break self.expire().await,
                order = self.orders.recv() => order,
            };
            let Some(TaskCommand::Answer { by, reply, done }) = order else { break Settlement::Withdrawn };
            let ruling = rules::judge(&self.pending, by, reply, now()).map_err(AnswerError::Invalid);
            match async { self.carry_out(ruling?).await }.await {
                Ok((decision, turn)) => {
                    let outcome = decision.outcome;
                    self.close(decision).await;
                    return drop(done.send(Ok((outcome, turn))));
                }
                Err(AnswerError::Settled(decision)) => return self.close(*decision).await,
                Err(error) => drop(done.send(Err(error))),
            }
        };
        self.close(rules::unanswered(&self.pending, outcome, now())).await;
    }

    /// Settles it by a rule or a grant. If that fails, a person is asked after all.
    async fn unasked(&self) -> Option<Decision> {
        let ruling = match self.desk.conversations.policy(&self.pending).rule(&self.pending.ask) {
            Some(Rule::Allow(pattern)) => rules::ruled(&self.pending, Choice::Once, pattern, now())?,
            Some(Rule::Deny(pattern)) => rules::ruled(&self.pending, Choice::Deny, pattern, now())?,
            Some(Rule::Ask(_)) => return None,
            None => {
                let mut grants = Vec::new();
                for grant in self.desk.store.grants_for(&self.pending).await.ok()? {
                    // A grant is worth only what its giver's answer would be now.
                    if self.desk.conversations.may_allow(&self.pending, &grant.user).await {
                        grants.push(grant);
                    }
                }
                rules::granted(&self.pending, &grants, now())?
            }
        };
        match self.carry_out(ruling).await {
            Err(_) if self.is_forbidden() => {
                Some(rules::unanswered(&self.pending, Settlement::Withdrawn, now()))
            }
            Ok((decision, _)) => Some(decision),
            Err(AnswerError::Settled(decision)) => Some(*decision),
            Err(_) => None,
        }
    }

    /// Such a request is never shown. Dropping its courier denies it.
    fn is_forbidden(&self) -> bool {
        matches!(self.desk.conversations.policy(&self.pending).rule(&self.pending.ask), Some(Rule::Deny(_)))
    }

    async fn show(&mut self) {
        persist(|| self.desk.store.write(Write::default().open_request(&self.pending))).await;
        if self.phase.get() == TaskPhase::Opening {
            self.phase.set(TaskPhase::Listed);
        }
        persist(|| self.desk.conversations.tell(&self.pending, PendingEvent::Opened(self.pending.clone())))
            .await;
        self.shown = true;
    }

    /// The record is stored first, so that no command runs without one. A grant is too, since the agent
    /// may ask again at once. Both are taken back if the agent does not get the answer.
    async fn carry_out(
        &self,
        Ruling { decision, verdict, grant }: Ruling,
    ) -> Result<(Decision, Option<TurnId>), AnswerError> {
        let (store, id) = (&self.desk.store, self.pending.id);
        store.write(grant.iter().fold(Write::default().decide(&decision), Write::grant)).await?;
        let take_back = || grant.iter().fold(Write::default(), |write, grant| write.revoke(grant.id));
        if let Some(first) = persist(|| store.decision(id)).await.filter(|first| *first != decision) {
            persist(|| store.write(take_back())).await;
            return Err(AnswerError::Settled(first.into()));
        }
        let undelivered = match self.deliver(verdict, decision.by.clone()).await {
            Ok(turn) => return Ok((decision, turn)),
            Err(undelivered) => undelivered,
        };
        persist(|| store.write(take_back().retract(id))).await;
        Err(match undelivered {
            Undelivered::Gone => {
                AnswerError::Settled(rules::unanswered(&self.pending, Settlement::Withdrawn, now()).into())
            }
            Undelivered::Invalid(why) => AnswerError::Invalid(why),
            Undelivered::Failed(why) => AnswerError::Undelivered(why),
        })
    }

    async fn deliver(&self, verdict: Verdict, by: Option<UserId>) -> Result<Option<TurnId>, Undelivered> {
        match (&self.decision_sender, verdict, by) {
            (Some(decision_sender), verdict, _) => {
                let (receipt, delivered) = oneshot::channel();
                decision_sender
                    .send(DecisionDelivery { verdict, receipt })
                    .await
                    .map_err(|_| Undelivered::Gone)?;
                delivered.await.unwrap_or(Err(Undelivered::Gone)).map(|()| None)
            }
            (None, Verdict::Answer(answers), Some(by)) => {
                let sent = self.desk.conversations.send(&self.pending, by, answers_as_text(&answers)).await;
                sent.map(Some).map_err(Undelivered::Failed)
            }
            (None, ..) => Ok(None),
        }
    }

    /// If the denial does not arrive, the agent's side tries once more when the courier is dropped.
    async fn expire(&self) -> Settlement {
        self.phase.set(TaskPhase::Closing);
        match self.deliver(Verdict::Deny, None).await {
            Err(Undelivered::Gone) => Settlement::Withdrawn,
            _ => Settlement::Expired,
        }
    }

    async fn close(&self, decision: Decision) {
        self.phase.set(TaskPhase::Closing);
        persist(|| self.desk.store.write(Write::default().close_request(&decision))).await;
        let news = PendingEvent::Settled { decision: Arc::new(decision), shown: self.shown };
        persist(|| self.desk.conversations.tell(&self.pending, news.clone())).await;
    }
}

async fn agent_gone(decision_sender: Option<&DecisionSender>) {
    match decision_sender {
        Some(decision_sender) => decision_sender.closed().await,
        None => std::future::pending().await,
    }
}

/// For a step that a request cannot go on without.
async fn persist<T, F: Future<Output = Result<T, StoreError>>>(step: impl Fn() -> F) -> T {
    loop {
        match step().await {
            Ok(done) => return done,
            Err(_) => sleep(STORE_RETRY).await,
        }
    }
}
