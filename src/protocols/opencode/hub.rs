//! The one event stream of an OpenCode server, shared out among the turns in progress.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

use crate::model::FailureKind;
use crate::protocols::agent::{EventStream, Inbox, Post, REQUEST_TIMEOUT, Rest, inbox};
use crate::protocols::fault::Fault;
use crate::protocols::http::{Client, Method};
use crate::protocols::json::text;

/// The server sends a heartbeat every 10 s.
const SILENCE: Duration = Duration::from_secs(45);
const DEEPEST_CHILD: usize = 8;

#[derive(Default)]
pub struct Hub(tokio::sync::Mutex<Arc<Routes>>);

/// Where each session's events go; a child session's go with its parent's. `None` without a stream.
#[derive(Default)]
struct Routes(Mutex<Option<HashMap<String, Post>>>);

impl Hub {
    /// The events of `session` and its children from now on. The inbox closes if the stream breaks.
    pub async fn subscribe(&self, rest: &Arc<Rest>, http: &Client, session: &str) -> Result<Inbox, Fault> {
        let mut routes = self.0.lock().await;
        if routes.0.lock().is_none() {
            // There is no replay, so the stream must be up before any prompt goes.
            let connecting = async {
                let mut events = EventStream::open(rest.request(http, Method::GET, &["event"])).await?;
                events.next().await.map(|_| events)
            };
            let late = |_| Fault::new(FailureKind::Network, "The agent did not open its event stream");
            let events = timeout(REQUEST_TIMEOUT, connecting).await.map_err(late)??;
            *routes = Arc::new(Routes(Mutex::new(Some(HashMap::new()))));
            tokio::spawn(routes.clone().serve(events, rest.clone(), http.clone()));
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
    async fn serve(self: Arc<Self>, mut events: EventStream, rest: Arc<Rest>, http: Client) {
        while let Ok(Ok(Some((event, size)))) = timeout(SILENCE, events.next()).await {
            let (kind, info) = (text(&event["type"]), &event["properties"]["info"]);
            let session = text(&event["properties"]["sessionID"]).to_owned();
            if kind == "session.created" {
                self.adopt(text(&info["id"]), text(&info["parentID"]));
            } else if kind.ends_with(".asked") && self.post(&session).is_none() && self.has_listeners() {
                // A child from an earlier turn can be taken up again without being announced.
                for ancestor in ancestors(&rest, &http, &session).await {
                    self.adopt(&session, &ancestor);
                }
            }
            if let Some(post) = self.post(&session)
                && !post.send(event, size)
            {
                self.0
                    .lock()
                    .iter_mut()
                    .for_each(|routes| routes.retain(|_, other| !other.leads_to_same(&post)));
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
        if let Some(post) = self.post(parent)
            && let Some(routes) = &mut *self.0.lock()
        {
            routes.insert(child.to_owned(), post);
        }
    }
}

/// The parent of `session`, its parent, and so on, as far as the server says.
pub async fn ancestors(rest: &Rest, http: &Client, session: &str) -> Vec<String> {
    let mut ancestors: Vec<String> = Vec::new();
    while ancestors.len() < DEEPEST_CHILD
        && let Ok(info) = rest.get(http, &["session", ancestors.last().map_or(session, |id| id)]).await
        && let Some(parent) = info["parentID"].as_str()
    {
        ancestors.push(parent.to_owned());
    }
    ancestors
}
