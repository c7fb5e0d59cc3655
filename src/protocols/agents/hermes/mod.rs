//! Hermes's runs API.
//!
//! The history goes with every run, since the conversation may have been edited. A run's events can be
//! read only once; if that stream breaks, its status is polled instead.

mod events;
mod requests;
mod session;
mod steps;
mod waiting;

use std::cell::RefCell;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Agent, AgentDriver, AttemptError, Rest, Turn, Undelivered};
use crate::model::{Capabilities, Session, StatusUpdate, Stop, TurnErrorKind, Verdict, answers_as_text};
use crate::protocols::error::ProviderError;
use crate::protocols::http::{Client, Method};
use crate::protocols::json::text;
use crate::protocols::llm::content::Content;
use crate::protocols::{Backend, Endpoint, SetupError, http};
use requests::QUESTION;
use steps::Steps;
use waiting::Waiting;

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long the events get to show whether an answer with no proper reply has landed.
const ECHO_WAIT: Duration = Duration::from_secs(2);

pub struct Hermes(Rest);

#[derive(Default)]
pub struct Run {
    id: RefCell<String>,
    waiting: RefCell<Waiting>,
    steps: RefCell<Steps>,
    /// Set when an answer may or may not have landed, so that none may follow it.
    lost_track: tokio::sync::Notify,
}

impl Hermes {
    pub fn open(endpoint: Endpoint) -> Result<Box<dyn Backend>, SetupError> {
        let (headers, options) = (endpoint.header_map(&[], None)?, endpoint.options);
        endpoint.reserve(&["input", "session_id", "conversation_history", "instructions"])?;
        Ok(AgentDriver::boxed(Self(Rest::new(endpoint, headers, "/v1")), options))
    }

    /// Nobody may approve what they cannot be sure that they are looking at.
    async fn deny_unseen(&self, run: &Run, turn: &Turn<'_>) -> Result<(), ProviderError> {
        let id = run.id.borrow().clone();
        match self
            .0
            .post(turn.http, &["v1", "runs", &id, "approval"], json!({"choice": "deny", "all": true}))
            .await
        {
            Ok(_) => {
                run.waiting.borrow_mut().expect_echo();
                turn.status_update(StatusUpdate::Notice(
                    "A command was denied, since it was not certain which one was waiting.".into(),
                ));
                Ok(())
            }
            Err(fault) if matches!(fault.status, Some(404 | 409)) => Ok(()),
            Err(fault) => Err(fault),
        }
    }

    /// Hermes settles its oldest request whatever the answer names, so a repeat could approve the next.
    async fn approve(&self, run: &Run, turn: &Turn<'_>, id: &str, allow: bool) -> Result<(), Undelivered> {
        let request_id = run.waiting.borrow_mut().begin_answer(id).ok_or(Undelivered::Gone)?;
        let mut body = json!({"choice": if allow { "once" } else { "deny" }});
        if !request_id.is_null() {
            body["request_id"] = request_id;
        }
        let run_id = run.id.borrow().clone();
        let mut result = self.0.post(turn.http, &["v1", "runs", &run_id, "approval"], body).await.map(drop);
        if let Err(fault) = &result
            && !fault.unsent
            && !matches!(fault.status, Some(400..500))
        {
            let deadline = Instant::now() + ECHO_WAIT;
            while run.waiting.borrow().is_oldest(id) && Instant::now() < deadline {
                sleep(ECHO_WAIT / 40).await;
            }
            if !run.waiting.borrow().is_oldest(id) {
                result = Ok(());
            } else if fault.is_transport() || matches!(fault.status, Some(502 | 504)) {
                run.lost_track.notify_one();
                return Err(Undelivered::Gone);
            }
        }
        let result = result.map_err(Undelivered::from);
        run.waiting.borrow_mut().end_answer(id, &result, !allow);
        show_oldest(run, turn);
        result
    }
}

impl Agent for Hermes {
    type Run = Run;

    const TRAITS: Capabilities = Capabilities {
        holds_transcript: false,
        takes_system_prompt: true,
        unique_titles: true,
        timeout: requests::DEFAULT_PATIENCE,
        image_links: Capabilities::LLM.image_links,
        ..Capabilities::AGENT
    };

    fn client(&self) -> Result<Client, http::Error> {
        self.0.endpoint.client()
    }

    fn redact(&self, text: &str) -> String {
        self.0.endpoint.redact(text)
    }

    async fn health(&self, http: &Client) -> Result<(), ProviderError> {
        self.0.get(http, &["v1", "capabilities"]).await.map(drop)
    }

