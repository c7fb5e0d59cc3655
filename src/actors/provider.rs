//! The provider actor: one per provider and arbiter, owning its connections and calls in flight.
//!
//! Each call is a task of its own, so no token passes through this actor. Unless it is aborted, a
//! call reports its outcome exactly once, even if it panics. An agent's call is instead
//! told to stop, and winds down in its own time.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use actix::prelude::*;
use futures_util::FutureExt;
use tokio::task::AbortHandle;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::Dependencies;
use crate::fanout::pacing;
use crate::fanout::pacing::Flush;
use crate::model::{Outcome, ProviderRequest, Session, Stop, TurnError, UserId};
use crate::protocols::{CallOptions, Sink, http};
use crate::providers::Provider;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId(u64);

impl CallId {
    pub fn generate() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// Whoever made a call: takes its output, then its outcome.
pub trait Caller: Sink + Send {
    fn output(&self) -> Arc<dyn Flush>;

    fn finish(self: Box<Self>, outcome: Outcome);
}

#[derive(Message)]
#[rtype(result = "()")]
pub struct Call {
    pub id: CallId,
    pub author: UserId,
    pub request: Arc<ProviderRequest>,
    pub policy: CallOptions,
    pub caller: Box<dyn Caller>,
    pub span: Span,
}

/// Stops the run that a crash left behind in this session.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Abandon(pub Session);

/// Hangs up on the provider, if the call is still going.
#[derive(Message)]
#[rtype(result = "()")]
struct Release {
    call: CallId,
    /// Whether an agent is told to stop.
    is_polite: bool,
}

/// A call in flight, which is aborted when this is dropped.
pub struct CallGuard {
    pub id: CallId,
    provider: Option<Addr<ProviderActor>>,
}

impl CallGuard {
    pub fn start(provider: Addr<ProviderActor>, call: Call) -> Self {
        let id = call.id;
        provider.do_send(call);
        Self { id, provider: Some(provider) }
    }

    /// A call that fails without reaching any provider.
    pub fn refuse(id: CallId, caller: Box<dyn Caller>, failure: TurnError) -> Self {
        caller.finish(failure.into());
        Self { id, provider: None }
    }

    /// Says no more to the provider, whose session may be another node's by now.
    pub fn abort(mut self) {
        self.release(false);
    }

    fn release(&mut self, is_polite: bool) {
        self.provider
            .take()
            .iter()
            .for_each(|provider| provider.do_send(Release { call: self.id, is_polite }));
    }
}

impl Drop for CallGuard {
    fn drop(&mut self) {
        self.release(true);
    }
}

pub struct ProviderActor {
    provider: Arc<Provider>,
    deps: Arc<Dependencies>,
    http: Result<http::Client, TurnError>,
    /// An agent's call also has a signal to stop.
    calls: HashMap<CallId, (AbortHandle, Option<CancellationToken>)>,
}

impl ProviderActor {
    pub fn new(provider: Arc<Provider>, deps: Arc<Dependencies>) -> Self {
        Self { http: provider.client_here(), provider, deps, calls: HashMap::new() }
    }
}

impl Actor for ProviderActor {
    type Context = Context<Self>;
}

impl Handler<Call> for ProviderActor {
    type Result = ();

    fn handle(
        &mut self,
        Call { id, author, request, policy, mut caller, span }: Call,
        _: &mut Context<Self>,
    ) {
        let http = match &self.http {
            Ok(http) => http.clone(),
            Err(failure) => return caller.finish(failure.clone().into()),
        };
        let (provider, deps) = (self.provider.clone(), self.deps.clone());
        let signal = provider.backend.agent().map(|_| caller.stop_signal());
        let (stop, errand) = (
            signal.clone().unwrap_or_default(),
            signal.as_ref().map(|_| self.deps.activity.background_tasks.token()),
        );
        let task = async move {
            let _errand = errand;
            let call = async {
                let Some(_slot) = stop
                    .run_until_cancelled(
                        provider
                            .admit(&deps.store, &author, |status_update| caller.status_update(status_update)),
                    )
                    .await
                else {
                    return Ok(Stop::Aborted).into();
                };
                let output = caller.output();
                pacing::paced(provider.backend.call(&http, &request, policy, &mut *caller), output).await
            };
            let outcome = AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(|_| {
                deps.activity.metrics.panics.inc();
                TurnError::internal().into()
            });
            provider.observe(&outcome);
            caller.finish(outcome);
        };
        let task = actix::spawn(task.instrument(span));
        self.calls.insert(id, (task.abort_handle(), signal));
    }
}

impl Handler<Abandon> for ProviderActor {
    type Result = ();

    fn handle(&mut self, Abandon(session): Abandon, _: &mut Context<Self>) {
        let (provider, http) = (self.provider.clone(), self.http.clone());
        self.deps.activity.background_tasks.spawn_local(async move {
            if let (Some(agent), Ok(http)) = (provider.backend.agent(), http) {
                agent.abandon(&http, &session).await;
            }
        });
    }
}

impl Handler<Release> for ProviderActor {
    type Result = ();

    fn handle(&mut self, Release { call, is_polite }: Release, _: &mut Context<Self>) {
        match self.calls.remove(&call) {
            Some((_, Some(signal))) if is_polite => signal.cancel(),
            Some((task, _)) => task.abort(),
            None => {}
        }
    }
}
