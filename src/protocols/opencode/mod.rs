//! OpenCode's HTTP server, through its unprefixed routes. The `/api` ones are another engine.

mod hub;
mod transcript;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use ulid::Ulid;

use super::agent::{Agent, Driven, Inbox, Rest, Trouble, Turn, Undelivered, patiently, shell};
use super::fault::Fault;
use super::json::{items, strings, text};
use super::{Backend, Endpoint, SetupError};
use crate::model::{FailureKind, Field, Remark, Session, Stop, Traits, Verdict};
use crate::protocols::http::{self, Client, Method};
use hub::{Hub, ancestors};
use transcript::Transcript;

/// An untitled session titles itself, and that title could land after ours.
const PLACEHOLDER_TITLE: &str = "greenroom";
/// An error before our prompt's echo refuses it, unless it is a late one from the turn before.
const ECHO_WAIT: Duration = Duration::from_secs(1);
const BUSY_POLL: Duration = Duration::from_millis(250);
/// The two kinds of request, as the routes name them.
const KINDS: [&str; 2] = ["permission", "question"];

pub struct OpenCode {
    rest: Arc<Rest>,
    hub: Hub,
}

pub struct Run {
    session: String,
    message: String,
    inbox: RefCell<Option<Inbox>>,
    /// The names of each open question's fields, in the order in which it wants the answers.
    questions: RefCell<HashMap<String, Vec<String>>>,
}

#[derive(Default)]
struct Progress {
    /// The server has echoed our message. What comes before that belongs to an earlier turn.
    echoed: bool,
    error: Option<Value>,
    /// Events were missed, so the stored messages have the last word.
    gap: bool,
    transcript: Transcript,
}

impl OpenCode {
    pub fn open(mut endpoint: Endpoint) -> Result<Box<dyn Backend>, SetupError> {
        if let Some(password) = &endpoint.key {
            let basic =
                format!("Basic {}", BASE64_STANDARD.encode(format!("opencode:{}", password.expose_secret())));
            endpoint.headers.insert(0, ("authorization".into(), basic.into()));
        }
        let (headers, options) = (endpoint.header_map(&[], None)?, endpoint.options);
        endpoint.reserve(&["parts", "messageID", "system"])?;
        Ok(Driven::boxed(
            Self { rest: Arc::new(Rest::new(endpoint, headers, "")), hub: Hub::default() },
            options,
        ))
    }

    /// Returns whether the turn is over.
    fn event(&self, event: &Value, progress: &mut Progress, run: &Run, turn: &Turn) -> bool {
        let (kind, about) = (text(&event["type"]), &event["properties"]);
        let is_own = about["sessionID"] == run.session;
        turn.progressed();
        match kind {
            "message.updated" if is_own => {
                if about["info"]["id"] == run.message && !std::mem::replace(&mut progress.echoed, true) {
                    progress.error = None;
                }
                progress.transcript.message(&about["info"]);
            }
            "session.error"
                if is_own && (progress.echoed || about["error"]["name"] != "MessageAbortedError") =>
            {
                progress.error.get_or_insert_with(|| about["error"].clone());
            }
            _ if !progress.echoed => {}
            "permission.asked" | "question.asked" => ask(kind.trim_end_matches(".asked"), about, run, turn),
            "permission.replied" | "question.replied" | "question.rejected" => {
                turn.withdraw(text(&about["requestID"]))
            }
            // A child session's text and idleness are not the parent's.
            _ if !is_own => {}
            "message.part.updated" => progress.transcript.snapshot(&about["part"], turn),
            "message.part.delta" => progress.transcript.delta(about, turn),
            "session.status" if about["status"]["type"] == "retry" => {
                let why = self.redact(text(&about["status"]["message"]));
                turn.remark(Remark::Retrying(format!("The agent is trying its model again: {why}")));
            }
            "session.idle" => return true,
            _ => {}
        }
        false
    }

