//! The routes of an OpenCode server that list and settle a run's requests, and stop the run.
//!
//! A *request* is OpenCode's word for an approval or a form that it waits on. greenroom shows it as a card.
//! A *subagent* is a helper that the agent starts, and that works in a session of its own.
//! A session's *inbox* is version 2's queue of prompts that have not started yet.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::requests::{CardRequestKind, Reply, Request, RequestRef};
use super::server::{CLIENT_NAME, Server, if_present};
use super::version::Version;
use crate::protocols::agents::EXPIRED_REASON;
use crate::protocols::agents::decode::{decode, lenient, readable_items};
use crate::protocols::error::ProviderError;
use crate::protocols::http::Method;

// What the model is told of a rejection. Without a message, the turn would simply end.
const DENIED_REASON: &str = "The user did not allow this.";
const DECLINED_REASON: &str = "The user did not answer.";

/// The body of a reply to an approval.
#[derive(Serialize)]
struct ApprovalReply {
    #[serde(flatten)]
    decision: ApprovalDecision,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'static str>,
}

/// `once` or `reject`, under the field name that each version has for it.
#[derive(Serialize)]
enum ApprovalDecision {
    #[serde(rename = "reply")]
    V1(&'static str),
    #[serde(rename = "decision")]
    V2(&'static str),
}

/// An open request from the server's list, read only as far as is needed to reply to it.
struct ListedRequest {
    kind: CardRequestKind,
    header: RequestHeader,
    json: Value,
}

#[derive(Deserialize)]
struct RequestHeader {
    id: String,
    #[serde(rename = "sessionID")]
    session: String,
}

/// A prompt that waits in a session's inbox.
#[derive(Deserialize)]
struct QueuedPrompt {
    id: String,
    #[serde(default, deserialize_with = "lenient")]
    payload: QueuedPromptPayload,
}

#[derive(Default, Deserialize)]
struct QueuedPromptPayload {
    metadata: PromptMetadata,
}

#[derive(Default, Deserialize)]
struct PromptMetadata {
    /// Who sent the prompt. greenroom puts [`CLIENT_NAME`] here.
    client: String,
}

impl Server {
    /// The requests that `session` and its subagents are waiting on.
    pub async fn requests(&self, session: &str, folder: Option<&str>) -> Result<Vec<Request>, ProviderError> {
        let listed = self.list_requests(session, folder).await?;
        listed.iter().map(|request| Request::parse(request.kind, &request.json)).collect()
    }

    /// Lists the open requests in `folder`, and keeps those of `session` and its subagents.
    async fn list_requests(
        &self,
        session: &str,
        folder: Option<&str>,
    ) -> Result<Vec<ListedRequest>, ProviderError> {
        let (approvals, forms) = match self.version {
            Version::V1 => {
                tokio::try_join!(self.get_in(folder, &["permission"]), self.get_in(folder, &["question"]))?
            }
            Version::V2 => tokio::try_join!(
                self.get_in(folder, &["permission", "request"]),
                self.get_in(folder, &["form"])
            )?,
        };
        let mut requests = Vec::new();
        for (kind, listed) in [(CardRequestKind::Approval, approvals), (CardRequestKind::Form, forms)] {
            for json in decode::<Vec<Value>>("a list of requests", &listed)? {
                let header: RequestHeader = decode("a request", &json)?;
                if header.session == session
                    || self.ancestors(&header.session).await.iter().any(|ancestor| ancestor == session)
                {
                    requests.push(ListedRequest { kind, header, json });
                }
            }
        }
        Ok(requests)
    }

    /// Settles one request.
    pub async fn reply(&self, request: RequestRef<'_>, reply: Reply) -> Result<(), ProviderError> {
        let RequestRef { kind, id, session } = request;
        if kind == CardRequestKind::Approval {
            return self.reply_to_approval(id, session, &reply).await;
        }
        match (self.version, reply) {
            (Version::V1, Reply::Form(body)) => self.post(&["question", id, "reply"], json!(body)).await,
            // Version 1 takes no reason for rejecting a question.
            (Version::V1, _) => self.post(&["question", id, "reject"], json!({})).await,
            (Version::V2, Reply::Form(body)) => {
                self.post(&["session", session, "form", id, "reply"], json!(body)).await
            }
            (Version::V2, rejection) => {
                let message =
                    if matches!(rejection, Reply::Expired) { EXPIRED_REASON } else { DECLINED_REASON };
                let route = ["session", session, "form", id];
                self.send(Method::DELETE, &route, &[("message", message)], None).await?;
                Ok(())
            }
        }
    }

    async fn reply_to_approval(&self, id: &str, session: &str, reply: &Reply) -> Result<(), ProviderError> {
        let decision = if matches!(reply, Reply::Allow) { "once" } else { "reject" };
        let message = match reply {
            // `Dismiss` rejects a request whose run has stopped, so there is no model to give a reason to.
            Reply::Allow | Reply::Dismiss => None,
            // The values of a form are no reply to an approval, so they count as a denial.
            Reply::Deny | Reply::Form(_) => Some(DENIED_REASON),
            Reply::Expired => Some(EXPIRED_REASON),
        };
        match self.version {
            Version::V1 => {
                let body = ApprovalReply { decision: ApprovalDecision::V1(decision), message };
                self.post(&["permission", id, "reply"], json!(body)).await
            }
            Version::V2 => {
                let body = ApprovalReply { decision: ApprovalDecision::V2(decision), message };
                self.post(&["session", session, "permission", id, "reply"], json!(body)).await
            }
        }
    }

    /// Stops the run of `session`, and leaves nothing that could start it again.
    pub async fn stop(&self, session: &str) -> Result<(), ProviderError> {
        if self.version == Version::V1 {
            // Here and below, `if_present` ignores the error for a session that no longer exists.
            if_present(self.post(&["session", session, "abort"], json!({})).await)?;
            return self.dismiss_requests(session, None).await;
        }
        let Some(info) = if_present(self.session(session).await)? else { return Ok(()) };
        // A prompt that waits in the inbox would run along with the next one.
        let inbox = self.get(&["session", session, "inbox"], &[]).await?;
        let waiting: Vec<QueuedPrompt> = readable_items(inbox).unwrap_or_default();
        for item in waiting.iter().filter(|item| item.payload.metadata.client == CLIENT_NAME) {
            self.delete(&["session", session, "inbox", &item.id]).await?;
        }
        // Subagents in the background do not stop with their parent. They are stopped first, since the end of
        // a subagent would start the parent again.
        let busy = self.busy_sessions().await?;
        for child in self.children(session).await? {
            if busy.contains(&child.id) {
                self.post(&["session", &child.id, "interrupt"], json!({})).await?;
            }
        }
        self.post(&["session", session, "interrupt"], json!({})).await?;
        self.dismiss_requests(session, info.folder()).await
    }

    /// Rejects the requests that a stopped run has left listed, including any that greenroom cannot read.
    /// This cannot wait, since rejecting one request later would also reject those of the next turn.
    pub async fn dismiss_requests(&self, session: &str, folder: Option<&str>) -> Result<(), ProviderError> {
        for ListedRequest { kind, header, .. } in self.list_requests(session, folder).await? {
            let request = RequestRef { kind, id: &header.id, session: &header.session };
            self.reply(request, Reply::Dismiss).await.or_else(ProviderError::ignore_not_found)?;
        }
        Ok(())
    }
}
