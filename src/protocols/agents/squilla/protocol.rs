//! OpenSquilla as an [`Agent`]: its sessions, and sending a prompt. What happens during a *task*,
//! OpenSquilla's word for a run, is left to `run`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use reqwest::header::CONTENT_TYPE;
use reqwest::multipart::{Form, Part};
use serde::Deserialize;

use super::connection::Connection;
use super::mode;
use super::run::{Run, listed_approvals, send_decision, subscribe};
use super::task::{Task, Waiting};
use super::wire::{
    Accepted, Attachment, CreateSession, Rename, SendMessage, SessionCreated, SessionDeleted, SessionKey,
    Source, Upload,
};
use crate::model::{Capabilities, DOCUMENT_NAME, Session, Stop, TurnErrorKind, Verdict};
use crate::protocols::agents::decode::decode;
use crate::protocols::agents::{Agent, AgentDriver, AttemptError, Rest, Turn, Undelivered, shell};
use crate::protocols::error::ProviderError;
use crate::protocols::http::{Client, Error as HttpError};
use crate::protocols::{Backend, Endpoint, SetupError};

/// The media type of an uploaded document.
const MARKDOWN: &str = "text/markdown";
/// Attached text of more characters than this is uploaded as a file, and not put in the prompt.
const MAX_INLINE_CHARS: usize = 60_000;

/// An OpenSquilla server.
pub struct Squilla(Rest);

impl Squilla {
    pub fn open(endpoint: Endpoint) -> Result<Box<dyn Backend>, SetupError> {
        let headers = endpoint.header_map(&[], None)?;
        let options = endpoint.options;
        // Fails if the operator's `extra_body` sets one of these fields, which greenroom fills in.
        endpoint.reserve(&["key", "message", "attachments"])?;
        // `Rest` holds the address and the headers, and removes this suffix from the base URL if it is there.
        // `AgentDriver` makes a `Backend` of an `Agent`.
        Ok(AgentDriver::boxed(Self(Rest::new(endpoint, headers, "/ws")), options))
    }

    /// Uploads a document, and returns the attachment that names it. The attachment can be used in only one
    /// message.
    async fn upload(&self, http: &Client, document: &str) -> Result<Attachment<'static>, ProviderError> {
        let file = Part::text(document.to_owned())
            .file_name(DOCUMENT_NAME)
            .mime_str(MARKDOWN)
            .map_err(ProviderError::transport)?;
        let mut headers = self.0.headers().clone();
        headers.remove(CONTENT_TYPE);
        let request = http.post(self.0.url(&["api", "v1", "files", "upload"])).headers(headers);
        let response = Rest::json(request.multipart(Form::new().part("file", file))).await?;
        let Upload { file_uuid } = decode("a response to an upload", &response)?;
        Ok(Attachment::Uploaded { file_uuid, mime: MARKDOWN, name: DOCUMENT_NAME })
    }

    /// Sends `message` with `attachments`, and with the turn's document if it has one.
    async fn send(
        &self,
        run: &Run,
        turn: &Turn<'_>,
        message: String,
        mut attachments: Vec<Attachment<'_>>,
    ) -> Result<(), AttemptError> {
        // `document` is attached text that is too long for the prompt.
        if let Some(document) = &turn.request.document {
            attachments.insert(0, self.upload(turn.http, document).await.map_err(AttemptError::NotTaken)?);
        }
        let params = self.0.with_extra_body(&SendMessage {
            key: &run.key,
            message,
            source: Source {
                // For any other kind of client, the OpenSquilla server rewrites long messages, and protocol 3
                // announces no approvals.
                caller_kind: "cli",
                channel_kind: "cli",
                // Someone may have changed the session's mode since it was set.
                run_mode: run.is_safe.then_some(mode::SAFE),
            },
            // By default a send would cancel a task that someone started in the OpenSquilla server's own app.
            queue_mode: "followup",
            attachments,
        })?;
        let response = match run.connection().request("sessions.send", params).await {
            Ok(response) => response,
            Err(error) if error.status == Some(404) => return Err(AttemptError::SessionLost),
            // `of_prompt` works out from the error whether the agent may have taken the prompt.
            Err(error) => return Err(AttemptError::of_prompt(error)),
        };
        // Fails if OpenSquilla has left Safe mode, unless the operator accepts that it acts without asking.
        if !turn.unattended {
            mode::check_no_fallback(&response)?;
        }
        let accepted: Accepted = decode("a response to a prompt", &response)?;
        run.task.borrow_mut().id = accepted.task_id.into();
        Ok(())
    }
}

impl Agent for Squilla {
    type Run = Run;

    // `forgets_language`: each message must say again which language to answer in, since OpenSquilla's own
    // system prompt outweighs a single mention.
    const CAPABILITIES: Capabilities =
        Capabilities { forgets_language: true, uploads_over: Some(MAX_INLINE_CHARS), ..Capabilities::AGENT };

    fn client(&self) -> Result<Client, HttpError> {
        self.0.endpoint.client()
    }

    fn redact(&self, text: &str) -> String {
        self.0.endpoint.redact(text)
    }