    /// After the stream broke: finds what is being asked now, and returns whether the turn is over.
    async fn resync(&self, progress: &mut Progress, run: &Run, turn: &Turn<'_>) -> Result<bool, Fault> {
        let (busy, requests) = patiently(async || {
            Ok((self.is_busy(turn.http, &run.session).await?, self.requests(turn.http, &run.session).await?))
        })
        .await?;
        turn.keep_only(|id| requests.iter().any(|(_, request)| request["id"] == id));
        requests.iter().filter(|_| busy).for_each(|(kind, request)| ask(kind, request, run, turn));
        progress.transcript.missed_deltas();
        progress.transcript.message(&json!({"id": run.message, "role": "user"}));
        (progress.echoed, progress.gap) = (true, true);
        Ok(!busy)
    }

    async fn is_busy(&self, http: &Client, session: &str) -> Result<bool, Fault> {
        let status = &self.rest.get(http, &["session", "status"]).await?[session];
        Ok(status.is_object() && status["type"] != "idle")
    }

    /// A prompt to a busy session joins its run, and the two answers could not be told apart.
    async fn wait_until_idle(&self, turn: &Turn<'_>) {
        for poll in 0.. {
            if !self.is_busy(turn.http, &turn.session_id()).await.unwrap_or(false) {
                return;
            }
            // A run that was just stopped looks busy for a moment.
            if poll == 4 {
                turn.remark(Remark::Queued("Waiting for work that was started in OpenCode itself.".into()));
            }
            tokio::time::sleep(BUSY_POLL).await;
        }
    }

    /// Reads the turn's messages back, for whatever the stream missed.
    async fn read_back(&self, progress: &mut Progress, run: &Run, turn: &Turn<'_>) -> Result<(), Trouble> {
        let mut url = self.rest.url(&["session", &run.session, "message"]);
        url.query_pairs_mut().append_pair("limit", "200");
        let messages = Rest::json(turn.http.get(url).headers(self.rest.headers().clone())).await?;
        let answers: Vec<_> =
            items(&messages).iter().filter(|m| m["info"]["parentID"] == run.message).collect();
        let parts = || answers.iter().flat_map(|message| items(&message["parts"]));
        parts().for_each(|part| progress.transcript.snapshot(part, turn));
        let texts = parts().filter(|part| part["type"] == "text").map(|part| text(&part["text"]));
        turn.set_final_text(&texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n"));
        match answers.last().map(|message| &message["info"]) {
            Some(info) if info["error"].is_object() => progress.error = Some(info["error"].clone()),
            Some(info) if !info["time"]["completed"].is_null() => {}
            _ => {
                return Err(Fault::new(
                    FailureKind::Upstream,
                    "The agent lost this turn, and may have restarted",
                )
                .into());
            }
        }
        Ok(())
    }

    /// What `session` and its children are waiting for, each with its kind.
    async fn requests(&self, http: &Client, session: &str) -> Result<Vec<(&'static str, Value)>, Fault> {
        let mut own = Vec::new();
        for kind in KINDS {
            for request in items(&self.rest.get(http, &[kind]).await?) {
                let asker = text(&request["sessionID"]);
                if asker == session || ancestors(&self.rest, http, asker).await.iter().any(|id| id == session)
                {
                    own.push((kind, request.clone()));
                }
            }
        }
        Ok(own)
    }

    async fn reject(
        &self,
        http: &Client,
        kind: &str,
        id: &str,
        message: Option<&str>,
    ) -> Result<Value, Fault> {
        let mut reply = json!({"reply": "reject"});
        message.inspect(|&message| reply["message"] = message.into());
        match kind {
            "question" => self.rest.post(http, &[kind, id, "reject"], json!({})).await,
            _ => self.rest.post(http, &[kind, id, "reply"], reply).await,
        }
    }
}

impl Agent for OpenCode {
    type Run = Run;

    const TRAITS: Traits = Traits { takes_system_prompt: true, ..Traits::AGENT };

    fn client(&self) -> Result<Client, http::Error> {
        self.rest.endpoint.client()
    }

    fn redact(&self, text: &str) -> String {
        self.rest.endpoint.redact(text)
    }

    async fn health(&self, http: &Client) -> Result<(), Fault> {
        self.rest.get(http, &["global", "health"]).await.map(drop)
    }

