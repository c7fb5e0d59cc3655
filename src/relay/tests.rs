//! The relay with a real store, a stand-in for the conversations, and a test that plays the agent.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Addr, Context, Handler, Message};
use futures_util::future::LocalBoxFuture;
use tempfile::TempDir;
use tokio::sync::mpsc;

use super::{CardUpdate, ConversationHooks, List, Open, Relay, Reply, ReplyError, ReplyResult, SubmitReply};
use crate::config::Location;
use crate::model::{
    ApprovalPolicy, CardContent, CardSubject, Choice, ConversationId, Pending, PendingId, Settlement, TurnId,
    UserId, Verdict,
};
use crate::protocols::{Undelivered, VerdictDelivery};
use crate::store::{Store, StoreError};

/// A card's timeout that no test reaches.
const NEVER_EXPIRES: Duration = Duration::from_secs(600);

/// Stands in for the conversations. It reports each event as text, such as "decided Once". Its policy allows `ls`.
struct FakeConversations {
    events: mpsc::UnboundedSender<String>,
    /// The next event with this text makes the card's task panic.
    panic_at: Rc<Cell<&'static str>>,
}

impl ConversationHooks for FakeConversations {
    fn notify<'a>(&'a self, _: &'a Pending, event: CardUpdate) -> LocalBoxFuture<'a, Result<(), StoreError>> {
        let text = match event {
            CardUpdate::Opened(_) => "opened".into(),
            CardUpdate::Decided(decision) => format!("decided {:?}", decision.outcome),
            CardUpdate::Retracted(_) => "retracted".into(),
            CardUpdate::Settled { decision, .. } => format!("settled {:?}", decision.outcome),
        };
        if self.panic_at.get() == text {
            self.panic_at.set("");
            panic!("the test asked for a panic");
        }
        let _ = self.events.send(text);
        Box::pin(async { Ok(()) })
    }

    fn policy(&self, _: &Pending) -> Arc<ApprovalPolicy> {
        Arc::new(ApprovalPolicy { allow: vec!["ls".into()], ..ApprovalPolicy::default() })
    }

    fn may_allow<'a>(&'a self, _: &'a Pending, _: &'a UserId) -> LocalBoxFuture<'a, bool> {
        Box::pin(async { true })
    }

    fn send_message<'a>(
        &'a self,
        _: &'a Pending,
        _: UserId,
        _: String,
    ) -> LocalBoxFuture<'a, Result<TurnId, String>> {
        Box::pin(async { Ok(TurnId::generate()) })
    }

    fn count_panic(&self) {}
}

/// Makes the relay actor itself panic.
#[derive(Message)]
#[rtype(result = "()")]
struct Panic;

impl Handler<Panic> for Relay {
    type Result = ();

    fn handle(&mut self, _: Panic, _: &mut Context<Self>) {
        panic!("the test asked for a panic");
    }
}

struct Fixture {
    relay: Addr<Relay>,
    store: Store,
    events: mpsc::UnboundedReceiver<String>,
    panic_at: Rc<Cell<&'static str>>,
    _folder: TempDir,
}

/// The agent's end of a card.
struct Agent {
    card: PendingId,
    deliveries: mpsc::Receiver<VerdictDelivery>,
}

impl Agent {
    /// Waits for a verdict, and confirms it. `None` if the relay hangs up, which an agent takes as a denial.
    async fn accept(&mut self) -> Option<Verdict> {
        let delivery = self.deliveries.recv().await?;
        delivery.receipt.send(Ok(())).unwrap();
        Some(delivery.verdict)
    }
}

impl Fixture {
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let is_shared = false;
        let (store, _writer) =
            Store::open(&Location::File(folder.path().join("store.db")), is_shared).await.unwrap();
        let (sender, events) = mpsc::unbounded_channel();
        let panic_at = Rc::new(Cell::new(""));
        let relay =
            Relay::new(store.clone(), FakeConversations { events: sender, panic_at: panic_at.clone() })
                .start();
        Self { relay, store, events, panic_at, _folder: folder }
    }

    /// Opens an approval for `command`, as an agent would.
    fn open_approval(&self, command: &str, timeout: Duration) -> Agent {
        let subject = CardSubject::Approval {
            tool: "bash".into(),
            command: Some(command.into()),
            folder: None,
            widest: Choice::Always,
        };
        let pending = Pending {
            id: PendingId::generate(),
            conversation: ConversationId::generate(),
            parent: None,
            owner: UserId::owner(),
            turn: TurnId::generate(),
            author: UserId::owner(),
            provider: "p".into(),
            ask: CardContent { step: None, text: command.into(), subject, timeout },
        };
        let card = pending.id;
        let (sender, deliveries) = mpsc::channel(1);
        self.relay.do_send(Open(Arc::new(pending), Some(sender)));
        Agent { card, deliveries }
    }

    /// Replies to the agent's card as the server's owner. The reply runs as a task, since it waits for the agent.
    fn decide(&self, agent: &Agent, choice: Choice) -> tokio::task::JoinHandle<ReplyResult> {
        let reply = Reply { decision: Some(choice), answer: None };
        let sent = self.relay.send(SubmitReply { id: agent.card, by: UserId::owner(), reply });
        actix::spawn(async { sent.await.unwrap() })
    }

    /// Checks that the conversation receives these events next.
    async fn expect(&mut self, events: &[&str]) {
        for event in events {
            assert_eq!(self.events.recv().await.unwrap(), *event);
        }
    }

    async fn stored_outcome(&self, agent: &Agent) -> Settlement {
        self.store.decision(agent.card).await.unwrap().unwrap().outcome
    }
}

