//! The OpenSquilla gateway, protocols 3 and 4. Each turn has a connection, and resumes if it drops.

mod events;
mod gateway;
mod mode;
mod reply_tags;
mod requests;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use reqwest::header::CONTENT_TYPE;
use reqwest::multipart::{Form, Part};
use serde_json::{Map, Value, json};

use super::{Agent, AgentDriver, AttemptError, RECONNECT_PAUSE, Rest, Turn, Undelivered, patiently, shell};
use crate::model::{Capabilities, DOCUMENT_NAME, Session, Stop, TurnErrorKind, Verdict};
use crate::protocols::error::ProviderError;
use crate::protocols::http::Client;
use crate::protocols::json::{items, text};
use crate::protocols::{Backend, Endpoint, SetupError, http};
use events::{Request, Task};
use gateway::Gateway;

const MARKDOWN: &str = "text/markdown";

pub struct Squilla(Rest);

pub struct Run {
    key: String,
    is_safe: bool,
    gateway: RefCell<Rc<Gateway>>,
    task: RefCell<Task>,
    /// What the gateway waits for, by its id.
    requests: RefCell<HashMap<String, Request>>,
}

impl Run {
    fn gateway(&self) -> Rc<Gateway> {
        self.gateway.borrow().clone()
    }

    fn event(&self, frame: &Value, turn: &Turn) -> Option<Result<Stop, AttemptError>> {
        let is_own = frame["payload"]["session_key"] == self.key;
        is_own.then(|| self.task.borrow_mut().event(frame, &mut self.requests.borrow_mut(), turn))?
    }
}

impl Squilla {
    pub fn open(endpoint: Endpoint) -> Result<Box<dyn Backend>, SetupError> {
        let (headers, options) = (endpoint.header_map(&[], None)?, endpoint.options);
        endpoint.reserve(&["key", "message", "attachments"])?;
        Ok(AgentDriver::boxed(Self(Rest::new(endpoint, headers, "/ws")), options))
    }

    /// Takes the turn up again on a new connection, and returns its end if that was missed.
    async fn resume(&self, run: &Run, turn: &Turn<'_>) -> Option<Result<Stop, AttemptError>> {
        tokio::time::sleep(RECONNECT_PAUSE / 5).await;
        let since = json!({"key": run.key, "since_stream_seq": run.task.borrow().seen});
        let resumed = patiently(async || {
            let gateway = Gateway::connect(&self.0).await?;
            Ok((gateway.call("sessions.messages.subscribe", since.clone()).await?, gateway))
        });
        let (state, gateway) = match resumed.await {
            Ok(resumed) => resumed,
            Err(fault) => return Some(Err(fault.into())),
        };
        run.gateway.replace(Rc::new(gateway));

        // Events about tasks are not replayed, so the response must say how ours stands.
        let mut tasks = items(&state["tasks"]).iter().chain([&state["active_task"], &state["last_task"]]);
        let ours = tasks.find(|task| task["task_id"] == run.task.borrow().id);
        let status = ours.map_or("abandoned", |task| text(&task["status"]));
        run.task.borrow_mut().running |= status != "queued";
        while let Some(frame) = run.gateway().events.next_now() {
            if let Some(end) = run.event(&frame, turn) {
                return Some(end);
            }
        }
        if let Some(end) = run.task.borrow_mut().ending(status, &Value::Null, turn) {
            return Some(end);
        }
        for listed in self.listed_approvals(turn.http, &run.key).await {
            let mut requests = run.requests.borrow_mut();
            run.task.borrow_mut().approval(text(&listed["id"]), &listed, None, &mut requests, turn);
        }
        None
    }

    /// Returns the attachment that names it, which is good for one send.
    async fn upload(&self, http: &Client, document: &str) -> Result<Value, ProviderError> {
        let file = Part::text(document.to_owned())
            .file_name(DOCUMENT_NAME)
            .mime_str(MARKDOWN)
            .map_err(ProviderError::transport)?;
        let mut headers = self.0.headers().clone();
        headers.remove(CONTENT_TYPE);
        let request = http.post(self.0.url(&["api", "v1", "files", "upload"])).headers(headers);
        let uploaded = Rest::json(request.multipart(Form::new().part("file", file))).await?;
        Ok(json!({"file_uuid": uploaded["file_uuid"], "mime": MARKDOWN, "name": DOCUMENT_NAME}))
    }

