//! The way to a conversation, on whichever node hosts it. On a single node it adds nothing.
//!
//! The store decides who is alive and who hosts what. The bus only carries notes, and may lose them:
//! every order can be repeated, and a viewer that may have missed an event is briefed again.

mod bus;
mod deletion;
mod heartbeat;
mod inbound;
mod leases;
mod link;
mod local;
mod message;
mod node;
mod outage;
mod route;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio_util::sync::CancellationToken;

pub use bus::Bus;
pub use leases::{NODE_HOSTING_RULES, NodeLeases};
pub use local::LocalServer;
pub use message::Command;
pub use node::Candidate;

use crate::actors::{CommandError, Decide, StopWork, Submit};
use crate::fanout::Subscriber;
use crate::model::{ConversationId, EventId, Pending, TurnId, UserId};
use crate::relay::{Answer, Answered, List};
use crate::store::{ConversationInfo, StoreError, Write};
use node::Node;

pub struct Cluster {
    local: LocalServer,
    /// `None` for a server on its own.
    node: Option<Arc<Node>>,
}

impl Cluster {
    pub async fn start(local: LocalServer, candidate: Option<Candidate>) -> Result<Arc<Self>, StoreError> {
        let node = match candidate {
            Some(candidate) => Some(candidate.join(local.clone()).await?),
            None => local.directory.recover().await.map(|()| None)?,
        };
        let cluster = Arc::new(Self { local, node });
        actix::spawn(cluster.clone().finish_deletions());
        Ok(cluster)
    }

    pub fn store(&self) -> &crate::store::Store {
        &self.local.store
    }

    /// Fails while this node may not know of a change to people, tokens or providers.
    pub async fn check_current(&self) -> Result<(), CommandError> {
        match &self.node {
            Some(node) => node.check_current().await,
            None => Ok(()),
        }
    }

    /// Whether a load balancer should send requests here.
    pub async fn check_ready(&self) -> Result<(), CommandError> {
        match &self.node {
            _ if self.local.activity.is_shutting_down() => Err(CommandError::ShuttingDown),
            Some(node) => node.check_current().await.and(node.bus.check_connected()),
            None => Ok(self.local.store.write(Write::default()).await?),
        }
    }

    /// Delivers `command` to the conversation, which belongs to `owner`.
    pub async fn ask<C: Command>(
        &self,
        id: ConversationId,
        owner: &UserId,
        command: C,
    ) -> Result<C::Reply, CommandError> {
        match &self.node {
            Some(node) => Box::pin(node.route(id, owner, command)).await,
            None => command.run(&self.local.directory, id, owner).await,
        }
    }

    pub async fn submit(
        &self,
        id: ConversationId,
        owner: &UserId,
        submit: Submit,
    ) -> Result<TurnId, CommandError> {
        match &self.node {
            Some(node) => Box::pin(node.submit(id, owner, submit)).await,
            None => self.local.directory.ask(id, owner, submit).await,
        }
    }

    /// Gives `viewer` what it missed since `cursor`, or else a snapshot, and then every event.
    pub async fn subscribe(
        &self,
        id: ConversationId,
        owner: &UserId,
        viewer: &Arc<Subscriber>,
        cursor: Option<EventId>,
    ) -> Result<(), CommandError> {
        let (subscribers, guest) = self.local.directory.expect(id, owner, viewer, None, cursor);
        match &self.node {
            Some(node) => Box::pin(node.seat(&subscribers, owner, guest)).await,
            None => {
                subscribers
                    .usher(guest, async |follow| self.local.directory.ask(id, owner, follow).await)
                    .await
            }
        }
    }

    /// All that waits, oldest first.
    pub async fn pending(&self) -> Result<Vec<Arc<Pending>>, CommandError> {
        match &self.node {
            Some(_) => Ok(self.local.store.pending(None).await?),
            None => self.local.directory.relay.send(List).await.map_err(|_| CommandError::Panicked),
        }
    }

    pub async fn answer(&self, request: &Pending, answer: Answer) -> Result<Answered, CommandError> {
        match self.ask(request.conversation, &request.owner, Decide(answer.clone())).await {
            // A decision outlives its conversation.
            Err(CommandError::Gone) => {
                self.local.directory.relay.send(answer).await.map_err(|_| CommandError::Panicked)
            }
            answered => answered,
        }
    }

    /// Cancels the turns and requests of someone who has been removed, in every conversation.
    pub async fn stop_work_of(&self, author: &UserId) -> Result<(), CommandError> {
        let store = &self.local.store;
        // A message that was admitted just before the removal may still be on its way to the store.
        store.settle().await;
        let stop = async |conversation: ConversationInfo| {
            let stop = StopWork { author: author.clone(), includes_running: true };
            unless_gone(self.ask(conversation.id, &conversation.owner, stop).await)
        };
        join_all(store.with_work_of(author).await?.into_iter().map(stop)).await.into_iter().collect()
    }

    /// Waits for the turns that run or stream here, until `deadline`, and then dismisses all viewers.
    pub async fn drain(&self, grace: Duration, deadline: &CancellationToken) {
        let hosted = self.local.directory.drain(deadline.cancelled());
        match &self.node {
            Some(node) => node.drain(hosted, grace, deadline).await,
            None => hosted.await,
        }
        self.local.directory.all_subscribers().iter().for_each(|subscribers| subscribers.end_all());
    }

    pub async fn leave(&self) {
        if let Some(node) = &self.node {
            node.leave().await;
        }
    }
}

/// For a command that has nothing left to do if its conversation has been deleted.
pub fn unless_gone(result: Result<(), CommandError>) -> Result<(), CommandError> {
    match result {
        Err(CommandError::Gone) => Ok(()),
        other => other,
    }
}
