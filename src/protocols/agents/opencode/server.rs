//! The routes of an OpenCode server, in either major version.
//!
//! Version 1 is used through its unprefixed routes; its `/api` ones belong to another engine. Version 2 has
//! only `/api`.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Version;
use super::requests::{Reply, Request};
use super::rules::Rule;
use crate::model::TurnErrorKind;
use crate::protocols::agents::{EventStream, Rest, shell};
use crate::protocols::error::ProviderError;
use crate::protocols::http::{Client, Method};
use crate::protocols::json::{items, text};

/// An untitled session titles itself, and that title could land after ours.
const PLACEHOLDER_TITLE: &str = "greenroom";
/// Marks our prompts and instructions in version 2.
pub const CLIENT_NAME: &str = "greenroom";
/// How version 2 is told which folder a request is about.
pub const LOCATION: &str = "location[directory]";
const MAX_SUBAGENT_DEPTH: usize = 8;
/// With a message the model hears of a denial and goes on. Without, the turn just ends.
const DENIAL: &str = "The user did not allow this.";

#[derive(Clone)]
pub struct Server {
    pub rest: Arc<Rest>,
    pub http: Client,
    pub version: Version,
}

#[derive(Deserialize)]
pub struct SessionInfo {
    pub id: String,
    #[serde(rename = "parentID")]
    pub parent: Option<String>,
    pub agent: Option<String>,
    #[serde(default)]
    pub model: Value,
    #[serde(default, rename = "permissions", alias = "permission")]
    pub rules: Vec<Rule>,
    directory: Option<String>,
    location: Option<Location>,
}

#[derive(Deserialize)]
struct Location {
    directory: String,
}

impl SessionInfo {
    pub fn folder(&self) -> Option<&str> {
        self.location.as_ref().map(|location| location.directory.as_str()).or(self.directory.as_deref())
    }
}

impl Server {
    /// Asks which version is there. The answer is not kept, since the server may be upgraded at any time.
    pub async fn find(rest: &Arc<Rest>, http: &Client) -> Result<Self, ProviderError> {
        for (version, route) in [(Version::V1, ["global", "health"]), (Version::V2, ["api", "info"])] {
            if if_present(rest.get(http, &route).await)?.is_some_and(|reply| reply.is_object()) {
                return Ok(Self { rest: rest.clone(), http: http.clone(), version });
            }
        }
        Err(ProviderError::new(
            TurnErrorKind::Protocol,
            "The server answers as neither OpenCode 1 nor OpenCode 2",
        ))
    }

    /// Returns the reply, without the `data` envelope of version 2.
    pub async fn send(
        &self,
        method: Method,
        route: &[&str],
        query: &[(&str, &str)],
        body: Option<Value>,
    ) -> Result<Value, ProviderError> {
        let mut url = self.rest.url(&self.full_route(route));
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let mut request = self.http.request(method, url).headers(self.rest.headers().clone());
        if let Some(body) = body {
            request = request.json(&body);
        }
        let mut reply = Rest::json(request).await?;
        Ok(match self.version {
            Version::V1 => reply,
            Version::V2 => reply.get_mut("data").map(Value::take).unwrap_or_default(),
        })
    }

