//! The routes of an OpenCode server, in either major version.
//!
//! Version 1 is used through its unprefixed routes; its `/api` routes are served by a separate engine inside
//! OpenCode, and are not used. Version 2 has only `/api`. The routes that settle approvals and questions, and
//! that stop runs, are in `control`.
//!
//! A *rule* here is one of OpenCode's permission rules, and an *agent* is one of its named configurations, such
//! as `build`. A *subagent* is a helper that the agent starts, and that works in a session of its own.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::rules::Rule;
use super::session::{ModelRef, SessionInfo};
use super::version::Version;
use crate::model::TurnErrorKind;
use crate::protocols::agents::decode::{decode, readable_items};
use crate::protocols::agents::{EventStream, Rest, shell};
use crate::protocols::error::ProviderError;
use crate::protocols::http::{Client, Method};

/// A new session's title. An untitled session titles itself, and that title could overwrite greenroom's.
const PLACEHOLDER_TITLE: &str = "greenroom";
/// The name with which greenroom marks its own prompts and its system prompt in version 2, to find them again.
pub const CLIENT_NAME: &str = "greenroom";
/// The query parameter that tells version 2 which folder a request is about.
const FOLDER_PARAMETER: &str = "location[directory]";
/// How many levels of subagents are searched for the session that started them.
const MAX_SUBAGENT_DEPTH: usize = 8;
/// How many of a session's subagents version 2 is asked to list.
const MAX_LISTED_SUBAGENTS: &str = "1000";

/// An OpenCode server whose version is known.
#[derive(Clone)]
pub struct Server {
    /// The server's address and headers. Its `endpoint` has the provider's settings.
    pub rest: Arc<Rest>,
    pub http: Client,
    pub version: Version,
}

/// The fields of a session that greenroom sets when it creates or changes one.
#[derive(Default, Serialize)]
struct SessionFields<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<&'a str>,
    #[serde(rename = "permission", skip_serializing_if = "Option::is_none")]
    v1_rules: Option<Vec<Value>>,
    #[serde(rename = "permissions", skip_serializing_if = "Option::is_none")]
    v2_rules: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<&'a str>,
    /// The session's folder, in version 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    location: Option<Value>,
}

impl Server {
    /// Finds out which version is there. The result is not kept, since the server may be upgraded at any time.
    pub async fn detect(rest: &Arc<Rest>, http: &Client) -> Result<Self, ProviderError> {
        for (version, route) in [(Version::V1, ["global", "health"]), (Version::V2, ["api", "info"])] {
            let reply = if_present(rest.get(http, &route).await)?;
            if reply.is_some_and(|reply| reply.is_object()) {
                return Ok(Self { rest: rest.clone(), http: http.clone(), version });
            }
        }
        let message = "The server answers as neither OpenCode 1 nor OpenCode 2";
        Err(ProviderError::new(TurnErrorKind::Protocol, message))
    }

