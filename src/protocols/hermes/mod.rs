//! Hermes's runs API.
//!
//! A session id does not bring back the conversation, so the history goes with every run. A run's
//! events can be read only once; if that stream breaks, its status is polled instead.

mod waiting;

use std::cell::RefCell;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use ulid::Ulid;

use super::agent::{Agent, Driven, EventStream, Rest, Trouble, Turn, Undelivered, patiently, shell};
use super::content::Content;
use super::fault::Fault;
use super::json::{items, strings, text};
use super::{Backend, Endpoint, SetupError};
use crate::model::{
    Ask, Channel, Choice, FailureKind, Field, Remark, Session, Stop, Subject, ToolStatus, Traits, Usage,
    Verdict, answers_as_text,
};
use crate::protocols::http::{self, Client, Method};
use waiting::{Completion, Waiting};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long the events get to show whether an answer with no proper reply has landed.
const ECHO_WAIT: Duration = Duration::from_secs(2);
const QUESTION: &str = "question:";

pub struct Hermes(Rest);

#[derive(Default)]
pub struct Run {
    id: RefCell<String>,
    waiting: RefCell<Waiting>,
    /// The tools that have started and not completed: step id and name.
    running: RefCell<Vec<(String, String)>>,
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
                "tool.started" => {
                    let (step, name) = (Ulid::generate().to_string(), text(&event["tool"]));
                    turn.tool(&step, name, None, text(&event["preview"]));
                    run.running.borrow_mut().push((step, name.to_owned()));
                }
                "tool.completed" => self.tool_completed(run, turn, &event).await?,
                "approval.request" => {
                    run.waiting.borrow_mut().push(approval(run, turn, &event), &event["request_id"])
                }
                "approval.responded" => run.waiting.borrow_mut().responded(event["choice"] == "deny"),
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

    async fn tool_completed(&self, run: &Run, turn: &Turn<'_>, event: &Value) -> Result<(), Fault> {
        let failed = event["error"] == true;
        let still_running = {
            // There is no call id, so the oldest tool of that name is taken to be the one.
            let mut running = run.running.borrow_mut();
            let oldest = running.iter().position(|(_, name)| event["tool"] == *name);
            let step = oldest.map_or_else(|| Ulid::generate().to_string(), |at| running.remove(at).0);
            turn.tool(
                &step,
                text(&event["tool"]),
                Some(if failed { ToolStatus::Failed } else { ToolStatus::Completed }),
                "",
            );
            running.len()
        };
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
        // Hermes denies by itself after 60 s. An answer that crossed that could land on the next request.
        patience: Duration::from_secs(55),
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
        if turn.session().is_none() {
            let id = format!("greenroom-{}", Ulid::generate());
            turn.start_session(Session {
                resume: shell(&["hermes", "--resume", &id]),
                id,
                ..Session::default()
            });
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
                Err(Trouble::Broken(_)) => self.poll(run, turn).await,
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
        stopping.await.or_else(Fault::unless_missing)
    }

    async fn forget(&self, http: &Client, session: &Session) -> Result<(), Fault> {
        self.0.delete(http, &["api", "sessions", &session.id]).await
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
        change.into_iter().for_each(|(id, ask)| turn.ask(&id, ask));
    }
}

fn approval(run: &Run, turn: &Turn, event: &Value) -> Ask {
    let running = run.running.borrow();
    let tool = running.last().map_or("terminal", |(_, name)| name);
    let (command, description) = (text(&event["command"]), text(&event["description"]));
    let mut ask = match may_be_masked(command) {
        true => {
            turn.approval(tool, None, &[command, description, "Hermes may have hidden part of this command."])
        }
        false => turn.approval(tool, Some(command), &[description]),
    };
    if let (Subject::Approval { widest, .. }, offered @ [_, ..]) =
        (&mut ask.subject, items(&event["choices"]))
    {
        let ours = [Choice::Once, Choice::Session, Choice::Always].into_iter();
        *widest = ours
            .take_while(|choice| offered.iter().any(|own| own == choice.as_str()))
            .last()
            .unwrap_or(Choice::Deny);
    }
    ask
}

/// Hermes masks what looks like a secret, as `TOKEN=***` or `sk-abc...3456`. Two commands can then read
/// alike, so a grant for one would cover the other.
fn may_be_masked(command: &str) -> bool {
    let is_elided = command.split("...").skip(1).any(|rest| rest.starts_with(|c: char| !c.is_whitespace()));
    is_elided || command.contains("***") || command.contains("[REDACTED")
}

fn question_id(event: &Value) -> String {
    let id =
        ["clarify_id", "clarifyId", "request_id", "id"].into_iter().find_map(|name| event[name].as_str());
    format!("{QUESTION}{}", id.unwrap_or_default())
}

fn question(turn: &Turn, event: &Value) -> Ask {
    let field = Field {
        name: "answer".into(),
        choices: strings(&event["choices"]),
        required: true,
        ..Field::default()
    };
    turn.question(text(&event["question"]), vec![field], false)
}

/// A terminal event and a final status have the same fields.
fn ending(status: &str, run: &Value, turn: &Turn) -> Option<Result<Stop, Trouble>> {
    let end = match status {
        "completed" => Ok(Stop::Done),
        "cancelled" => Ok(Stop::Aborted),
        "failed" | "interrupted" => Err(Trouble::Reported(Fault::of_agent(&run["error"]))),
        _ => return None,
    };
    turn.set_final_text(text(&run["output"]));
    let count = |name| run["usage"][name].as_u64();
    turn.set_usage(Usage {
        input_tokens: count("input_tokens"),
        output_tokens: count("output_tokens"),
        ..Usage::default()
    });
    Some(end)
}
