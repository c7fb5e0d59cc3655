//! The provider actor: one for each provider on each worker. It owns the tasks of conversations' running calls.
//!
//! Each call is a task that sends its output straight to its conversation. It reports its outcome exactly once,
//! even if it panics, unless it is aborted. An LLM's call is cancelled by aborting its task. An agent's call is told
//! to stop instead, and its task goes on until the agent's run has been stopped.
//!
//! The *pacer*, in `fanout::pacing`, decides when a call's buffered tokens are passed on.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use actix::prelude::*;
use tokio::task::AbortHandle;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

use super::Dependencies;
use crate::fanout::pacing::{self, Flush};
use crate::model::{Outcome, ProviderRequest, Session, TurnError};
use crate::protocols::{CallOptions, Sink};
use crate::providers::{Provider, ProviderCall};

/// Identifies a call within this process, so that a conversation can ignore the late output of an earlier call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CallId(u64);

impl CallId {
    pub fn generate() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// The conversation's end of a call. It receives the output, and then the outcome.
pub trait CallReceiver: Sink + Send {
    /// The buffer in which the call's tokens gather, until the pacer flushes them.
    fn output(&self) -> Arc<dyn Flush>;

    fn finish(self: Box<Self>, outcome: Outcome);
}

/// Runs a call in a new task. [`CallGuard::run`] sends this message.
#[derive(Message)]
#[rtype(result = "()")]
pub struct RunCall {
    pub id: CallId,
    /// Makes the call, and records its usage however it ends.
    pub call: ProviderCall,
    pub request: ProviderRequest,
    /// How the call is made, such as how often it is retried.
    pub options: CallOptions,
    pub receiver: Box<dyn CallReceiver>,
    /// The turn's span, under which the call logs.
    pub span: Span,
}

/// Stops the agent's run that a crash left behind in this session.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Abandon(pub Session);

/// Cancels a call if it is still running, and forgets it.
#[derive(Message)]
#[rtype(result = "()")]
struct Release {
    id: CallId,
    agent_run: AgentRun,
}

/// What happens to an agent's run when its call is cancelled.
#[derive(Clone, Copy, PartialEq)]
enum AgentRun {
    /// The agent is told to stop its run.
    Stop,
    /// The agent is told nothing, and the call's task is aborted.
    LeaveAlone,
}

/// A running call, which is cancelled when this guard is dropped.
pub struct CallGuard {
    pub id: CallId,
    /// `None` if the call never started, or has been released.
    actor: Option<Addr<ProviderActor>>,
}

impl CallGuard {
    /// Starts a call.
    pub fn run(actor: Addr<ProviderActor>, call: RunCall) -> Self {
        let id = call.id;
        actor.do_send(call);
        Self { id, actor: Some(actor) }
    }

    /// Reports `error` as the outcome of a call, without reaching any provider.
    pub fn refuse(id: CallId, receiver: Box<dyn CallReceiver>, error: TurnError) -> Self {
        receiver.finish(error.into());
        Self { id, actor: None }
    }

    /// Cancels the call without telling an agent to stop, since another node may be using its session by now.
    pub fn abort(mut self) {
        self.release(AgentRun::LeaveAlone);
    }

    fn release(&mut self, agent_run: AgentRun) {
        if let Some(actor) = self.actor.take() {
            actor.do_send(Release { id: self.id, agent_run });
        }
    }
}

impl Drop for CallGuard {
    fn drop(&mut self) {
        self.release(AgentRun::Stop);
    }
}

/// Starts and cancels the calls that one worker's conversations make to one provider.
pub struct ProviderActor {
    provider: Arc<Provider>,
    deps: Arc<Dependencies>,
    calls: HashMap<CallId, RunningCall>,
}

struct RunningCall {
    task: AbortHandle,
    /// Tells an agent's call to stop. `None` for an LLM's.
    stop_signal: Option<CancellationToken>,
}

impl ProviderActor {
    pub fn new(provider: Arc<Provider>, deps: Arc<Dependencies>) -> Self {
        Self { provider, deps, calls: HashMap::new() }
    }
}

impl Actor for ProviderActor {
    type Context = Context<Self>;
}

impl Handler<RunCall> for ProviderActor {
    type Result = ();

    fn handle(&mut self, message: RunCall, _: &mut Context<Self>) {
        let RunCall { id, call, request, options, mut receiver, span } = message;
        let is_agent = self.provider.is_agent();
        let stop_signal = is_agent.then(|| receiver.stop_signal());
        // An agent's call can outlast its turn while it stops the run, and shutdown must wait for that.
        // The tracker counts this token as a task for as long as it is held.
        let background_task = is_agent.then(|| self.deps.activity.background_tasks.token());
        let task = async move {
            let _background_task = background_task;
            let output = receiver.output();
            let outcome = pacing::paced(Box::pin(call.run(&request, options, &mut *receiver)), output).await;
            receiver.finish(outcome);
        };
        let task = actix::spawn(task.instrument(span)).abort_handle();
        self.calls.insert(id, RunningCall { task, stop_signal });
    }
}

impl Handler<Abandon> for ProviderActor {
    type Result = ();

    fn handle(&mut self, Abandon(session): Abandon, _: &mut Context<Self>) {
        let provider = self.provider.clone();
        self.deps.activity.background_tasks.spawn_local(async move {
            // `client_here` is this thread's HTTP client for the provider.
            if let Some(agent) = provider.backend.agent()
                && let Ok(http) = provider.client_here()
            {
                agent.abandon(&http, &session).await;
            }
        });
    }
}

impl Handler<Release> for ProviderActor {
    type Result = ();

    fn handle(&mut self, Release { id, agent_run }: Release, _: &mut Context<Self>) {
        let Some(call) = self.calls.remove(&id) else { return };
        match call.stop_signal {
            Some(signal) if agent_run == AgentRun::Stop => signal.cancel(),
            _ => call.task.abort(),
        }
    }
}