    /// Sends a request, and returns the reply without version 2's `data` envelope.
    pub async fn send(
        &self,
        method: Method,
        route: &[&str],
        query: &[(&str, &str)],
        body: Option<Value>,
    ) -> Result<Value, ProviderError> {
        #[derive(Deserialize)]
        struct Envelope {
            data: Value,
        }
        let mut url = self.rest.url(&self.full_route(route));
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let mut request = self.http.request(method, url).headers(self.rest.headers().clone());
        if let Some(body) = body {
            request = request.json(&body);
        }
        let reply = Rest::json(request).await?;
        Ok(match self.version {
            Version::V1 => reply,
            Version::V2 => Envelope::deserialize(reply).map_or(Value::Null, |envelope| envelope.data),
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

    /// Gets something that version 2 keeps for each folder. In version 1 the base URL chooses the folder.
    pub async fn get_in(&self, folder: Option<&str>, route: &[&str]) -> Result<Value, ProviderError> {
        match (self.version, folder) {
            (Version::V2, Some(folder)) => self.get(route, &[(FOLDER_PARAMETER, folder)]).await,
            _ => self.get(route, &[]).await,
        }
    }

    /// Posts `body`, and discards the reply.
    pub async fn post(&self, route: &[&str], body: Value) -> Result<(), ProviderError> {
        self.send(Method::POST, route, &[], Some(body)).await?;
        Ok(())
    }

    /// Deletes a resource. A resource that is already gone counts as deleted.
    pub async fn delete(&self, route: &[&str]) -> Result<(), ProviderError> {
        self.rest.delete(&self.http, &self.full_route(route)).await
    }

    /// Opens the stream of all sessions' events.
    pub async fn events(&self) -> Result<EventStream, ProviderError> {
        EventStream::open(self.rest.request(&self.http, Method::GET, &self.full_route(&["event"]))).await
    }

    /// Lists the models as `PROVIDER/MODEL`. The replies also hold the API keys of OpenCode's providers,
    /// so nothing but names may leave this function, even in an error.
    pub async fn models(&self) -> Result<Vec<String>, ProviderError> {
        #[derive(Default, Deserialize)]
        struct V1Providers {
            #[serde(deserialize_with = "readable_items")]
            providers: Vec<V1Provider>,
        }
        #[derive(Deserialize)]
        struct V1Provider {
            id: String,
            models: BTreeMap<String, IgnoredAny>,
        }
        #[derive(Deserialize)]
        struct V2Model {
            #[serde(flatten)]
            name: ModelRef,
            enabled: Option<bool>,
        }
        let mut names = Vec::new();
        if self.version == Version::V1 {
            let listed = self.get(&["config", "providers"], &[]).await?;
            for provider in V1Providers::deserialize(listed).unwrap_or_default().providers {
                names.extend(provider.models.keys().map(|model| format!("{}/{model}", provider.id)));
            }
            return Ok(names);
        }
        // Listing agents waits until the folder's configuration is loaded. Listing models does not.
        let folder = self.configured_folder();
        self.get_in(folder.as_deref(), &["agent"]).await?;
        let listed = self.get_in(folder.as_deref(), &["model"]).await?;
        let models: Vec<V2Model> = readable_items(listed).unwrap_or_default();
        for model in models.iter().filter(|model| model.enabled != Some(false)) {
            names.push(format!("{}/{}", model.name.provider, model.name.id));
        }
        Ok(names)
    }

    /// The folder that the operator chose for sessions, with `?directory=` in the base URL.
    pub fn configured_folder(&self) -> Option<String> {
        let mut query = self.rest.endpoint.base_url.query_pairs();
        query.find(|(name, _)| name == "directory").map(|(_, folder)| folder.into_owned())
    }

    /// The OpenCode agent that the operator chose, with `agent` in the provider's `extra_body` setting.
    pub fn configured_agent(&self) -> Option<&str> {
        self.rest.endpoint.extra_body.get("agent").and_then(Value::as_str)
    }

    /// Creates a session with `rules`. Version 1 takes its agent with each prompt, and ignores `agent`.
    pub async fn create_session(
        &self,
        agent: Option<&str>,
        rules: &[Rule],
    ) -> Result<SessionInfo, ProviderError> {
        let mut fields = if rules.is_empty() { SessionFields::default() } else { self.rule_fields(rules) };
        fields.title = Some(PLACEHOLDER_TITLE);
        if self.version == Version::V2 {
            fields.agent = agent;
            fields.location = self.configured_folder().map(|folder| json!({"directory": folder}));
        }
        decode("a session", &self.send(Method::POST, &["session"], &[], Some(json!(fields))).await?)
    }

    pub async fn session(&self, id: &str) -> Result<SessionInfo, ProviderError> {
        decode("a session", &self.get(&["session", id], &[]).await?)
    }

    /// Sets a session's permission rules. Version 1 appends `rules` to those that it has. Version 2 replaces them.
    pub async fn set_rules(&self, session: &str, rules: &[Rule]) -> Result<(), ProviderError> {
        self.update_session(session, self.rule_fields(rules)).await
    }

    pub async fn set_title(&self, session: &str, title: &str) -> Result<(), ProviderError> {
        self.update_session(session, SessionFields { title: Some(title), ..SessionFields::default() }).await
    }

    fn rule_fields<'a>(&self, rules: &[Rule]) -> SessionFields<'a> {
        let rules = Some(self.version.encode(rules));
        match self.version {
            Version::V1 => SessionFields { v1_rules: rules, ..SessionFields::default() },
            Version::V2 => SessionFields { v2_rules: rules, ..SessionFields::default() },
        }
    }

    async fn update_session(&self, session: &str, fields: SessionFields<'_>) -> Result<(), ProviderError> {
        self.send(Method::PATCH, &["session", session], &[], Some(json!(fields))).await?;
        Ok(())
    }

    /// The sessions of the subagents that `session` has started.
    pub async fn children(&self, session: &str) -> Result<Vec<SessionInfo>, ProviderError> {
        let listed = match self.version {
            Version::V1 => self.get(&["session", session, "children"], &[]).await,
            Version::V2 => {
                self.get(&["session"], &[("parentID", session), ("limit", MAX_LISTED_SUBAGENTS)]).await
            }
        };
        match if_present(listed)? {
            Some(listed) => decode("a list of sessions", &listed),
            None => Ok(Vec::new()),
        }
    }

    /// The parent of `session`, its parent, and so on, as far as the server says.
    pub async fn ancestors(&self, session: &str) -> Vec<String> {
        let mut ancestors: Vec<String> = Vec::new();
        while ancestors.len() < MAX_SUBAGENT_DEPTH
            && let Ok(info) = self.session(ancestors.last().map_or(session, String::as_str)).await
            && let Some(parent) = info.parent
        {
            ancestors.push(parent);
        }
        ancestors
    }

    /// The shell command that opens `session` in OpenCode's own interface.
    pub fn resume_command(&self, session: &str) -> Option<String> {
        let address = self.rest.endpoint.base_url.origin().ascii_serialization();
        let connect_argument = match self.version {
            Version::V1 => "attach",
            Version::V2 => "--server",
        };
        shell(&["opencode", connect_argument, &address, "--session", session])
    }

    /// The ids of the sessions that have a run in progress.
    pub async fn busy_sessions(&self) -> Result<Vec<String>, ProviderError> {
        #[derive(Deserialize)]
        struct SessionState {
            #[serde(rename = "type")]
            kind: Option<String>,
        }
        let route = match self.version {
            Version::V1 => "status",
            Version::V2 => "active",
        };
        let listed = self.get(&["session", route], &[]).await?;
        let mut states: HashMap<String, SessionState> = decode("a list of busy sessions", &listed)?;
        states.retain(|_, state| state.kind.as_deref() != Some("idle"));
        Ok(states.into_keys().collect())
    }

    pub async fn is_busy(&self, session: &str) -> Result<bool, ProviderError> {
        Ok(self.busy_sessions().await?.iter().any(|busy| busy == session))
    }
}

/// Turns the error for a missing resource or route into `None`. For a route that it does not have, OpenCode
/// sends its web page, which is not JSON and so arrives here as a protocol error.
pub fn if_present<T>(reply: Result<T, ProviderError>) -> Result<Option<T>, ProviderError> {
    match reply {
        Ok(reply) => Ok(Some(reply)),
        Err(error) if error.status == Some(404) || error.kind == TurnErrorKind::Protocol => Ok(None),
        Err(error) => Err(error),
    }
}
