//! Hermes's routes, one method for each. This file holds no state of a run.

use serde_json::Map;

use super::stored_calls::{StoredCall, stored_calls};
use super::wire::{ApprovalDecision, QuestionReply, RunStarted, RunStatus, SetTitle, StartRun};
use crate::protocols::agents::decode::decode;
use crate::protocols::agents::http::{EventStream, Rest};
use crate::protocols::error::ProviderError;
use crate::protocols::http::{Client, Method};

/// One Hermes server, reached through one HTTP client.
#[derive(Clone, Copy)]
pub struct Api<'a> {
    /// The server's address and credentials.
    pub rest: &'a Rest,
    pub http: &'a Client,
}

impl Api<'_> {
    /// Checks the address and the key. The health route would not check the key.
    pub async fn check(self) -> Result<(), ProviderError> {
        self.rest.get(self.http, &["v1", "capabilities"]).await?;
        Ok(())
    }

    /// Starts a run, and returns its id.
    pub async fn start_run(self, body: &StartRun<'_>) -> Result<String, ProviderError> {
        // `with_extra_body` adds the fields of the operator's `extra_body` setting.
        let response = self.rest.post(self.http, &["v1", "runs"], self.rest.with_extra_body(body)?).await?;
        let started: RunStarted = decode("a response to a prompt", &response)?;
        Ok(started.run_id.into())
    }

    /// Opens the run's event stream, which can be done only once.
    pub async fn events(self, run: &str) -> Result<EventStream, ProviderError> {
        EventStream::open(self.rest.request(self.http, Method::GET, &["v1", "runs", run, "events"])).await
    }

    pub async fn status(self, run: &str) -> Result<RunStatus, ProviderError> {
        decode("a run's status", &self.rest.get(self.http, &["v1", "runs", run]).await?)
    }

    /// Settles the run's oldest approval. Release 0.19 does so whichever approval `decision` names.
    pub async fn decide(self, run: &str, decision: ApprovalDecision) -> Result<(), ProviderError> {
        self.rest.post(self.http, &["v1", "runs", run, "approval"], decision).await?;
        Ok(())
    }

    /// Sends a person's `response` to the question whose id is `question`.
    pub async fn reply(self, run: &str, question: &str, response: &str) -> Result<(), ProviderError> {
        let route = ["v1", "runs", run, "clarifications", question, "respond"];
        self.rest.post(self.http, &route, QuestionReply { response }).await?;
        Ok(())
    }

    /// Asks the run to stop, and does not wait for it.
    pub async fn stop(self, run: &str) -> Result<(), ProviderError> {
        self.rest.post(self.http, &["v1", "runs", run, "stop"], Map::new()).await?;
        Ok(())
    }

    /// The latest run's tool calls, as stored in `session`, or `None` if this server keeps no record of them.
    pub async fn stored_calls(self, session: &str) -> Result<Option<Vec<StoredCall>>, ProviderError> {
        match self.rest.get(self.http, &["api", "sessions", session, "messages"]).await {
            Ok(listing) => Ok(stored_calls(decode("a session's messages", &listing)?)),
            // These statuses mean that the server has no such route, or no such session.
            Err(error) if matches!(error.status, Some(404 | 405 | 501)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn set_title(self, session: &str, title: &str) -> Result<(), ProviderError> {
        let request = self.rest.request(self.http, Method::PATCH, &["api", "sessions", session]);
        Rest::json(request.json(&SetTitle { title })).await?;
        Ok(())
    }

    pub async fn delete_session(self, session: &str) -> Result<(), ProviderError> {
        self.rest.delete(self.http, &["api", "sessions", session]).await
    }
}
