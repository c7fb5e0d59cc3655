//! Tests of the running actors, for what no outside input can cause: panics, and events at exact moments.
//!
//! The provider is the simulator, which takes its settings from the user message. `tokens=2` makes it answer `t1 t2.`,
//! `ttft_ms` is the time to the first token, `itl_ms` is the time between tokens, and `fail=stall` makes it hang.

use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, join_all};
use serde_json::Value;
use tokio::time::Instant;

use super::conversation::ConversationActor;
use super::{
    Cancel, CommandError, ConversationSettings, Dependencies, Directory, Preview, Read, SoleHost, Submit,
};
use crate::accounts::Accounts;
use crate::activity::{Activity, Capacity};
use crate::fanout::{Subscriber, Subscribers, WaiterId};
use crate::model::{
    Channel, Conversation, ConversationId, EventId, Outcome, ProviderRequest, TurnError, UserId,
};
use crate::notify::{Notifier, Peers};
use crate::protocols::sim::Simulator;
use crate::protocols::{Backend, CallOptions, Sink, http};
use crate::providers::{Catalog, Provider, Providers};
use crate::relay::Approvers;
use crate::store::Store;

/// The simulator, except that the prompt `panic` makes it panic after one word.
struct PanickingSimulator(Box<dyn Backend>);

impl Backend for PanickingSimulator {
    fn client(&self) -> Result<http::Client, http::Error> {
        self.0.client()
    }

    fn call<'a>(
        &'a self,
        http: &'a http::Client,
        request: &'a ProviderRequest,
        options: CallOptions,
        sink: &'a mut dyn Sink,
    ) -> LocalBoxFuture<'a, Outcome> {
        if request.history.last().unwrap().text() == "panic" {
            sink.write(Channel::Text, "before");
            panic!("as the test asked");
        }
        self.0.call(http, request, options, sink)
    }

    fn models<'a>(
        &'a self,
        http: &'a http::Client,
    ) -> LocalBoxFuture<'a, Result<Option<Vec<String>>, TurnError>> {
        self.0.models(http)
    }
}

/// A command that only tests can send to a conversation's actor.
#[derive(Clone, Message)]
#[rtype(result = "Result<(), CommandError>")]
enum Inject {
    Panic,
    Stop,
    /// Makes the actor take no message for this long, as a slow commit does.
    HoldMailbox(Duration),
}

impl Handler<Inject> for ConversationActor {
    type Result = Result<(), CommandError>;

    fn handle(&mut self, injected: Inject, ctx: &mut Context<Self>) -> Self::Result {
        match injected {
            Inject::Panic => panic!("as the test asked"),
            Inject::Stop => ctx.stop(),
            Inject::HoldMailbox(time) => ctx.wait(fut::wrap_future(tokio::time::sleep(time))),
        }
        Ok(())
    }
}

/// A directory whose one worker is the test's own thread.
struct Rig {
    directory: Arc<Directory>,
    accounts: Arc<Accounts>,
    _folder: tempfile::TempDir,
}

impl Rig {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (store, _) =
            Store::open(&crate::config::Location::File(folder.path().join("store.db")), false).await.unwrap();
        let catalog = Catalog::new(vec![Arc::new(Provider::new(
            "p",
            "sim",
            Arc::new(PanickingSimulator(Simulator::open())),
        ))]);
        let accounts =
            Arc::new(Accounts::load(&store, Peers::default(), "token", Default::default()).await.unwrap());
        let activity = Arc::new(Activity::new(Capacity::new(1024, 1, 1000)));
        let providers = Arc::new(Providers::new(catalog, accounts.clone(), store.clone(), activity.clone()));
        let notifier = Arc::new(Notifier::new(store.clone(), Peers::default()));
        let approvers = Arc::new(Approvers {
            store: store.clone(),
            accounts: accounts.clone(),
            providers: providers.clone(),
            notifier: notifier.clone(),
            webhook: None,
        });
        let deps = Dependencies {
            store,
            accounts: accounts.clone(),
            providers,
            notifier,
            activity,
            settings: ConversationSettings {
                prompt: Default::default(),
                idle_timeout: Duration::from_secs(600),
                hosting: Default::default(),
            },
        };
        let directory = Directory::start_on(vec![Arbiter::current()], deps, approvers, Box::new(SoleHost));
        Self { directory, accounts, _folder: folder }
    }

    async fn create(&self) -> ConversationId {
        self.directory.create(&Conversation::new(UserId::owner(), "p".into(), "sim".into())).await.unwrap()
    }

    fn subscriber(&self) -> Arc<Subscriber> {
        Subscriber::alone(self.accounts.users.identify("token").unwrap())
    }

    /// Sends a user message, and returns a subscriber to its turn.
    async fn send(&self, id: ConversationId, text: &str) -> Arc<Subscriber> {
        let subscriber = self.subscriber();
        let submit =
            Submit { subscriber: Some(subscriber.clone()), ..Submit::new(UserId::owner(), text.into()) };
        self.directory.ask(id, &UserId::owner(), submit).await.unwrap();
        subscriber
    }
}