    /// The reply also holds the API keys of OpenCode's providers, so only names leave here.
    async fn models(&self, http: &Client) -> Result<Vec<String>, Fault> {
        let listing = self.rest.get(http, &["config", "providers"]).await?;
        let of_provider = |provider: &Value| -> Vec<_> {
            let names = provider["models"].as_object().into_iter().flat_map(|models| models.keys());
            names.map(|model| format!("{}/{model}", text(&provider["id"]))).collect()
        };
        Ok(items(&listing["providers"]).iter().flat_map(of_provider).collect())
    }

    async fn open(&self, turn: &Turn<'_>) -> Result<Run, Trouble> {
        if turn.session().is_none() {
            let created =
                self.rest.post(turn.http, &["session"], json!({"title": PLACEHOLDER_TITLE})).await?;
            let id = created["id"]
                .as_str()
                .ok_or(Fault::new(FailureKind::Protocol, "The agent named no session"))?;
            let server = self.rest.endpoint.base_url.origin().ascii_serialization();
            let resume = shell(&["opencode", "attach", &server, "--session", id]);
            turn.start_session(Session { id: id.into(), resume, ..Session::default() });
        } else {
            self.wait_until_idle(turn).await;
        }
        let session = turn.session_id();
        let inbox = RefCell::new(Some(self.hub.subscribe(&self.rest, turn.http, &session).await?));
        Ok(Run {
            session,
            message: format!("msg_{}", Ulid::generate()),
            inbox,
            questions: RefCell::default(),
        })
    }

    async fn prompt(&self, run: &Run, turn: &Turn<'_>) -> Result<(), Trouble> {
        let images = turn.embedded_images().map(
            |(mime, data)| json!({"type": "file", "mime": mime, "url": format!("data:{mime};base64,{data}")}),
        );
        let parts: Vec<_> =
            [json!({"type": "text", "text": turn.text()})].into_iter().chain(images).collect();
        let mut body = json!({"messageID": run.message, "parts": parts});
        turn.request.system.as_deref().inspect(|&system| body["system"] = system.into());
        if let Some((provider, model)) = turn.model().and_then(|model| model.split_once('/')) {
            body["model"] = json!({"providerID": provider, "modelID": model});
        }
        let body = self.rest.endpoint.with_extra_body(body);
        match self.rest.post(turn.http, &["session", &run.session, "prompt_async"], body).await {
            Err(fault) if fault.status == Some(404) => Err(Trouble::SessionLost),
            sent => sent.map(drop).map_err(Trouble::of_prompt),
        }
    }

