//! The naming actor: titles each agent session once.
//!
//! Any reply from the agent, a refusal too, stamps the session for good. Only a call that never got
//! a reply leaves it for the next successful turn. Nobody waits on a call for longer than the race.

use std::collections::HashSet;
use std::time::Duration;

use actix::prelude::*;
use futures_util::future::LocalBoxFuture;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::protocols::Titled;
use crate::store::{SessionKey, Store, StoreError, Write};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const RACE: Duration = Duration::from_millis(2500);

/// Where stamps are kept.
pub trait Stamps: Clone + Unpin + 'static {
    async fn has(&self, key: &SessionKey) -> Result<bool, StoreError>;
    async fn put(&self, key: &SessionKey) -> Result<(), StoreError>;
}

impl Stamps for Store {
    async fn has(&self, key: &SessionKey) -> Result<bool, StoreError> {
        self.is_stamped(key).await
    }

    async fn put(&self, key: &SessionKey) -> Result<(), StoreError> {
        self.write(Write::default().stamp(key)).await
    }
}

pub struct Naming<S = Store> {
    stamps: S,
    /// Sessions with a call in flight, or with a stamp that the store did not take.
    busy: HashSet<SessionKey>,
    background_tasks: TaskTracker,
}

impl<S> Naming<S> {
    pub fn new(stamps: S, background_tasks: TaskTracker) -> Self {
        Self { stamps, busy: HashSet::new(), background_tasks }
    }
}

impl<S: Stamps> Actor for Naming<S> {
    type Context = Context<Self>;
}

/// Sent after each successful turn. The reply comes when the session is stamped, or the race is lost.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Name {
    pub key: SessionKey,
    pub call: Box<dyn FnOnce() -> LocalBoxFuture<'static, Titled> + Send>,
}

#[derive(Message)]
#[rtype(result = "()")]
struct Free(SessionKey);

impl<S: Stamps> Handler<Name> for Naming<S> {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, Name { key, call }: Name, ctx: &mut Context<Self>) -> Self::Result {
        if !self.busy.insert(key.clone()) {
            return Box::pin(async {});
        }
        let (stamps, naming) = (self.stamps.clone(), ctx.address());
        let task = self.background_tasks.spawn_local(async move {
            let is_due = stamps.has(&key).await.is_ok_and(|stamped| !stamped);
            let replied = is_due && timeout(CALL_TIMEOUT, call()).await == Ok(Titled::Replied);
            if !replied || stamps.put(&key).await.is_ok() {
                naming.do_send(Free(key));
            }
        });
        Box::pin(async move { drop(timeout(RACE, task).await) })
    }
}

impl<S: Stamps> Handler<Free> for Naming<S> {
    type Result = ();

    fn handle(&mut self, Free(key): Free, _: &mut Context<Self>) {
        self.busy.remove(&key);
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

    impl Stamps for Rc<RefCell<HashSet<SessionKey>>> {
        async fn has(&self, key: &SessionKey) -> Result<bool, StoreError> {
            Ok(self.borrow().contains(key))
        }

        async fn put(&self, key: &SessionKey) -> Result<(), StoreError> {
            self.borrow_mut().insert(key.clone());
            Ok(())
        }
    }

    /// Each turn is: the pause before it in seconds, then how its call would go and after how many
    /// seconds. Returns how long each turn waited, in tenths of a second, and how many calls were made.
    async fn turns(turns: &[(u64, Titled, u64)]) -> (Vec<u128>, usize) {
        tokio::time::pause();
        let naming = Naming::new(Rc::default(), TaskTracker::new()).start();
        let key = SessionKey {
            conversation: ConversationId::generate(),
            provider: "p".into(),
            session: "s".into(),
        };
        let (calls, mut waits) = (Arc::new(AtomicUsize::new(0)), Vec::new());
        for &(pause, titled, seconds) in turns {
            sleep(Duration::from_secs(pause)).await;
            let (calls, began) = (calls.clone(), Instant::now());
            let call = move || -> LocalBoxFuture<_> {
                calls.fetch_add(1, Ordering::Relaxed);
                Box::pin(async move { sleep(Duration::from_secs(seconds)).map(|()| titled).await })
            };
            naming.send(Name { key: key.clone(), call: Box::new(call) }).await.unwrap();
            waits.push(began.elapsed().as_millis() / 100);
        }
        (waits, calls.load(Ordering::Relaxed))
    }

    use Titled::{Replied, Unreachable};
    use futures_util::FutureExt;

    #[actix::test]
    async fn a_session_is_titled_after_a_network_failure_but_never_after_a_reply() {
        assert_eq!(
            turns(&[(0, Unreachable, 0), (1, Replied, 1), (1, Replied, 1)]).await,
            (vec![0, 10, 0], 2)
        );
    }

    #[actix::test]
    async fn a_slow_call_loses_the_race_but_its_late_reply_counts_and_none_runs_beside_it() {
        assert_eq!(turns(&[(0, Replied, 9), (1, Replied, 1), (20, Replied, 1)]).await, (vec![25, 0, 0], 1));
    }

    #[actix::test]
    async fn a_call_is_given_up_after_ten_seconds_and_the_next_turn_tries_again() {
        assert_eq!(turns(&[(0, Replied, 11), (7, Replied, 1), (1, Replied, 1)]).await, (vec![25, 0, 10], 2));
    }
}