/// Returns the subscriber's next event, or `None` once its stream has ended.
async fn next(subscriber: &Subscriber) -> Option<Value> {
    let frame = std::future::poll_fn(|cx| subscriber.outbox.poll_next(cx)).await?;
    Some(serde_json::from_str(&frame.json()).unwrap())
}

/// Returns the answer that ends the subscriber's turn.
async fn ending(subscriber: &Subscriber) -> Value {
    let mut last = Value::Null;
    while let Some(event) = next(subscriber).await {
        last = event;
    }
    last["message"].take()
}

#[actix::test]
async fn a_panic_in_a_provider_call_fails_that_turn_alone() {
    let rig = Rig::new().await;
    let id = rig.create().await;
    let doomed = rig.send(id, "panic").await;
    let queued = rig.send(id, "tokens=1").await;
    let answer = ending(&doomed).await;
    assert_eq!(
        [&answer["status"], &answer["error"]["kind"], &answer["text"]],
        ["failed", "internal", "before"]
    );
    assert_eq!(ending(&queued).await["text"], "t1.");
}

#[actix::test]
async fn a_panic_in_an_actor_costs_one_turn_which_still_ends_for_its_subscriber() {
    let rig = Rig::new().await;
    let id = rig.create().await;
    let neighbour = rig.create().await;
    let doomed = rig.send(id, "fail=stall").await;
    let queued = rig.send(id, "tokens=1").await;
    let spared = rig.send(neighbour, "tokens=2").await;
    assert!(matches!(
        rig.directory.ask(id, &UserId::owner(), Inject::Panic).await,
        Err(CommandError::Panicked)
    ));

    assert_eq!(ending(&doomed).await["error"]["kind"], "internal");
    assert_eq!(ending(&queued).await["text"], "t1.");
    assert_eq!(ending(&spared).await["text"], "t1 t2.");
    assert_eq!(rig.directory.counts().running, 0);
}

#[actix::test]
async fn a_message_that_meets_a_stopping_actor_goes_to_the_next_one_once() {
    let rig = Rig::new().await;
    let owner = UserId::owner();
    let id = rig.create().await;
    let (_, subscriber) =
        tokio::join!(biased; rig.directory.ask(id, &owner, Inject::Stop), rig.send(id, "tokens=1"));
    assert_eq!(ending(&subscriber).await["status"], "done");
    assert_eq!(rig.directory.ask(id, &owner, Read).await.unwrap().messages.len(), 2);
}

#[actix::test]
async fn a_checkpoint_that_falls_due_as_a_turn_is_cancelled_leaves_nothing_to_the_next_answer() {
    let rig = Rig::new().await;
    let owner = UserId::owner();
    let id = rig.create().await;
    let cancelled = rig.send(id, "tokens=2 fail=stall after=1").await;
    while next(&cancelled).await.unwrap()["type"] != "delta" {}
    tokio::time::pause();
    rig.directory.ask(id, &owner, Inject::HoldMailbox(Duration::from_secs(1))).await.unwrap();
    rig.directory.ask(id, &owner, Cancel(None)).await.unwrap();
    tokio::time::resume();

    let wordless = rig.send(id, "ttft_ms=600000").await;
    rig.directory.ask(id, &owner, Inject::Panic).await.unwrap_err();
    assert_eq!(ending(&wordless).await["text"], "");
}

