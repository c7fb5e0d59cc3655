//! greenroom's own conversation API, for the load tester. To a caller it is an agent: it holds the
//! transcript, asks for approvals, and must be told to stop.

use std::cell::RefCell;

use serde::Deserialize;
use serde_json::{Value, json};

use super::agents::{Agent, AgentDriver, AttemptError, EventStream, Rest, Turn, Undelivered};
use super::error::ProviderError;
use super::http::{Client, Method};
use super::json::{items, text};
use super::{Backend, Endpoint, SetupError, http};
use crate::model::{
    Card, CardContent, CardKind, Channel, Field, Session, Stop, TurnError, TurnErrorKind, Usage, Verdict,
};

pub struct Greenroom(Rest);

impl Greenroom {
    /// A model is named `PROVIDER/MODEL`, or `PROVIDER` for its first.
    pub fn open(endpoint: Endpoint) -> Result<Box<dyn Backend>, SetupError> {
        let (headers, options) = (endpoint.header_map(&[], None)?, endpoint.options);
        Ok(AgentDriver::boxed(Self(Rest::new(endpoint, headers, "/api")), options))
    }
}

impl Agent for Greenroom {
    type Run = RefCell<Option<EventStream>>;

    fn client(&self) -> Result<Client, http::Error> {
        self.0.endpoint.client()
    }

    fn redact(&self, text: &str) -> String {
        self.0.endpoint.redact(text)
    }

    async fn health(&self, http: &Client) -> Result<(), ProviderError> {
        self.0.get(http, &["api", "me"]).await.map(drop)
    }

    async fn models(&self, http: &Client) -> Result<Vec<String>, ProviderError> {
        let listing = self.0.get(http, &["api", "providers"]).await?;
        Ok(items(&listing["choices"])
            .iter()
            .map(|own| format!("{}/{}", text(&own["provider"]), text(&own["model"])))
            .collect())
    }

    async fn open(&self, turn: &Turn<'_>) -> Result<Self::Run, AttemptError> {
        if turn.session().is_none() {
            let (provider, model) = turn
                .model()
                .map(|name| name.split_once('/').map_or((name, None), |(own, model)| (own, Some(model))))
                .unzip();
            let settings =
                json!({"provider": provider, "model": model.flatten(), "instructions": turn.request.system});
            let created = self.0.post(turn.http, &["api", "conversations"], settings).await?;
            turn.start_session(Session { id: text(&created["id"]).into(), ..Session::default() });
        }
        Ok(RefCell::default())
    }

    async fn prompt(&self, run: &Self::Run, turn: &Turn<'_>) -> Result<(), AttemptError> {
        let request = self.0.request(
            turn.http,
            Method::POST,
            &["api", "conversations", &turn.session_id(), "messages"],
        );
        let words = turn.request.history.last().map(|entry| &entry.text);
        run.replace(Some(
            EventStream::open(request.json(&json!({"text": words})))
                .await
                .map_err(AttemptError::of_prompt)?,
        ));
        Ok(())
    }

    async fn follow(&self, run: &Self::Run, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        let lost =
            || ProviderError::new(TurnErrorKind::Network, "The server's stream ended before its turn did");
        let mut events = run.take().ok_or_else(lost)?;
        while let Some((event, _)) = events.next().await? {
            turn.alive();
            match text(&event["type"]) {
                "delta" => turn.write(Channel::Text, text(&event["text"])),
                "reasoning" => turn.write(Channel::Reasoning, text(&event["text"])),
                "tool" => turn.tool(
                    text(&event["id"]),
                    text(&event["name"]),
                    Deserialize::deserialize(&event["status"]).ok(),
                    "",
                ),
                "pending" => {
                    Card::deserialize(&event["pending"]).into_iter().for_each(|card| ask(card, turn))
                }
                "settled" => turn.withdraw(text(&event["id"])),
                "done" | "cancelled" | "failed" => {
                    // A connection is reused only if its body is read to the end.
                    tokio::task::spawn_local(async move { while let Ok(Some(_)) = events.next().await {} });
                    return ending(&event, turn);
                }
                _ => {}
            }
        }
        Err(lost().into())
    }

    async fn answer(
        &self,
        _: &Self::Run,
        turn: &Turn<'_>,
        id: &str,
        verdict: Verdict,
    ) -> Result<(), Undelivered> {
        let reply = match verdict {
            Verdict::AllowOnce => json!({"decision": "once"}),
            Verdict::Deny | Verdict::Expired => json!({"decision": "deny"}),
            Verdict::Answer(answers) if answers.len() == 1 => json!({"answer": answers[0].join(", ")}),
            Verdict::Answer(answers) => json!({"answer": answers}),
        };
        Ok(self.0.post(turn.http, &["api", "pending", id], reply).await.map(drop)?)
    }

    async fn stop(
        &self,
        http: &Client,
        session: &Session,
        _: Option<&Self::Run>,
    ) -> Result<(), ProviderError> {
        self.0.post(http, &["api", "conversations", &session.id, "cancel"], json!({})).await.map(drop)
    }

    async fn title(&self, _: &Client, _: &str, _: &str) -> Result<(), ProviderError> {
        Ok(())
    }

    async fn forget(&self, http: &Client, session: &Session) -> Result<(), ProviderError> {
        self.0.delete(http, &["api", "conversations", &session.id]).await
    }
}

fn ask(card: Card, turn: &Turn) {
    let only = Field { name: "answer".into(), choices: card.choices, ..Field::default() };
    let asked = match card.kind {
        // The card gives the command, then any details after a blank line. A rule must fit them all.
        CardKind::Approval => {
            let folder_line = card.folder.as_deref().map(CardContent::folder_line).unwrap_or_default();
            let command = card.text.strip_suffix(&folder_line).unwrap_or(&card.text);
            turn.approval(&card.tool.unwrap_or_default(), Some(command), &[])
                .in_folder(card.folder.as_deref())
        }
        CardKind::Clarification => {
            turn.question(&card.text, if card.fields.is_empty() { vec![only] } else { card.fields }, false)
        }
    };
    turn.ask(&card.id.to_string(), asked);
}

fn ending(event: &Value, turn: &Turn) -> Result<Stop, AttemptError> {
    let message = &event["message"];
    turn.set_usage(Usage::deserialize(&message["usage"]).unwrap_or_default());
    turn.set_final_text(text(&message["text"]));
    match text(&event["type"]) {
        "done" if message["truncated"] == true => Ok(Stop::Length),
        "done" => Ok(Stop::Done),
        "cancelled" => Ok(Stop::Aborted),
        _ => {
            let stopped = || TurnError::new(TurnErrorKind::Upstream, "The server stopped during the turn");
            let TurnError { kind, message } =
                TurnError::deserialize(&message["error"]).unwrap_or_else(|_| stopped());
            Err(AttemptError::Reported(ProviderError::new(kind, message).hinting("")))
        }
    }
}
