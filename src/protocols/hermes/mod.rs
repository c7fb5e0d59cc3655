//! Hermes's runs API.
//!
//! The history goes with every run, since the conversation may have been edited. A run's events can be
//! read only once; if that stream breaks, its status is polled instead.

mod requests;
mod session;
mod steps;
mod waiting;

use std::cell::RefCell;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::agent::{Agent, Driven, EventStream, Rest, Trouble, Turn, Undelivered, patiently};
use super::content::Content;
use super::fault::Fault;
use super::json::text;
use super::{Backend, Endpoint, SetupError};
use crate::model::{
    Channel, FailureKind, Remark, Session, Stop, ToolStatus, Traits, Usage, Verdict, answers_as_text,
};
use crate::protocols::http::{self, Client, Method};
use requests::{QUESTION, question, question_id};
use steps::{Lookup, SHELL_TOOL, Steps, StoredCall};
use waiting::{Completion, Waiting};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long the events get to show whether an answer with no proper reply has landed.
const ECHO_WAIT: Duration = Duration::from_secs(2);
/// How long the events wait while a call is looked up in its session.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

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
        Ok(Driven::boxed(Self(Rest::new(endpoint, headers, "/v1")), options))
    }

    async fn stream(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, Trouble> {
        let id = run.id.borrow().clone();
        let mut events =
            EventStream::open(self.0.request(turn.http, Method::GET, &["v1", "runs", &id, "events"])).await?;
        while let Some((event, _)) = events.next().await? {
            turn.alive();
            match text(&event["event"]) {
                "message.delta" => turn.write(Channel::Text, text(&event["delta"])),
                "tool.started" => self.tool_started(run, turn, &event).await,
                "tool.completed" => self.tool_completed(run, turn, &event).await?,
                "approval.request" => self.approval_requested(run, turn, &event).await,
                "approval.responded" => {
                    run.waiting.borrow_mut().responded(event["choice"] == "deny", &event["request_id"])
                }
                "clarify.request" => turn.ask(&question_id(&event), question(turn, &event)),
                "clarify.responded" => turn.withdraw(&question_id(&event)),
                // `reasoning.available` is among the rest: it only repeats the answer.
                other => {
                    if let Some(end) =
                        other.strip_prefix("run.").and_then(|status| ending(status, &event, turn))
                    {
                        return end;
                    }
                }
            }
            show_oldest(run, turn);
        }
        Err(Fault::new(FailureKind::Network, "The agent's event stream ended early").into())
    }

    async fn tool_started(&self, run: &Run, turn: &Turn<'_>, event: &Value) {
        let preview = text(&event["preview"]);
        let call = if turn.watches_steps() && event["tool"] == SHELL_TOOL && !preview.is_empty() {
            self.look_up(turn, |calls| run.steps.borrow_mut().pair(event, calls)).await
        } else {
            Lookup::NoRecord
        };
        let mut steps = run.steps.borrow_mut();
        let step = steps.start(event, call);
        turn.summarized_tool(&step.id, &step.tool, None, preview, step.whole());
    }

    async fn approval_requested(&self, run: &Run, turn: &Turn<'_>, event: &Value) {
        let arrived = Instant::now();
        let command = text(&event["command"]);
        let step = run.steps.borrow_mut().take_request(command);
        let call = match &step {
            // Where steps are watched, each was looked up as it started.
            Some(step) if !turn.watches_steps() && step.tool == SHELL_TOOL && !step.summary.is_empty() => {
                self.look_up(turn, |calls| steps::waiting_call(command, calls)).await
            }
            Some(step) => step.call.clone(),
            None => Lookup::NoRecord,
        };
        let steps = run.steps.borrow();
        let tool = step.as_ref().map_or(steps.latest_tool(), |step| &step.tool);
        let mut ask = requests::approval(turn, event, tool, &call);
        if let Some(step) = &step {
            ask = turn.asked_about(&step.id, &step.id, ask);
        }
        run.waiting.borrow_mut().push(ask, &event["request_id"], arrived);
    }

    /// Reads the session's shell calls, for `choose` to find one in.
    async fn look_up(&self, turn: &Turn<'_>, choose: impl FnOnce(Vec<StoredCall>) -> Lookup) -> Lookup {
        let route = ["api", "sessions", &turn.session_id(), "messages"];
        match timeout(LOOKUP_TIMEOUT, self.0.get(turn.http, &route)).await {
            Ok(Ok(listing)) => steps::stored_calls(&listing).map_or(Lookup::NoRecord, choose),
            Ok(Err(fault)) if matches!(fault.status, Some(404 | 405 | 501)) => Lookup::NoRecord,
            Ok(Err(_)) | Err(_) => Lookup::Unclear,
        }
    }

    async fn tool_completed(&self, run: &Run, turn: &Turn<'_>, event: &Value) -> Result<(), Fault> {
        let failed = event["error"] == true;
        let step = run.steps.borrow_mut().complete(event);
        let status = if failed { ToolStatus::Failed } else { ToolStatus::Completed };
        turn.tool(&step, text(&event["tool"]), Some(status), "");
        let still_running = run.steps.borrow().count();
        let completion = run.waiting.borrow_mut().completed(failed, still_running);
        if completion == Completion::Ambiguous {
            show_oldest(run, turn);
            self.deny_unseen(run, turn).await?;
        }
        Ok(())
    }

    async fn poll(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, Trouble> {
        turn.remark(Remark::Notice(
            "The agent's stream broke. The answer will come when its run ends.".into(),
        ));
        *run.waiting.borrow_mut() = Waiting::default();
        show_oldest(run, turn);
        let id = run.id.borrow().clone();
        loop {
            let status = patiently(async || self.0.get(turn.http, &["v1", "runs", &id]).await).await;
            let status = status.map_err(|fault| match fault.status {
                Some(404) => {
                    Trouble::Reported(Fault::new(FailureKind::Upstream, "The agent has lost this run"))
                }
                _ => fault.into(),
            })?;
            turn.alive();
            if let Some(end) = ending(text(&status["status"]), &status, turn) {
                return end;
            }
            if status["status"] == "waiting_for_approval" {
                self.deny_unseen(run, turn).await?;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Nobody may approve what they cannot be sure that they are looking at.
    async fn deny_unseen(&self, run: &Run, turn: &Turn<'_>) -> Result<(), Fault> {
        let id = run.id.borrow().clone();
        match self
            .0
            .post(turn.http, &["v1", "runs", &id, "approval"], json!({"choice": "deny", "all": true}))
            .await
        {
            Ok(_) => {
                run.waiting.borrow_mut().expect_echo();
                turn.remark(Remark::Notice(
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

    const TRAITS: Traits = Traits {
        holds_transcript: false,
        takes_system_prompt: true,
        unique_titles: true,
        patience: requests::DEFAULT_PATIENCE,
        image_links: Traits::LLM.image_links,
        ..Traits::AGENT
    };

    fn client(&self) -> Result<Client, http::Error> {
        self.0.endpoint.client()
    }

    fn redact(&self, text: &str) -> String {
        self.0.endpoint.redact(text)
    }

    async fn health(&self, http: &Client) -> Result<(), Fault> {
        self.0.get(http, &["v1", "capabilities"]).await.map(drop)
    }

    async fn open(&self, turn: &Turn<'_>) -> Result<Run, Trouble> {
        if turn.request.session.is_none() || turn.request.history.len() <= 1 {
            turn.start_session(session::next(turn.request.session.as_ref()));
        }
        Ok(Run::default())
    }

    async fn prompt(&self, run: &Run, turn: &Turn<'_>) -> Result<(), Trouble> {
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
        let started = self.0.post(turn.http, &["v1", "runs"], body).await.map_err(Trouble::of_prompt)?;
        let id =
            started["run_id"].as_str().ok_or(Fault::new(FailureKind::Protocol, "The agent named no run"))?;
        run.id.replace(id.to_owned());
        turn.mark_running(id).await
    }

    async fn follow(&self, run: &Run, turn: &Turn<'_>) -> Result<Stop, Trouble> {
        let following = async {
            match self.stream(run, turn).await {
                // A status shows no steps, so a run that must be watched cannot go on.
                Err(Trouble::Broken(_)) if !turn.watches_steps() => self.poll(run, turn).await,
                ended => ended,
            }
        };
        tokio::select! {
            biased;
            ended = following => ended,
            () = run.lost_track.notified() => {
                Err(Fault::new(FailureKind::Network, "An answer to the agent got no reply, so its run was stopped").into())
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

    async fn stop(&self, http: &Client, session: &Session, _: Option<&Run>) -> Result<(), Fault> {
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
        stopping
            .await
            .or_else(|fault: Fault| if fault.status == Some(409) { Ok(()) } else { fault.unless_missing() })
    }

    async fn forget(&self, http: &Client, session: &Session) -> Result<(), Fault> {
        for id in session::all_ids(session) {
            self.0.delete(http, &["api", "sessions", &id]).await?;
        }
        Ok(())
    }

    async fn title(&self, http: &Client, session: &str, title: &str) -> Result<(), Fault> {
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

/// A terminal event and a final status have the same fields.
fn ending(status: &str, run: &Value, turn: &Turn) -> Option<Result<Stop, Trouble>> {
    let end = match status {
        "completed" => Ok(Stop::Done),
        "cancelled" => Ok(Stop::Aborted),
        "failed" | "interrupted" => {
            // A run that used up its iterations has no error.
            let cause = if run["error"].is_null() { &run["turn_exit_reason"] } else { &run["error"] };
            Err(Trouble::Reported(Fault::of_agent(cause)))
        }
        _ => return None,
    };
    turn.set_final_text(text(&run["output"]));
    let count = |name| run["usage"][name].as_u64();
    turn.set_usage(Usage {
        input_tokens: count("input_tokens"),
        output_tokens: count("output_tokens"),
        cached_tokens: count("cache_read_tokens"),
        ..Usage::default()
    });
    Some(end)
}
