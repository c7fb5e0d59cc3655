//! The task that takes one card from its opening to its settlement.
//!
//! The task handles one event at a time, so two replies cannot both win. If it panics, the card is denied and
//! closed, so that neither the agent nor the conversation waits for ever.
//!
//! A person's *inbox* is their list of the open cards that wait for them. A *ruling* is a decision together with its
//! verdict and any grant that it makes. A question *outlives its turn* if the agent ends the turn without waiting for
//! the reply.

use std::cell::Cell;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use super::error::{ReplyError, ReplyResult};
use super::hooks::{CardUpdate, ConversationHooks};
use super::rules::{self, Reply, Ruling};
use crate::model::{
    Choice, Decision, GrantId, Pending, Rule, Settlement, TurnId, UserId, Verdict, now, replies_as_text,
};
use crate::protocols::{Undelivered, VerdictDelivery, VerdictSender};
use crate::store::{Store, StoreError, Write};

const STORE_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// What the relay and the tasks of all its cards share.
pub struct RelayShared {
    pub store: Store,
    pub conversations: Box<dyn ConversationHooks>,
}

enum TaskCommand {
    Reply { by: UserId, reply: Reply, result: oneshot::Sender<ReplyResult> },
    Withdraw,
}

/// Whether a card is in people's inboxes.
#[derive(Clone, Copy, PartialEq)]
enum TaskPhase {
    /// Not yet: rules and grants are being tried, or the card is being stored.
    Opening,
    Listed,
    /// No longer: the card is being settled.
    Closing,
}

/// How far a card's decision has come. After a panic, this says what is left to do or to undo.
enum Progress {
    Undecided,
    /// A decision, and perhaps a grant, may be in the store. The agent has not been told.
    Tentative {
        grant: Option<GrantId>,
    },
    /// This decision stands, because the agent may have its verdict or no longer waits for one.
    Final(Arc<Decision>),
    /// The card is closed in the store, and only its conversation may not know yet.
    Closed(Arc<Decision>),
}

/// The relay's handle to a card's task.
#[derive(Clone)]
pub struct TaskHandle {
    pub pending: Arc<Pending>,
    /// When the task was made, which orders the list of open cards.
    pub started: Instant,
    phase: Rc<Cell<TaskPhase>>,
    commands: mpsc::UnboundedSender<TaskCommand>,
}

impl TaskHandle {
    /// Whether the card belongs in inboxes.
    pub fn is_listed(&self) -> bool {
        self.phase.get() == TaskPhase::Listed
    }

    /// Queues a person's reply at once. The future gives `None` if the task ended without handling the reply.
    pub fn submit_reply(self, by: UserId, reply: Reply) -> impl Future<Output = Option<ReplyResult>> {
        let (result, receiver) = oneshot::channel();
        // A task that has ended drops the command, and with it the sender of the result.
        let _ = self.commands.send(TaskCommand::Reply { by, reply, result });
        async move {
            let result = receiver.await.ok();
            if result.is_none() {
                self.ended().await;
            }
            result
        }
    }

    /// Takes the card out of inboxes at once, and asks the task to close it.
    pub fn withdraw(&self) {
        self.phase.set(TaskPhase::Closing);
        let _ = self.commands.send(TaskCommand::Withdraw);
    }

    /// Waits until the task has ended.
    pub async fn ended(&self) {
        self.commands.closed().await;
    }
}

/// The state of one card's task.
pub struct CardTask {
    shared: Rc<RelayShared>,
    pending: Arc<Pending>,
    /// Takes the verdict to the agent. If this is dropped before a verdict has arrived, the agent is denied.
    /// `None` for a question that outlives its turn.
    verdict_sender: Option<VerdictSender>,
    phase: Rc<Cell<TaskPhase>>,
    commands: mpsc::UnboundedReceiver<TaskCommand>,
    /// Whether the conversation has been told that the card is open.
    is_announced: bool,
    progress: Progress,
}

impl CardTask {
    pub fn new(
        shared: Rc<RelayShared>,
        pending: Arc<Pending>,
        verdict_sender: Option<VerdictSender>,
    ) -> (Self, TaskHandle) {
        let (sender, commands) = mpsc::unbounded_channel();
        let phase = Rc::new(Cell::new(TaskPhase::Opening));
        let handle = TaskHandle {
            pending: pending.clone(),
            started: Instant::now(),
            phase: phase.clone(),
            commands: sender,
        };
        let progress = Progress::Undecided;
        (Self { shared, pending, verdict_sender, phase, commands, is_announced: false, progress }, handle)
    }

    /// Makes this the task of a card that an earlier task has already stored and announced.
    pub fn already_announced(self) -> Self {
        self.phase.set(TaskPhase::Listed);
        Self { is_announced: true, ..self }
    }

    /// Runs until the card is closed.
    pub async fn run(mut self) {
        if AssertUnwindSafe(self.settle()).catch_unwind().await.is_ok() {
            return;
        }
        tracing::error!(card = %self.pending.id, "a card's task panicked, so the card is closed");
        self.shared.conversations.count_panic();
        // After a second panic, ending the task still denies the agent and takes the card out of inboxes.
        let _ = AssertUnwindSafe(self.close_after_panic()).catch_unwind().await;
    }

