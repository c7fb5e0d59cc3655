//! Shares the one event stream of an OpenCode server among the turns in progress.
//!
//! The stream has every session's events. Each goes to the turn that follows its session. A subagent, which is a
//! helper that works in a session of its own, has its events sent to its parent's turn. Events of other sessions
//! are dropped.
//!
//! A *request* is OpenCode's word for an approval or a form that it waits on. greenroom shows it as a card.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::timeout;

use super::dialect;
use super::server::Server;
use crate::model::TurnErrorKind;
use crate::protocols::agents::{EventStream, Inbox, InboxSender, REQUEST_TIMEOUT, inbox};
use crate::protocols::error::ProviderError;

/// A stream that is silent for this long is broken. The server sends a heartbeat every 10 to 15 s.
const MAX_SILENCE: Duration = Duration::from_secs(45);

/// Opens the event stream when a turn first needs it, and again after it breaks.
#[derive(Default)]
pub struct Hub {
    /// The lock is held while connecting, so that only one turn opens the stream.
    router: tokio::sync::Mutex<Arc<Router>>,
}

/// Passes on the events of one connection.
#[derive(Default)]
struct Router {
    /// Where each session's events go. `None` when the stream is not open.
    senders: Mutex<Option<HashMap<String, InboxSender>>>,
}

impl Hub {
    /// The events of `session` and its subagents from now on. The inbox closes if the stream breaks.
    pub async fn subscribe(&self, server: &Server, session: &str) -> Result<Inbox, ProviderError> {
        let mut router = self.router.lock().await;
        if router.senders.lock().is_none() {
            let events = connect(server).await?;
            *router = Arc::new(Router { senders: Mutex::new(Some(HashMap::new())) });
            tokio::spawn(router.clone().serve(events, server.clone()));
        }
        let (sender, inbox) = inbox();
        if let Some(senders) = &mut *router.senders.lock() {
            senders.retain(|_, sender| sender.is_open());
            senders.insert(session.to_owned(), sender);
        }
        Ok(inbox)
    }
}

/// Opens the stream and waits for its first event. The server never sends past events, so the stream must be
/// live before any prompt is sent.
async fn connect(server: &Server) -> Result<EventStream, ProviderError> {
    let connecting = async {
        let mut events = server.events().await?;
        events.next().await?;
        Ok(events)
    };
    match timeout(REQUEST_TIMEOUT, connecting).await {
        Ok(connected) => connected,
        Err(_) => Err(ProviderError::new(TurnErrorKind::Network, "The agent did not open its event stream")),
    }
}

impl Router {
    /// Routes events until the stream breaks, and then closes every inbox.
    async fn serve(self: Arc<Self>, mut events: EventStream, server: Server) {
        // The loop ends on a timeout, on an error, or at the end of the stream.
        while let Ok(Ok(Some((event, size)))) = timeout(MAX_SILENCE, events.next()).await {
            self.route(event, size, &server).await;
        }
        self.senders.lock().take();
    }

    /// Passes `event`, which was `size` bytes long, to the turn that it belongs to.
    async fn route(&self, event: Value, size: usize, server: &Server) {
        // Reads the event's session, any subagent that it reveals, and whether it is a request.
        let routing = dialect::routing(server.version, &event);
        if let Some(link) = &routing.subagent {
            self.add_subagent(link.child, link.parent);
        }
        let Some(session) = routing.session else {
            if routing.request.is_some() {
                // The request names no session, so some run now waits on it, and it is unknown which. Every
                // turn gets the request, and fails because it cannot be read. That is better than hanging.
                for sender in self.open_senders() {
                    self.deliver(&sender, event.clone(), size);
                }
            }
            return;
        };
        if routing.request.is_some() && self.sender(session).is_none() && !self.open_senders().is_empty() {
            // A subagent from an earlier turn may still be at work, with no event in this turn to link it to its
            // parent. The server is asked instead.
            for ancestor in server.ancestors(session).await {
                self.add_subagent(session, &ancestor);
            }
        }
        if let Some(sender) = self.sender(session) {
            self.deliver(&sender, event, size);
        }
    }

    /// Queues `event` for a turn. If the inbox is full, this closes it, and the turn then reads what it missed
    /// from the server.
    fn deliver(&self, sender: &InboxSender, event: Value, size: usize) {
        let was_taken = sender.send(event, size);
        if !was_taken && let Some(senders) = &mut *self.senders.lock() {
            senders.retain(|_, other| !other.same_inbox(sender));
        }
    }

    /// Where the events of `session` go, if a turn is following it.
    fn sender(&self, session: &str) -> Option<InboxSender> {
        self.senders.lock().as_ref()?.get(session).filter(|sender| sender.is_open()).cloned()
    }

    fn open_senders(&self) -> Vec<InboxSender> {
        match &*self.senders.lock() {
            Some(senders) => senders.values().filter(|sender| sender.is_open()).cloned().collect(),
            None => Vec::new(),
        }
    }

    /// Sends the events of the session `child` wherever those of `parent` go.
    fn add_subagent(&self, child: &str, parent: &str) {
        if self.sender(child).is_none()
            && let Some(sender) = self.sender(parent)
            && let Some(senders) = &mut *self.senders.lock()
        {
            senders.insert(child.to_owned(), sender);
        }
    }
}