    async fn health(&self, _: &Client) -> Result<(), ProviderError> {
        Connection::connect(&self.0).await?;
        Ok(())
    }

    async fn open(&self, turn: &Turn<'_>) -> Result<Run, AttemptError> {
        let connection = Connection::connect(&self.0).await?;
        let is_new = turn.session().is_none();
        if is_new {
            turn.start_session(create_session(&connection).await?);
        }
        // OpenSquilla calls a session's id its key.
        let key = turn.session_id();
        // Safe mode is the only mode in which OpenSquilla asks for approvals.
        let mode = mode::set_safe(&connection, &key, turn).await;
        if is_new && matches!(mode, Err(AttemptError::NotTaken(_))) {
            // The session was never stored here, so nothing would delete it later.
            let _ = delete_session(&connection, &key).await;
        }
        let mode = mode?;
        let session = match subscribe(&connection, &key, None).await {
            Ok(session) => session,
            Err(error) if error.status == Some(404) => return Err(AttemptError::SessionLost),
            Err(error) => return Err(error.into()),
        };
        // `current_stream_seq` numbers the session's latest event, and `workspace` is its working folder.
        let task = Task::new(key.clone(), session.current_stream_seq, mode.workspace);
        let connection = RefCell::new(Rc::new(connection));
        Ok(Run { key, is_safe: mode.is_safe, connection, task: RefCell::new(task) })
    }

    async fn prompt(&self, run: &Run, turn: &Turn<'_>) -> Result<(), AttemptError> {
        let mut images = Vec::new();
        for (media_type, data) in turn.embedded_images() {
            let name = format!("image-{}.{}", images.len() + 1, media_type.trim_start_matches("image/"));
            images.push(Attachment::Inline { media_type, name, data });
        }
        match self.send(run, turn, turn.text(), images).await {
            // The OpenSquilla server may have rejected the images, so try once without them.
            Err(AttemptError::NotTaken(error))
                if error.kind == TurnErrorKind::BadRequest && !turn.images().is_empty() =>
            {
                self.send(run, turn, turn.text_without_images(), Vec::new()).await
            }
            result => result,
        }
    }

    async fn follow(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        let result = run.follow(&self.0, turn).await;
        run.deny_all_waiting().await;
        result
    }

    async fn deliver_verdict(
        &self,
        run: &Run,
        _: &Turn<'_>,
        id: &str,
        verdict: Verdict,
    ) -> Result<(), Undelivered> {
        run.deliver_verdict(id, verdict).await
    }

    async fn stop(&self, http: &Client, session: &Session, run: Option<&Run>) -> Result<(), ProviderError> {
        let connection = match run.map(Run::connection).filter(|connection| connection.is_open()) {
            Some(connection) => connection,
            None => Rc::new(Connection::connect(&self.0).await?),
        };
        if let Err(error) = connection.request("sessions.abort", SessionKey { key: &session.id }).await {
            error.ignore_not_found()?;
        }
        // Aborting leaves the task's approvals pending, so each is denied.
        let mut waiting = match run {
            Some(run) => std::mem::take(&mut run.task.borrow_mut().waiting),
            None => HashMap::new(),
        };
        for listed in listed_approvals(&self.0, http, &session.id).await {
            waiting.entry(listed.id.into()).or_insert_with(|| Waiting::approval(&listed.details));
        }
        for (id, waiting) in waiting {
            if let Waiting::Approval { is_for_sandbox, .. } = waiting
                && let Err(error) = send_decision(&connection, &id, &Verdict::Deny, is_for_sandbox).await
                && error.is_transport()
            {
                return Err(error);
            }
        }
        Ok(())
    }

    async fn forget(&self, _: &Client, session: &Session) -> Result<(), ProviderError> {
        delete_session(&Connection::connect(&self.0).await?, &session.id).await
    }

    async fn title(&self, _: &Client, session: &str, title: &str) -> Result<(), ProviderError> {
        let connection = Connection::connect(&self.0).await?;
        let method =
            if connection.has_method("sessions.rename") { "sessions.rename" } else { "sessions.patch" };
        connection.request(method, Rename { key: session, display_name: title }).await?;
        Ok(())
    }
}

async fn create_session(connection: &Connection) -> Result<Session, ProviderError> {
    // The OpenSquilla server's own app lists only sessions of this kind.
    let params = CreateSession { agent_id: "main", kind: "webchat" };
    let SessionCreated { key } =
        decode("a new session", &connection.request("sessions.create", params).await?)?;
    // The command with which a person can continue this session in a terminal.
    let resume = shell(&["opensquilla", "chat", "--session", &key]);
    Ok(Session { id: key.into(), resume, ..Session::default() })
}

/// Deletes a session. A session that is already gone counts as deleted.
async fn delete_session(connection: &Connection, key: &str) -> Result<(), ProviderError> {
    let response = match connection.request("sessions.delete", SessionKey { key }).await {
        Ok(response) => response,
        Err(error) => return error.ignore_not_found(),
    };
    match SessionDeleted::deserialize(response).unwrap_or_default().errors.first() {
        Some(error) => Err(ProviderError::from_agent(error)),
        None => Ok(()),
    }
}