    /// Tries rules and grants. Failing those, waits for a reply, a withdrawal or the deadline. Then closes the card.
    async fn settle(&mut self) {
        if !self.is_announced {
            if let Some(decision) = self.decide_by_policy().await {
                return self.close(decision).await;
            }
            self.announce().await;
        }
        let time_left = Duration::from_millis(self.pending.deadline().saturating_sub(now()));
        let mut deadline = pin!(sleep(time_left));
        let decision = loop {
            let command = tokio::select! {
                biased;
                () = agent_gone(self.verdict_sender.as_ref()) => break self.withdrawal(),
                () = &mut deadline => break self.expire().await,
                command = self.commands.recv() => command,
            };
            // Anything but a reply withdraws the card: either `Withdraw`, or the relay having dropped its handle.
            let Some(TaskCommand::Reply { by, reply, result }) = command else { break self.withdrawal() };
            let carried_out = match rules::judge(&self.pending, by, reply, now()) {
                Ok(ruling) => self.carry_out(ruling).await,
                Err(advice) => Err(ReplyError::Invalid(advice)),
            };
            match carried_out {
                Ok((decision, turn)) => {
                    let outcome = decision.outcome;
                    self.close(decision).await;
                    let _ = result.send(Ok((outcome, turn)));
                    return;
                }
                // The card was settled some other way. `result` is dropped unused, so the relay waits for this task
                // to end, and then gives the person the stored decision.
                Err(ReplyError::Settled(decision)) => break Arc::from(decision),
                Err(error) => {
                    let _ = result.send(Err(error));
                }
            }
        };
        self.close(decision).await;
    }

    /// Decides the card by a rule or a grant. `None` means that a person must be asked, which is also the
    /// fallback if such a decision cannot be carried out.
    async fn decide_by_policy(&mut self) -> Option<Arc<Decision>> {
        let policy = self.shared.conversations.policy(&self.pending);
        // `ask` is the card's content.
        let rule = policy.rule(&self.pending.ask);
        let ruling = match rule {
            Some(Rule::Allow(pattern)) => rules::by_rule(&self.pending, Choice::Once, pattern, now())?,
            Some(Rule::Deny(pattern)) => rules::by_rule(&self.pending, Choice::Deny, pattern, now())?,
            Some(Rule::Ask(_)) => return None,
            None => self.ruling_by_grant().await?,
        };
        match self.carry_out(ruling).await {
            Ok((decision, _)) => Some(decision),
            // Nobody may get the chance to allow what a rule denies. Ending the task drops `verdict_sender`,
            // which the agent takes as a denial.
            Err(_) if matches!(rule, Some(Rule::Deny(_))) => Some(self.withdrawal()),
            Err(ReplyError::Settled(decision)) => Some(decision.into()),
            Err(_) => None,
        }
    }

    async fn ruling_by_grant(&self) -> Option<Ruling> {
        let mut valid_grants = Vec::new();
        for grant in self.shared.store.grants_for(&self.pending).await.ok()? {
            // A grant counts only while the person who gave it could allow the card by hand.
            if self.shared.conversations.may_allow(&self.pending, &grant.user).await {
                valid_grants.push(grant);
            }
        }
        rules::by_grant(&self.pending, &valid_grants, now())
    }

    /// Stores the card, lists it in inboxes, and tells the conversation that it is open.
    async fn announce(&mut self) {
        retry(|| self.shared.store.write(Write::default().open_card(&self.pending))).await;
        // The card may have been withdrawn during the write.
        if self.phase.get() == TaskPhase::Opening {
            self.phase.set(TaskPhase::Listed);
        }
        self.is_announced = true;
        self.notify(CardUpdate::Opened(self.pending.clone())).await;
    }

    /// Stores a ruling, tells the conversation, and gives the agent the verdict, in that order. Returns the
    /// decision, and the turn that it started, if any.
    ///
    /// The decision is stored first so that no command runs without a record. So is the grant, because the agent
    /// may ask again at once. Both are taken back if the verdict does not reach the agent.
    async fn carry_out(&mut self, ruling: Ruling) -> Result<(Arc<Decision>, Option<TurnId>), ReplyError> {
        let id = self.pending.id;
        let store = self.shared.store.clone();
        let decision = Arc::new(ruling.decision);
        let grant = ruling.grant.as_ref().map(|grant| grant.id);

        let mut write = Write::default().decide(&decision);
        if let Some(grant) = &ruling.grant {
            write = write.grant(grant);
        }
        self.progress = Progress::Tentative { grant };
        store.write(write).await?;

        // The store keeps only a card's first decision, which an earlier host may have written.
        if let Some(first) = retry(|| store.decision(id)).await
            && first != *decision
        {
            self.progress = Progress::Final(Arc::new(first.clone()));
            retry(|| store.write(revocation(grant))).await;
            return Err(ReplyError::Settled(first.into()));
        }

        self.notify(CardUpdate::Decided(decision.clone())).await;
        self.progress = Progress::Final(decision.clone());
        let undelivered = match self.deliver(ruling.verdict, decision.by.clone()).await {
            Ok(turn) => return Ok((decision, turn)),
            Err(undelivered) => undelivered,
        };

        self.progress = Progress::Tentative { grant };
        self.take_back(grant).await;
        let error = match undelivered {
            // The agent no longer waits, so the card counts as withdrawn.
            Undelivered::Gone => {
                return Err(ReplyError::Settled(Box::new(Decision::clone(&self.withdrawal()))));
            }
            // After `Invalid` or `Failed` the card stays open, and the person can reply again.
            Undelivered::Invalid(reason) => ReplyError::Invalid(reason),
            Undelivered::Failed(reason) => ReplyError::Undelivered(reason),
        };
        self.notify(CardUpdate::Retracted(self.pending.clone())).await;
        Err(error)
    }