#[actix::test]
async fn a_large_history_leaves_memory_after_its_turn_and_is_read_again_for_the_next() {
    let rig = Rig::new().await;
    let owner = UserId::owner();
    let id = rig.create().await;
    let large = format!("tokens=1 ttft_ms=0 {}", "a".repeat(3 << 20));
    let mut oldest = None;
    for _ in 0..3 {
        ending(&*rig.send(id, &large).await).await;
        let page = rig.directory.ask(id, &owner, Read).await.unwrap();
        oldest.get_or_insert_with(|| Arc::downgrade(&page.messages[0]));
    }
    let oldest = oldest.unwrap();
    assert!(oldest.upgrade().is_some());
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(3)).await;
    tokio::time::resume();
    assert!(oldest.upgrade().is_none());

    let next = Preview(Submit::new(owner.clone(), "next".into()));
    let prompt = serde_json::to_value(rig.directory.ask(id, &owner, next).await.unwrap()).unwrap();
    // Three turns of two messages each, and the new user message.
    assert_eq!(prompt["messages"].as_array().unwrap().len(), 7);
}

/// A subscriber that waits to be sent the events that it missed.
struct Waiting {
    /// All the subscribers of its conversation.
    subscribers: Arc<Subscribers>,
    waiter: WaiterId,
    subscriber: Arc<Subscriber>,
}

#[actix::test]
async fn one_catch_up_attaches_every_waiter_with_the_same_cursor_and_no_other() {
    let rig = Rig::new().await;
    let owner = UserId::owner();
    let id = rig.create().await;
    let [first, same_cursor, other_cursor] = [None, None, Some(EventId(1))].map(|cursor| {
        let subscriber = rig.subscriber();
        let (subscribers, waiter) = rig.directory.add_waiter(id, &owner, &subscriber, None, cursor);
        Waiting { subscribers, waiter, subscriber }
    });
    first
        .subscribers
        .attach_waiter(first.waiter, async |follow| rig.directory.ask(id, &owner, follow).await)
        .await
        .unwrap();
    let is_attached = |subscriber: &Subscriber| next(subscriber).now_or_never().is_some();
    assert_eq!(
        [&*first.subscriber, &*same_cursor.subscriber, &*other_cursor.subscriber].map(is_attached),
        [true, true, false]
    );
}

/// Runs `streams` answers at once, each of 100 tokens that come 10 ms apart. Returns for each answer when each of its
/// deltas (text events) came, and how many tokens the delta had.
async fn deltas(streams: usize) -> Vec<Vec<(Duration, usize)>> {
    let rig = Rig::new().await;
    let mut subscribers = Vec::new();
    for _ in 0..streams {
        subscribers.push(rig.send(rig.create().await, "tokens=100 itl_ms=10 ttft_ms=30000").await);
    }
    tokio::time::pause();
    let began = Instant::now();
    let follow = async |subscriber: &Arc<Subscriber>| {
        let mut deltas = Vec::new();
        while deltas.iter().map(|(_, tokens)| tokens).sum::<usize>() < 100 {
            if let Some(text) = next(subscriber).await.unwrap()["text"].as_str() {
                deltas.push((began.elapsed(), text.split_whitespace().count()));
            }
        }
        deltas
    };
    join_all(subscribers.iter().map(follow)).boxed_local().await
}

#[actix::test]
async fn a_quiet_worker_holds_no_token_back() {
    assert_eq!(deltas(1).await[0].len(), 100);
}

#[actix::test]
async fn a_busy_worker_merges_tokens_but_never_the_first_and_never_for_50_ms() {
    let streams = deltas(60).await;
    // On average, a delta has more than two tokens.
    assert!(streams.iter().map(Vec::len).sum::<usize>() < 60 * 50);
    for deltas in streams {
        let first = deltas[0].0;
        let mut tokens_before = 0;
        assert_eq!(deltas[0].1, 1);
        for (at, tokens) in deltas {
            // The delta's oldest token was written `10 * tokens_before` ms after the first.
            assert!(at - first < Duration::from_millis(10 * tokens_before + 50));
            tokens_before += tokens as u64;
        }
    }
}