    async fn send(
        &self,
        run: &Run,
        turn: &Turn<'_>,
        message: String,
        mut attachments: Vec<Value>,
    ) -> Result<(), AttemptError> {
        if let Some(document) = &turn.request.document {
            attachments.insert(0, self.upload(turn.http, document).await.map_err(AttemptError::NotTaken)?);
        }
        // Without this hint long messages are rewritten, and protocol 3 announces no approvals.
        let mut source = json!({"caller_kind": "cli", "channel_kind": "cli"});
        if run.is_safe {
            // Someone may have changed the session's mode since it was set.
            source["runMode"] = mode::SAFE.into();
        }
        // Without "followup" this would cancel a turn that someone started in the gateway's own app.
        let mut params =
            json!({"key": run.key, "message": message, "_source": source, "queueMode": "followup"});
        if !attachments.is_empty() {
            params["attachments"] = attachments.into();
        }
        let accepted =
            match run.gateway().call("sessions.send", self.0.endpoint.with_extra_body(params)).await {
                Err(fault) if fault.status == Some(404) => return Err(AttemptError::SessionLost),
                sent => sent.map_err(AttemptError::of_prompt)?,
            };
        run.task.borrow_mut().id = text(&accepted["task_id"]).into();
        match mode::fallback(&accepted) {
            Some(fault) if !turn.unattended => Err(AttemptError::Broken(fault)),
            _ => Ok(()),
        }
    }

    /// Release 0.3 gives a command's full folder only in the listing of approvals.
    async fn add_folder(&self, tool_result: &mut Value, run: &Run, turn: &Turn<'_>) {
        let result: Value = serde_json::from_str(text(&tool_result["result"])).unwrap_or_default();
        let is_shown = run.requests.borrow().contains_key(text(&result["approval_id"]));
        if is_shown || !tool_result["arguments"]["command"].is_string() {
            return;
        }
        for listed in self.listed_approvals(turn.http, &run.key).await {
            if listed["id"] == result["approval_id"] && listed["args"]["workdir"].is_string() {
                tool_result["arguments"]["workdir"] = listed["args"]["workdir"].clone();
            }
        }
    }

    /// Only HTTP lists the approvals that wait. Without it, those that the turn saw are still known.
    async fn listed_approvals(&self, http: &Client, key: &str) -> Vec<Value> {
        let listing = self.0.get(http, &["api", "approvals"]).await.unwrap_or_default();
        items(&listing["pending"]).iter().filter(|listed| listed["sessionKey"] == key).cloned().collect()
    }
}

impl Agent for Squilla {
    type Run = Run;

    const TRAITS: Capabilities =
        Capabilities { forgets_language: true, uploads_over: Some(60_000), ..Capabilities::AGENT };

    fn client(&self) -> Result<Client, http::Error> {
        self.0.endpoint.client()
    }

    fn redact(&self, text: &str) -> String {
        self.0.endpoint.redact(text)
    }

    async fn health(&self, _: &Client) -> Result<(), ProviderError> {
        Gateway::connect(&self.0).await.map(drop)
    }

    async fn open(&self, turn: &Turn<'_>) -> Result<Run, AttemptError> {
        let gateway = Gateway::connect(&self.0).await?;
        let is_new = turn.session().is_none();
        if is_new {
            // The gateway's own app lists only sessions of this kind.
            let created =
                gateway.call("sessions.create", json!({"agentId": "main", "kind": "webchat"})).await?;
            let key = created["key"]
                .as_str()
                .ok_or(ProviderError::new(TurnErrorKind::Protocol, "The agent named no session"))?;
            let resume = shell(&["opensquilla", "chat", "--session", key]);
            turn.start_session(Session { id: key.into(), resume, ..Session::default() });
        }
        let key = turn.session_id();
        let mode = mode::set_safe(&gateway, &key, turn).await;
        if is_new && matches!(mode, Err(AttemptError::NotTaken(_))) {
            // The session was never stored here, so nothing would delete it later.
            let _ = delete_session(&gateway, &key).await;
        }
        let mode::Mode { is_safe, workspace } = mode?;
        let state = match gateway.call("sessions.messages.subscribe", json!({"key": key})).await {
            Err(fault) if fault.status == Some(404) => return Err(AttemptError::SessionLost),
            state => state?,
        };
        let task = RefCell::new(Task::after(state["current_stream_seq"].as_u64().unwrap_or(0), workspace));
        Ok(Run { key, is_safe, gateway: RefCell::new(Rc::new(gateway)), task, requests: RefCell::default() })
    }