    fn full_route<'a>(&self, route: &[&'a str]) -> Vec<&'a str> {
        match self.version {
            Version::V1 => route.to_vec(),
            Version::V2 => [&["api"], route].concat(),
        }
    }

    pub async fn get(&self, route: &[&str], query: &[(&str, &str)]) -> Result<Value, ProviderError> {
        self.send(Method::GET, route, query, None).await
    }

    /// For what version 2 keeps apart for each folder. In version 1 the base URL alone chooses the folder.
    pub async fn get_in(&self, folder: Option<&str>, route: &[&str]) -> Result<Value, ProviderError> {
        let location = folder.filter(|_| self.version == Version::V2).map(|folder| (LOCATION, folder));
        self.get(route, location.as_slice()).await
    }

    pub async fn post(&self, route: &[&str], body: Value) -> Result<Value, ProviderError> {
        self.send(Method::POST, route, &[], Some(body)).await
    }

    /// What is already gone counts as deleted.
    pub async fn delete(&self, route: &[&str]) -> Result<(), ProviderError> {
        self.rest.delete(&self.http, &self.full_route(route)).await
    }

    pub async fn events(&self) -> Result<EventStream, ProviderError> {
        EventStream::open(self.rest.request(&self.http, Method::GET, &self.full_route(&["event"]))).await
    }

    /// The replies also hold the API keys of OpenCode's providers, so only names leave here.
    pub async fn models(&self) -> Result<Vec<String>, ProviderError> {
        let mut names = Vec::new();
        if self.version == Version::V1 {
            for provider in items(&self.get(&["config", "providers"], &[]).await?["providers"]) {
                let models = provider["models"].as_object().into_iter().flat_map(|models| models.keys());
                names.extend(models.map(|model| format!("{}/{model}", text(&provider["id"]))));
            }
            return Ok(names);
        }
        // Listing agents waits until the folder's configuration is loaded. Listing models does not.
        let folder = self.configured_folder();
        self.get_in(folder.as_deref(), &["agent"]).await?;
        for model in items(&self.get_in(folder.as_deref(), &["model"]).await?) {
            if model["enabled"] != false {
                names.push(format!("{}/{}", text(&model["providerID"]), text(&model["id"])));
            }
        }
        Ok(names)
    }

    /// The `directory` in the base URL's query.
    pub fn configured_folder(&self) -> Option<String> {
        let mut query = self.rest.endpoint.base_url.query_pairs();
        query.find(|(name, _)| name == "directory").map(|(_, folder)| folder.into_owned())
    }

    /// The `agent` in `extra_body`.
    pub fn configured_agent(&self) -> Option<&str> {
        self.rest.endpoint.extra_body.get("agent").and_then(Value::as_str)
    }

    pub async fn create_session(
        &self,
        agent: Option<&str>,
        rules: &[Rule],
    ) -> Result<SessionInfo, ProviderError> {
        let mut body = if rules.is_empty() { json!({}) } else { self.rules_field(rules) };
        body["title"] = PLACEHOLDER_TITLE.into();
        if self.version == Version::V2 {
            if let Some(agent) = agent {
                body["agent"] = agent.into();
            }
            if let Some(folder) = self.configured_folder() {
                body["location"] = json!({"directory": folder});
            }
        }
        parse("session", self.post(&["session"], body).await?)
    }

    pub async fn session(&self, id: &str) -> Result<SessionInfo, ProviderError> {
        parse("session", self.get(&["session", id], &[]).await?)
    }

    /// Version 1 appends `rules` to the session's. Version 2 replaces them.
    pub async fn set_rules(&self, session: &str, rules: &[Rule]) -> Result<(), ProviderError> {
        self.update_session(session, self.rules_field(rules)).await
    }

    fn rules_field(&self, rules: &[Rule]) -> Value {
        match self.version {
            Version::V1 => json!({"permission": self.version.encode(rules)}),
            Version::V2 => json!({"permissions": self.version.encode(rules)}),
        }
    }

    pub async fn update_session(&self, session: &str, change: Value) -> Result<(), ProviderError> {
        self.send(Method::PATCH, &["session", session], &[], Some(change)).await.map(drop)
    }

    /// The sessions of the subagents that `session` has started.
    pub async fn children(&self, session: &str) -> Result<Vec<SessionInfo>, ProviderError> {
        let listed = match self.version {
            Version::V1 => self.get(&["session", session, "children"], &[]).await,
            Version::V2 => self.get(&["session"], &[("parentID", session), ("limit", "1000")]).await,
        };
        if_present(listed)?.map_or(Ok(Vec::new()), |listed| parse("list of sessions", listed))
    }

    /// The parent of `session`, its parent, and so on, as far as the server says.
    pub async fn ancestors(&self, session: &str) -> Vec<String> {
        let mut ancestors: Vec<String> = Vec::new();
        while ancestors.len() < MAX_SUBAGENT_DEPTH
            && let Ok(info) = self.session(ancestors.last().map_or(session, |id| id)).await
            && let Some(parent) = info.parent
        {
            ancestors.push(parent);
        }
        ancestors
    }

    pub fn resume_command(&self, session: &str) -> Option<String> {
        let address = self.rest.endpoint.base_url.origin().ascii_serialization();
        let attach = match self.version {
            Version::V1 => "attach",
            Version::V2 => "--server",
        };
        shell(&["opencode", attach, &address, "--session", session])
    }

    async fn busy_sessions(&self) -> Result<Vec<String>, ProviderError> {
        let route = match self.version {
            Version::V1 => "status",
            Version::V2 => "active",
        };
        let mut states: HashMap<String, Value> = parse("status", self.get(&["session", route], &[]).await?)?;
        states.retain(|_, state| state["type"] != "idle");
        Ok(states.into_keys().collect())
    }

    pub async fn is_busy(&self, session: &str) -> Result<bool, ProviderError> {
        Ok(self.busy_sessions().await?.iter().any(|busy| busy == session))
    }

    /// What `session` and its subagents are waiting for.
    pub async fn requests(&self, session: &str, folder: Option<&str>) -> Result<Vec<Request>, ProviderError> {
        let (approvals, questions): (&[&str], &[&str]) = match self.version {
            Version::V1 => (&["permission"], &["question"]),
            Version::V2 => (&["permission", "request"], &["form"]),
        };
        let (approvals, questions) = (self.get_in(folder, approvals), self.get_in(folder, questions));
        let (approvals, questions) = tokio::try_join!(approvals, questions)?;
        let mut own = Vec::new();
        for request in items(&approvals).iter().chain(items(&questions)) {
            let asker = text(&request["sessionID"]);
            if asker == session || self.ancestors(asker).await.iter().any(|id| id == session) {
                own.push(parse("request", request.clone())?);
            }
        }
        Ok(own)
    }

    pub async fn reply(&self, request: &Request, reply: Reply) -> Result<(), ProviderError> {
        let (id, session) = (request.id(), request.session());
        let sent = match (self.version, request, reply) {
            (_, Request::Approval(_), reply) => {
                let (decision, message) = match reply {
                    Reply::Allow => ("once", None),
                    Reply::Dismiss => ("reject", None),
                    Reply::Deny | Reply::Answer(_) => ("reject", Some(DENIAL)),
                };
                let (route, mut body): (&[&str], _) = match self.version {
                    Version::V1 => (&["permission", id, "reply"], json!({"reply": decision})),
                    Version::V2 => {
                        (&["session", session, "permission", id, "reply"], json!({"decision": decision}))
                    }
                };
                if let Some(message) = message {
                    body["message"] = message.into();
                }
                self.post(route, body).await
            }
            (Version::V1, _, Reply::Answer(body)) => self.post(&["question", id, "reply"], body).await,
            (Version::V1, ..) => self.post(&["question", id, "reject"], json!({})).await,
            (Version::V2, _, Reply::Answer(body)) => {
                self.post(&["session", session, "form", id, "reply"], body).await
            }
            (Version::V2, ..) => {
                let query = [("message", "The user did not answer.")];
                self.send(Method::DELETE, &["session", session, "form", id], &query, None).await
            }
        };
        sent.map(drop)
    }

    /// Stops the run of `session`, and leaves nothing that could start it again.
    pub async fn stop(&self, session: &str) -> Result<(), ProviderError> {
        if self.version == Version::V1 {
            if_present(self.post(&["session", session, "abort"], json!({})).await)?;
            return self.dismiss_requests(session, None).await;
        }
        let Some(info) = if_present(self.session(session).await)? else { return Ok(()) };
        // A prompt that waits in the inbox would run along with the next one.
        for item in items(&self.get(&["session", session, "inbox"], &[]).await?) {
            if item["payload"]["metadata"]["client"] == CLIENT_NAME {
                self.delete(&["session", session, "inbox", text(&item["id"])]).await?;
            }
        }
        // Subagents in the background do not stop with their parent. They go first, since their end wakes it.
        let busy = self.busy_sessions().await?;
        let children = self.children(session).await?;
        let busy_children = children.iter().map(|child| &child.id).filter(|id| busy.contains(id));
        for id in busy_children.chain([&info.id]) {
            self.post(&["session", id, "interrupt"], json!({})).await?;
        }
        self.dismiss_requests(session, info.folder()).await
    }

    /// A stopped run can leave its requests listed. Rejecting one later would also reject the next turn's.
    pub async fn dismiss_requests(&self, session: &str, folder: Option<&str>) -> Result<(), ProviderError> {
        for request in self.requests(session, folder).await? {
            self.reply(&request, Reply::Dismiss).await.or_else(ProviderError::unless_missing)?;
        }
        Ok(())
    }
}

/// `None` if the server has no such thing. It answers a route that it does not have with its web page.
pub fn if_present<T>(reply: Result<T, ProviderError>) -> Result<Option<T>, ProviderError> {
    match reply {
        Err(fault) if fault.status == Some(404) || fault.kind == TurnErrorKind::Protocol => Ok(None),
        other => other.map(Some),
    }
}

pub fn parse<T: DeserializeOwned>(what: &str, json: Value) -> Result<T, ProviderError> {
    serde_json::from_value(json).map_err(|error| {
        ProviderError::new(
            TurnErrorKind::Protocol,
            format!("OpenCode sent a {what} that cannot be read: {error}"),
        )
    })
}