#[actix::test]
async fn the_conversation_hears_of_a_rule_or_an_expiry_before_the_agent_does() {
    let mut fixture = Fixture::start().await;
    let mut agent = fixture.open_approval("ls", NEVER_EXPIRES);
    assert_eq!(agent.accept().await, Some(Verdict::AllowOnce));
    assert_eq!(fixture.events.try_recv().unwrap(), "decided Once");
    fixture.expect(&["settled Once"]).await;

    let mut agent = fixture.open_approval("rm x", Duration::ZERO);
    fixture.expect(&["opened"]).await;
    assert_eq!(agent.accept().await, Some(Verdict::Expired));
    assert_eq!(fixture.events.try_recv().unwrap(), "decided Expired");
    fixture.expect(&["settled Expired"]).await;
}

#[actix::test]
async fn a_decision_that_does_not_reach_the_agent_is_retracted() {
    let mut fixture = Fixture::start().await;
    let mut agent = fixture.open_approval("rm x", NEVER_EXPIRES);
    let reply = fixture.decide(&agent, Choice::Always);
    let delivery = agent.deliveries.recv().await.unwrap();
    delivery.receipt.send(Err(Undelivered::Failed(String::new()))).unwrap();
    assert!(matches!(reply.await.unwrap(), Err(ReplyError::Undelivered(_))));
    fixture.expect(&["opened", "decided Always", "retracted"]).await;
    assert_eq!(fixture.store.decision(agent.card).await.unwrap(), None);
    assert_eq!(fixture.store.grants(&UserId::owner()).await.unwrap(), []);
}

#[actix::test]
async fn open_cards_outlive_a_panic_of_the_relay() {
    let mut fixture = Fixture::start().await;
    let mut agent = fixture.open_approval("rm x", NEVER_EXPIRES);
    fixture.expect(&["opened"]).await;
    assert!(fixture.relay.send(Panic).await.is_err());

    assert_eq!(fixture.relay.send(List).await.unwrap()[0].id, agent.card);
    let reply = fixture.decide(&agent, Choice::Once);
    assert_eq!(agent.accept().await, Some(Verdict::AllowOnce));
    assert_eq!(reply.await.unwrap().unwrap(), (Settlement::Once, None));
}

#[actix::test]
async fn a_panic_before_the_agent_has_a_verdict_denies_the_card_and_leaves_no_grant() {
    for (panic_at, events) in
        [("opened", &["settled Deny"][..]), ("decided Always", &["opened", "settled Deny"])]
    {
        let mut fixture = Fixture::start().await;
        fixture.panic_at.set(panic_at);
        let mut agent = fixture.open_approval("rm x", NEVER_EXPIRES);
        let reply = fixture.decide(&agent, Choice::Always);

        assert_eq!(agent.accept().await, None);
        fixture.expect(events).await;
        assert_eq!(reply.await.unwrap().unwrap_err().to_string(), "this request was already denied");
        assert_eq!(fixture.stored_outcome(&agent).await, Settlement::Deny);
        assert_eq!(fixture.store.grants(&UserId::owner()).await.unwrap(), []);
        assert!(fixture.relay.send(List).await.unwrap().is_empty());
    }
}

#[actix::test]
async fn a_panic_after_the_agent_has_its_verdict_keeps_the_true_record() {
    let mut fixture = Fixture::start().await;
    fixture.panic_at.set("settled Once");
    let mut agent = fixture.open_approval("ls", NEVER_EXPIRES);
    assert_eq!(agent.accept().await, Some(Verdict::AllowOnce));
    fixture.expect(&["decided Once", "settled Once"]).await;
    assert_eq!(fixture.stored_outcome(&agent).await, Settlement::Once);
    assert_eq!(fixture.store.audit_log(None, 10).await.unwrap().len(), 1);
}
