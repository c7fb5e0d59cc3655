//! The interface to the cluster. It is the only place that asks whether this server is one node of several.

use std::sync::Arc;
use std::time::Duration;

use actix::ArbiterHandle;
use tokio_util::sync::CancellationToken;

use super::local::LocalServer;
use super::message::Command;
use super::node::{Candidate, Node};
use crate::actors::{CommandError, Decide, Submit};
use crate::fanout::Subscriber;
use crate::model::{ConversationId, EventId, Pending, TurnId, UserId};
use crate::relay::{List, ReplyResult, SubmitReply};
use crate::store::{StoreError, Write};

/// Reaches conversations wherever they are hosted. The futures of the cluster's paths are boxed, so that they do
/// not enlarge the future of every request on a single server.
pub struct Cluster {
    local: LocalServer,
    /// `None` for a single server.
    node: Option<Arc<Node>>,
}

impl Cluster {
    /// With a `candidate`, which is this server's connection to the other nodes, joins the cluster. Without one,
    /// resumes the work that the previous process left unfinished.
    pub async fn start(local: LocalServer, candidate: Option<Candidate>) -> Result<Arc<Self>, StoreError> {
        let node = match candidate {
            Some(candidate) => Some(candidate.join(local.clone()).await),
            None => {
                local.directory.recover().await?;
                None
            }
        };
        Ok(Arc::new(Self { local, node }))
    }

    /// The parts of this process that the cluster was started with.
    pub fn local(&self) -> &LocalServer {
        &self.local
    }

    /// The worker threads of this server.
    pub fn workers(&self) -> Vec<ArbiterHandle> {
        self.local.directory.arbiters()
    }

    /// Fails while this node may have missed a change to people, tokens or providers.
    pub async fn check_may_serve(&self) -> Result<(), CommandError> {
        match &self.node {
            Some(node) => node.check_may_serve().await,
            None => Ok(()),
        }
    }

    /// Fails while a load balancer should not send requests here.
    pub async fn check_ready(&self) -> Result<(), CommandError> {
        if self.local.activity.is_shutting_down() {
            return Err(CommandError::ShuttingDown);
        }
        match &self.node {
            Some(node) => {
                node.check_may_serve().await?;
                node.bus.check_connected()
            }
            // An empty commit shows that the store can be written.
            None => Ok(self.local.store.write(Write::default()).await?),
        }
    }

    /// Delivers `command` to the conversation `id`, which belongs to `owner`.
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

    /// As [`Cluster::ask`], for a user message. Its subscriber, if it has one, gets the turn's events.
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

    /// Gives `subscriber` the events after `cursor`, or else a snapshot, and then every later event.
    pub async fn subscribe(
        &self,
        id: ConversationId,
        owner: &UserId,
        subscriber: &Arc<Subscriber>,
        cursor: Option<EventId>,
    ) -> Result<(), CommandError> {
        let directory = &self.local.directory;
        // The subscriber is a waiter until the actor has sent it what it missed. `None` means every turn.
        let (subscribers, waiter) = directory.add_waiter(id, owner, subscriber, None, cursor);
        match &self.node {
            Some(node) => Box::pin(node.attach(&subscribers, owner, waiter)).await,
            None => {
                subscribers.attach_waiter(waiter, async |follow| directory.ask(id, owner, follow).await).await
            }
        }
    }

    /// Every open card on every node, oldest first.
    pub async fn pending(&self) -> Result<Vec<Arc<Pending>>, CommandError> {
        match &self.node {
            // A relay has only its own node's cards. `None` asks the store for those of every conversation.
            Some(_) => Ok(self.local.store.pending(None).await?),
            // A message to the relay fails only if its handler has panicked.
            None => self.local.directory.relay.send(List).await.map_err(|_| CommandError::Panicked),
        }
    }

    /// Takes a person's reply to the relay that holds the card, which is on the node that hosts its conversation.
    pub async fn submit_reply(
        &self,
        pending: &Pending,
        reply: SubmitReply,
    ) -> Result<ReplyResult, CommandError> {
        match self.ask(pending.conversation, &pending.owner, Decide(reply.clone())).await {
            // The record of a decision outlives its conversation, so any relay can say how the card was settled.
            Err(CommandError::Gone) => {
                self.local.directory.relay.send(reply).await.map_err(|_| CommandError::Panicked)
            }
            result => result,
        }
    }

    /// Waits until `deadline` for the turns that run here or stream through here, and then ends all subscriptions.
    /// `grace` is the time until that deadline.
    pub async fn drain(&self, grace: Duration, deadline: &CancellationToken) {
        let local_turns = self.local.directory.drain(deadline.cancelled());
        match &self.node {
            Some(node) => node.drain(local_turns, grace, deadline).await,
            None => local_turns.await,
        }
        for subscribers in self.local.directory.all_subscribers() {
            subscribers.end_all();
        }
    }

    /// Tells the other nodes that this one has stopped.
    pub async fn leave(&self) {
        if let Some(node) = &self.node {
            node.leave().await;
        }
    }
}

/// Treats a deleted conversation as success, for a command that then has nothing left to do.
pub fn unless_gone(result: Result<(), CommandError>) -> Result<(), CommandError> {
    match result {
        Err(CommandError::Gone) => Ok(()),
        other => other,
    }
}
