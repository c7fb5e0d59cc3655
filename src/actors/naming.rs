//! The naming actor, which gives each agent session a title, once.
//!
//! After any reply from the agent, even a refusal, the session is recorded as titled and never tried again. Only a
//! call that got no reply is repeated, after the next successful turn.

use std::collections::HashSet;
use std::time::Duration;

use actix::prelude::*;
use futures_util::future::LocalBoxFuture;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::protocols::TitleResult;
use crate::store::{SessionKey, Store, StoreError, Write};

/// After this long, a call counts as having got no reply.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the sender of [`Name`] is kept waiting. The call itself may go on after that.
const MAX_WAIT: Duration = Duration::from_millis(2500);

/// The lasting record of which sessions have been titled. Tests keep it in memory.
pub trait TitledSessions: Clone + Unpin + 'static {
    async fn contains(&self, key: &SessionKey) -> Result<bool, StoreError>;
    async fn add(&self, key: &SessionKey) -> Result<(), StoreError>;
}

impl TitledSessions for Store {
    async fn contains(&self, key: &SessionKey) -> Result<bool, StoreError> {
        self.is_titled(key).await
    }

    async fn add(&self, key: &SessionKey) -> Result<(), StoreError> {
        self.write(Write::default().mark_titled(key)).await
    }
}

/// The naming actor.
pub struct Naming<S = Store> {
    titled_sessions: S,
    /// The sessions to make no call for: one is in flight, or the session was titled but storing that failed.
    skipped: HashSet<SessionKey>,
    background_tasks: TaskTracker,
}

impl<S> Naming<S> {
    pub fn new(titled_sessions: S, background_tasks: TaskTracker) -> Self {
        Self { titled_sessions, skipped: HashSet::new(), background_tasks }
    }
}

impl<S: TitledSessions> Actor for Naming<S> {
    type Context = Context<Self>;
}

/// Titles a session, unless that has been done. Sent after each successful turn. The reply comes when the work is
/// done, or after [`MAX_WAIT`].
#[derive(Message)]
#[rtype(result = "()")]
pub struct Name {
    pub key: SessionKey,
    /// Sends the title to the agent.
    pub call: Box<dyn FnOnce() -> LocalBoxFuture<'static, TitleResult> + Send>,
}

/// Takes a session out of `skipped`. The actor sends this to itself when a call is over and the store has its result.
#[derive(Message)]
#[rtype(result = "()")]
struct Finished(SessionKey);

impl<S: TitledSessions> Handler<Name> for Naming<S> {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, Name { key, call }: Name, ctx: &mut Context<Self>) -> Self::Result {
        if !self.skipped.insert(key.clone()) {
            return Box::pin(async {});
        }
        let titled_sessions = self.titled_sessions.clone();
        let naming = ctx.address();
        let task = self.background_tasks.spawn_local(async move {
            let needs_title = titled_sessions.contains(&key).await.is_ok_and(|is_titled| !is_titled);
            let replied = needs_title && timeout(CALL_TIMEOUT, call()).await == Ok(TitleResult::Replied);
            // If the agent replied but recording that fails, the session stays in `skipped`, so it is not titled
            // twice.
            if !replied || titled_sessions.add(&key).await.is_ok() {
                naming.do_send(Finished(key));
            }
        });
        Box::pin(async move {
            let _ = timeout(MAX_WAIT, task).await;
        })
    }
}

impl<S: TitledSessions> Handler<Finished> for Naming<S> {
    type Result = ();

    fn handle(&mut self, Finished(key): Finished, _: &mut Context<Self>) {
        self.skipped.remove(&key);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::model::ConversationId;
    use crate::protocols::TitleResult::{Replied, Unreachable};

    impl TitledSessions for Rc<RefCell<HashSet<SessionKey>>> {
        async fn contains(&self, key: &SessionKey) -> Result<bool, StoreError> {
            Ok(self.borrow().contains(key))
        }

        async fn add(&self, key: &SessionKey) -> Result<(), StoreError> {
            self.borrow_mut().insert(key.clone());
            Ok(())
        }
    }

    /// Each turn is: the pause before it in seconds, then how its call would go and after how many
    /// seconds. Returns how long each turn waited, in tenths of a second, and how many calls were made.
    async fn turns(turns: &[(u64, TitleResult, u64)]) -> (Vec<u128>, usize) {
        tokio::time::pause();
        let naming = Naming::new(Rc::default(), TaskTracker::new()).start();
        let key = SessionKey {
            conversation: ConversationId::generate(),
            provider: "p".into(),
            session: "s".into(),
        };
        let calls = Arc::new(AtomicUsize::new(0));
        let mut waits = Vec::new();
        for &(pause, titled, seconds) in turns {
            sleep(Duration::from_secs(pause)).await;
            let calls = calls.clone();
            let began = Instant::now();
            let call = move || -> LocalBoxFuture<_> {
                calls.fetch_add(1, Ordering::Relaxed);
                Box::pin(async move {
                    sleep(Duration::from_secs(seconds)).await;
                    titled
                })
            };
            naming.send(Name { key: key.clone(), call: Box::new(call) }).await.unwrap();
            waits.push(began.elapsed().as_millis() / 100);
        }
        (waits, calls.load(Ordering::Relaxed))
    }

    #[actix::test]
    async fn a_session_is_titled_after_a_network_failure_but_never_after_a_reply() {
        assert_eq!(
            turns(&[(0, Unreachable, 0), (1, Replied, 1), (1, Replied, 1)]).await,
            (vec![0, 10, 0], 2)
        );
    }

    #[actix::test]
    async fn nobody_waits_long_for_a_slow_call_but_its_late_reply_counts_and_none_runs_beside_it() {
        assert_eq!(turns(&[(0, Replied, 9), (1, Replied, 1), (20, Replied, 1)]).await, (vec![25, 0, 0], 1));
    }

    #[actix::test]
    async fn a_call_is_given_up_after_ten_seconds_and_the_next_turn_tries_again() {
        assert_eq!(turns(&[(0, Replied, 11), (7, Replied, 1), (1, Replied, 1)]).await, (vec![25, 0, 10], 2));
    }
}
