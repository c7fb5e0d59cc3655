//! The one event stream of an OpenCode server, shared out among the turns in progress.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

use super::server::Server;
use crate::model::TurnErrorKind;
use crate::protocols::agents::{EventStream, Inbox, Post, REQUEST_TIMEOUT, inbox};
use crate::protocols::error::ProviderError;

/// The server sends a heartbeat every 10 to 15 s.
const SILENCE: Duration = Duration::from_secs(45);

#[derive(Default)]
pub struct Hub(tokio::sync::Mutex<Arc<Routes>>);

/// Where each session's events go; a child session's go with its parent's. `None` without a stream.
#[derive(Default)]
struct Routes(Mutex<Option<HashMap<String, Post>>>);

impl Hub {
    /// The events of `session` and its children from now on. The inbox closes if the stream breaks.
    pub async fn subscribe(&self, server: &Server, session: &str) -> Result<Inbox, ProviderError> {
        let mut routes = self.0.lock().await;
        if routes.0.lock().is_none() {
            // There is no replay, so the stream must be up before any prompt goes.
            let connecting = async {
                let mut events = server.events().await?;
                events.next().await.map(|_| events)
            };
            let late =
                |_| ProviderError::new(TurnErrorKind::Network, "The agent did not open its event stream");
            let events = timeout(REQUEST_TIMEOUT, connecting).await.map_err(late)??;
            *routes = Arc::new(Routes(Mutex::new(Some(HashMap::new()))));
            tokio::spawn(routes.clone().serve(events, server.clone()));
        }
        let (post, inbox) = inbox();
        if let Some(routes) = &mut *routes.0.lock() {
            routes.retain(|_, post| post.is_open());
            routes.insert(session.to_owned(), post);
        }
        Ok(inbox)
    }
}

impl Routes {
    async fn serve(self: Arc<Self>, mut events: EventStream, server: Server) {
        while let Ok(Ok(Some((event, size)))) = timeout(SILENCE, events.next()).await {
            let address = server.version.address(&event);
            if let Some([child, parent]) = address.link {
                self.adopt(child, parent);
            } else if address.is_request && self.post(address.session).is_none() && self.has_listeners() {
                // A child from an earlier turn may be at work without having been announced.
                for ancestor in server.ancestors(address.session).await {
                    self.adopt(address.session, &ancestor);
                }
            }
            if let Some(post) = self.post(address.session)
                && !post.send(event, size)
                && let Some(routes) = &mut *self.0.lock()
            {
                routes.retain(|_, other| !other.leads_to_same(&post));
            }
        }
        self.0.lock().take();
    }

    fn post(&self, session: &str) -> Option<Post> {
        self.0.lock().as_ref()?.get(session).filter(|post| post.is_open()).cloned()
    }

    fn has_listeners(&self) -> bool {
        self.0.lock().iter().flat_map(HashMap::values).any(Post::is_open)
    }

    fn adopt(&self, child: &str, parent: &str) {
        if self.post(child).is_none()
            && let Some(post) = self.post(parent)
            && let Some(routes) = &mut *self.0.lock()
        {
            routes.insert(child.to_owned(), post);
        }
    }
}