    async fn prompt(&self, run: &Run, turn: &Turn<'_>) -> Result<(), AttemptError> {
        let image = |(number, (mime, data)): (u32, (&str, &str))| json!({"type": mime, "name": format!("image-{number}.{}", mime.trim_start_matches("image/")), "data": data});
        match self.send(run, turn, turn.text(), (1..).zip(turn.embedded_images()).map(image).collect()).await
        {
            Err(AttemptError::NotTaken(fault))
                if fault.kind == TurnErrorKind::BadRequest && !turn.images().is_empty() =>
            {
                self.send(run, turn, turn.text_without_images(), Vec::new()).await
            }
            sent => sent,
        }
    }

    async fn follow(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        let end = loop {
            let frame = run.gateway().events.next().await;
            let end = match frame {
                Some(mut frame) => {
                    if events::awaits_approval(&frame["payload"]) {
                        self.add_folder(&mut frame["payload"], run, turn).await;
                    }
                    run.event(&frame, turn)
                }
                None => self.resume(run, turn).await,
            };
            if let Some(end) = end {
                break end;
            }
        };
        // The gateway keeps an approval pending even after its task has ended.
        let waiting: Vec<_> = run.requests.borrow().keys().cloned().collect();
        for id in waiting {
            let _ = self.answer(run, turn, &id, Verdict::Deny).await;
        }
        end
    }

    async fn answer(&self, run: &Run, _: &Turn<'_>, id: &str, verdict: Verdict) -> Result<(), Undelivered> {
        let request = run.requests.borrow().get(id).cloned().ok_or(Undelivered::Gone)?;
        match request {
            Request::Approval { sandbox, .. } => {
                // The only request that is invalid is one against an answer given elsewhere.
                resolve(&run.gateway(), id, verdict == Verdict::AllowOnce, sandbox).await.map_err(
                    |fault| match fault.into() {
                        Undelivered::Invalid(_) => Undelivered::Gone,
                        other => other,
                    },
                )?;
            }
            Request::Question => {
                // A waiting question cannot be declined, except by ending its turn.
                let Verdict::Answer(answers) = verdict else {
                    return Ok(run
                        .gateway()
                        .call("sessions.abort", json!({"key": run.key}))
                        .await
                        .map(drop)?);
                };
                let fields: Map<_, _> =
                    answers.into_iter().map(|(name, values)| (name, values.join(", ").into())).collect();
                let params = json!({"sessionKey": run.key, "request_id": id, "fields": fields});
                run.gateway().call("chat.clarify_submit", params).await?;
            }
        }
        run.requests.borrow_mut().remove(id);
        Ok(())
    }

    async fn stop(&self, http: &Client, session: &Session, run: Option<&Run>) -> Result<(), ProviderError> {
        let gateway = match run.map(Run::gateway).filter(|gateway| gateway.is_open()) {
            Some(gateway) => gateway,
            None => Rc::new(Gateway::connect(&self.0).await?),
        };
        gateway
            .call("sessions.abort", json!({"key": session.id}))
            .await
            .map(drop)
            .or_else(ProviderError::unless_missing)?;
        let mut waiting = run.map(|run| run.requests.take()).unwrap_or_default();
        for listed in self.listed_approvals(http, &session.id).await {
            waiting.entry(text(&listed["id"]).into()).or_insert_with(|| Request::approval(&listed));
        }
        for (id, request) in waiting {
            if let Request::Approval { sandbox, .. } = request
                && let Err(fault) = resolve(&gateway, &id, false, sandbox).await
                && fault.is_transport()
            {
                return Err(fault);
            }
        }
        Ok(())
    }

    async fn forget(&self, _: &Client, session: &Session) -> Result<(), ProviderError> {
        delete_session(&Gateway::connect(&self.0).await?, &session.id).await
    }

    async fn title(&self, _: &Client, session: &str, title: &str) -> Result<(), ProviderError> {
        let gateway = Gateway::connect(&self.0).await?;
        let method = if gateway.has_method("sessions.rename") { "sessions.rename" } else { "sessions.patch" };
        gateway.call(method, json!({"key": session, "displayName": title})).await.map(drop)
    }
}

/// The gateway reports a failure to delete inside a successful response.
async fn delete_session(gateway: &Gateway, key: &str) -> Result<(), ProviderError> {
    match gateway.call("sessions.delete", json!({"key": key})).await {
        Ok(deleted) => {
            items(&deleted["errors"]).first().map_or(Ok(()), |error| Err(ProviderError::of_agent(error)))
        }
        Err(fault) => fault.unless_missing(),
    }
}

async fn resolve(gateway: &Gateway, id: &str, approved: bool, sandbox: bool) -> Result<Value, ProviderError> {
    let mut params = json!({"id": id, "approved": approved});
    if sandbox {
        params["choice"] = if approved { "allow_once" } else { "deny" }.into();
    }
    gateway.call("exec.approval.resolve", params).await
}