    async fn follow(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, Trouble> {
        let (mut inbox, mut progress) =
            (run.inbox.take().expect("a run is followed once"), Progress::default());
        let mut refused_at = None;
        loop {
            let event = match progress.error.as_ref().filter(|_| !progress.echoed) {
                Some(_) => {
                    match timeout_at(*refused_at.get_or_insert(Instant::now() + ECHO_WAIT), inbox.next())
                        .await
                    {
                        Ok(event) => event,
                        Err(_) => break,
                    }
                }
                None => inbox.next().await,
            };
            let is_over = match event {
                Some(event) => self.event(&event, &mut progress, run, turn),
                None => {
                    tokio::time::sleep(super::agent::RECONNECT_PAUSE).await;
                    inbox = patiently(async || self.hub.subscribe(&self.rest, turn.http, &run.session).await)
                        .await?;
                    self.resync(&mut progress, run, turn).await?
                }
            };
            if is_over {
                break;
            }
        }
        if progress.gap {
            self.read_back(&mut progress, run, turn).await?;
        }
        let Some(error) = progress.error else {
            return Ok(if progress.transcript.cut_short { Stop::Length } else { Stop::Done });
        };
        match text(&error["name"]) {
            "MessageOutputLengthError" => Ok(Stop::Length),
            // An abort from elsewhere leaves its requests listed, where they could sink the next turn's.
            "MessageAbortedError" => {
                self.clear_requests(turn.http, &run.session).await?;
                Ok(Stop::Aborted)
            }
            _ => Err(Trouble::Reported(failure(&error))),
        }
    }

    async fn answer(
        &self,
        run: &Run,
        turn: &Turn<'_>,
        id: &str,
        verdict: Verdict,
    ) -> Result<(), Undelivered> {
        let fields = run.questions.borrow().get(id).cloned();
        let sent = match (verdict, fields) {
            (Verdict::AllowOnce, _) => {
                self.rest.post(turn.http, &["permission", id, "reply"], json!({"reply": "once"})).await
            }
            (Verdict::Answer(answers), fields) => {
                let ordered: Vec<_> = fields
                    .iter()
                    .flatten()
                    .map(|name| answers.get(name).cloned().unwrap_or_default())
                    .collect();
                self.rest.post(turn.http, &["question", id, "reply"], json!({"answers": ordered})).await
            }
            (Verdict::Deny, Some(_)) => self.reject(turn.http, "question", id, None).await,
            // With a message the model hears of the denial and goes on. Without, the turn just ends.
            (Verdict::Deny, None) => {
                self.reject(turn.http, "permission", id, Some("The user did not allow this.")).await
            }
        };
        Ok(sent.map(drop)?)
    }

    async fn stop(&self, http: &Client, session: &Session, _: Option<&Run>) -> Result<(), Fault> {
        self.rest
            .post(http, &["session", &session.id, "abort"], json!({}))
            .await
            .map(drop)
            .or_else(Fault::unless_missing)?;
        self.clear_requests(http, &session.id).await
    }

    async fn forget(&self, http: &Client, session: &Session) -> Result<(), Fault> {
        self.rest.delete(http, &["session", &session.id]).await
    }

    async fn title(&self, http: &Client, session: &str, title: &str) -> Result<(), Fault> {
        Rest::json(
            self.rest.request(http, Method::PATCH, &["session", session]).json(&json!({"title": title})),
        )
        .await
        .map(drop)
    }
}

impl OpenCode {
    /// Rejecting a stale permission later would also reject the live ones of the next turn.
    async fn clear_requests(&self, http: &Client, session: &str) -> Result<(), Fault> {
        for (kind, request) in self.requests(http, session).await? {
            self.reject(http, kind, text(&request["id"]), None)
                .await
                .map(drop)
                .or_else(Fault::unless_missing)?;
        }
        Ok(())
    }
}

fn ask(kind: &str, request: &Value, run: &Run, turn: &Turn) {
    let id = text(&request["id"]);
    if kind == "question" {
        let questions = items(&request["questions"]);
        let field = |(number, question): (usize, &Value)| {
            let header = text(&question["header"]);
            let is_distinct =
                !header.is_empty() && questions.iter().filter(|other| other["header"] == header).count() == 1;
            Field {
                name: if is_distinct { header.to_owned() } else { number.to_string() },
                text: text(&question["question"]).into(),
                choices: items(&question["options"])
                    .iter()
                    .map(|option| text(&option["label"]).into())
                    .collect(),
                required: true,
                multiple: question["multiple"] == true,
            }
        };
        let fields: Vec<_> = (1..).zip(questions).map(field).collect();
        run.questions.borrow_mut().insert(id.into(), fields.iter().map(|field| field.name.clone()).collect());
        return turn.ask(id, turn.question("", fields, false));
    }
    let (tool, metadata) = (text(&request["permission"]), &request["metadata"]);
    let command = match (tool, metadata["diff"].as_str()) {
        ("bash", _) => metadata["command"].as_str().map(str::to_owned),
        ("edit", Some(diff)) => Some(format!("{}\n{diff}", text(&metadata["filepath"]))),
        // Others, such as `external_directory`, may carry a command that is not what they ask about.
        _ => None,
    };
    let scope = format!("{tool}: {}", strings(&request["patterns"]).join("\n"));
    let approval = match command {
        Some(command) => turn.approval(tool, Some(&command), &[]),
        None => turn.approval(tool, None, &[&scope, &super::agent::preview(metadata)]),
    };
    turn.ask(id, approval);
}

fn failure(error: &Value) -> Fault {
    // The rest of a message may be a stack trace.
    let first_line = text(&error["data"]["message"]).lines().next().unwrap_or(text(&error["name"]));
    let fault = Fault::of_agent(&json!({"message": first_line, "code": error["data"]["statusCode"]}));
    let kind = match text(&error["name"]) {
        "ProviderAuthError" => FailureKind::Auth,
        "ContextOverflowError" => FailureKind::ContextOverflow,
        "ContentFilterError" => FailureKind::ContentFilter,
        _ => fault.kind,
    };
    Fault { kind, ..fault }
}