    /// Removes from the store a decision that never reached the agent, with the grant that it made.
    async fn take_back(&mut self, grant: Option<GrantId>) {
        retry(|| self.shared.store.write(revocation(grant).retract(self.pending.id))).await;
        self.progress = Progress::Undecided;
    }

    /// Gives the agent `verdict`. The reply to a question that has outlived its turn goes as a user message from
    /// `by`, and the turn that this starts is returned.
    async fn deliver(&self, verdict: Verdict, by: Option<UserId>) -> Result<Option<TurnId>, Undelivered> {
        if let Some(sender) = &self.verdict_sender {
            let (receipt, delivered) = oneshot::channel();
            sender.send(VerdictDelivery { verdict, receipt }).await.map_err(|_| Undelivered::Gone)?;
            return match delivered.await {
                Ok(Ok(())) => Ok(None),
                Ok(Err(undelivered)) => Err(undelivered),
                // The agent's side dropped `receipt` unused, so it has stopped waiting.
                Err(_) => Err(Undelivered::Gone),
            };
        }
        // No agent waits for this question. If it was declined or has expired, there is nothing to send.
        let (Verdict::Answer(replies), Some(author)) = (verdict, by) else { return Ok(None) };
        let sending =
            self.shared.conversations.send_message(&self.pending, author, replies_as_text(&replies));
        sending.await.map(Some).map_err(Undelivered::Failed)
    }

    /// Tells the conversation, and then the agent, that nobody decided in time.
    async fn expire(&mut self) -> Arc<Decision> {
        self.phase.set(TaskPhase::Closing);
        let expired = Arc::new(rules::bare_decision(&self.pending, Settlement::Expired, now()));
        self.progress = Progress::Final(expired.clone());
        self.notify(CardUpdate::Decided(expired.clone())).await;
        // The card has expired even if the agent has stopped waiting meanwhile. If the delivery fails, the agent's side
        // sends one more denial when this task ends.
        let _ = self.deliver(Verdict::Expired, None).await;
        expired
    }

    /// Makes the decision that records a withdrawal. Nothing is stored yet.
    fn withdrawal(&self) -> Arc<Decision> {
        Arc::new(rules::bare_decision(&self.pending, Settlement::Withdrawn, now()))
    }

    /// Makes `decision` the card's final record, and tells the conversation.
    async fn close(&mut self, decision: Arc<Decision>) {
        self.phase.set(TaskPhase::Closing);
        if !matches!(self.progress, Progress::Closed(_)) {
            self.progress = Progress::Final(decision.clone());
            retry(|| self.shared.store.write(Write::default().close_card(&decision))).await;
            self.progress = Progress::Closed(decision.clone());
        }
        self.notify(CardUpdate::Settled { decision, shown: self.is_announced }).await;
    }

    /// Closes the card with the decision that stands, or else as denied.
    async fn close_after_panic(&mut self) {
        if let Progress::Tentative { grant } = self.progress {
            self.take_back(grant).await;
        }
        let decision = match &self.progress {
            Progress::Final(decision) | Progress::Closed(decision) => decision.clone(),
            Progress::Undecided | Progress::Tentative { .. } => {
                Arc::new(rules::bare_decision(&self.pending, Settlement::Deny, now()))
            }
        };
        self.close(decision).await;
    }

    async fn notify(&self, event: CardUpdate) {
        retry(|| self.shared.conversations.notify(&self.pending, event.clone())).await;
    }
}

/// A write that revokes `grant`, if there is one.
fn revocation(grant: Option<GrantId>) -> Write {
    match grant {
        Some(grant) => Write::default().revoke(grant),
        None => Write::default(),
    }
}

/// Waits until the agent no longer wants a verdict. Without a sender, that never happens.
async fn agent_gone(verdict_sender: Option<&VerdictSender>) {
    match verdict_sender {
        Some(verdict_sender) => verdict_sender.closed().await,
        None => std::future::pending().await,
    }
}

/// Repeats `attempt` until the store lets it succeed. Used for the work that a card cannot go on without.
async fn retry<T, F: Future<Output = Result<T, StoreError>>>(attempt: impl Fn() -> F) -> T {
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(_) => sleep(STORE_RETRY_PAUSE).await,
        }
    }
}