    async fn open(&self, turn: &Turn<'_>) -> Result<Run, AttemptError> {
        if turn.request.session.is_none() || turn.request.history.len() <= 1 {
            turn.start_session(session::next(turn.request.session.as_ref()));
        }
        Ok(Run::default())
    }

    async fn prompt(&self, run: &Run, turn: &Turn<'_>) -> Result<(), AttemptError> {
        let (input, earlier) = match turn.request.history.split_last() {
            Some((last, earlier)) if !last.images.is_empty() => {
                (json!([{"role": "user", "content": Content::chat(last)}]), earlier)
            }
            split => (turn.text().into(), split.map_or(&[][..], |(_, earlier)| earlier)),
        };
        let history: Vec<_> =
            earlier.iter().map(|entry| json!({"role": entry.role, "content": entry.text})).collect();
        let mut body =
            json!({"input": input, "session_id": turn.session_id(), "conversation_history": history});
        for (name, value) in [("instructions", turn.request.system.as_deref()), ("model", turn.model())] {
            value.inspect(|&value| body[name] = value.into());
        }
        let body = self.0.endpoint.with_extra_body(body);
        let started = self.0.post(turn.http, &["v1", "runs"], body).await.map_err(AttemptError::of_prompt)?;
        let id = started["run_id"]
            .as_str()
            .ok_or(ProviderError::new(TurnErrorKind::Protocol, "The agent named no run"))?;
        run.id.replace(id.to_owned());
        turn.mark_running(id).await
    }

    async fn follow(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        let following = async {
            match self.stream(run, turn).await {
                Err(AttemptError::Broken(_)) => self.poll(run, turn).await,
                ended => ended,
            }
        };
        tokio::select! {
            biased;
            ended = following => ended,
            () = run.lost_track.notified() => {
                Err(ProviderError::new(TurnErrorKind::Network, "An answer to the agent got no reply, so its run was stopped").into())
            }
        }
    }

    async fn answer(
        &self,
        run: &Run,
        turn: &Turn<'_>,
        id: &str,
        verdict: Verdict,
    ) -> Result<(), Undelivered> {
        let Some(question) = id.strip_prefix(QUESTION) else {
            return self.approve(run, turn, id, verdict == Verdict::AllowOnce).await;
        };
        let response = match verdict {
            Verdict::Answer(answers) => answers_as_text(&answers),
            _ => "The user gave no answer.".into(),
        };
        let run_id = run.id.borrow().clone();
        let route = ["v1", "runs", &run_id, "clarifications", question, "respond"];
        Ok(self.0.post(turn.http, &route, json!({"response": response})).await.map(drop)?)
    }

    async fn stop(&self, http: &Client, session: &Session, _: Option<&Run>) -> Result<(), ProviderError> {
        let Some(id) = session.run.as_deref().filter(|id| !id.is_empty()) else { return Ok(()) };
        let stopping = async {
            self.0.post(http, &["v1", "runs", id, "stop"], json!({})).await?;
            // Two runs on one session would mix their transcripts.
            let active = |status: Value| {
                matches!(text(&status["status"]), "queued" | "running" | "waiting_for_approval" | "stopping")
            };
            while active(self.0.get(http, &["v1", "runs", id]).await?) {
                sleep(POLL_INTERVAL / 5).await;
            }
            Ok(())
        };
        // 409 is for a run that an earlier process of Hermes left behind.
        stopping.await.or_else(
            |fault: ProviderError| if fault.status == Some(409) { Ok(()) } else { fault.unless_missing() },
        )
    }

    async fn forget(&self, http: &Client, session: &Session) -> Result<(), ProviderError> {
        for id in session::all_ids(session) {
            self.0.delete(http, &["api", "sessions", &id]).await?;
        }
        Ok(())
    }

    async fn title(&self, http: &Client, session: &str, title: &str) -> Result<(), ProviderError> {
        Rest::json(
            self.0.request(http, Method::PATCH, &["api", "sessions", session]).json(&json!({"title": title})),
        )
        .await
        .map(drop)
    }
}

/// Only the oldest approval is shown, since that is the one that any answer settles.
fn show_oldest(run: &Run, turn: &Turn) {
    let mut waiting = run.waiting.borrow_mut();
    if let Some(change) = waiting.take_change() {
        turn.keep_only(|id| id.starts_with(QUESTION));
        change.into_iter().for_each(|(id, ask)| turn.show(&id, ask));
    }
}
