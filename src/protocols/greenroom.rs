//! A client of greenroom's own conversation API, for the load tester. To its caller, a greenroom server is
//! an agent: it holds the transcript, asks for approvals, and must be told to stop.

use std::borrow::Cow;
use std::cell::RefCell;

use serde::{Deserialize, Serialize};
use serde_json::Map;

use super::agents::decode::{NonBlank, decode, lenient, malformed};
use super::agents::{Agent, AgentDriver, AttemptError, EventStream, Rest, Streamed, Turn, Undelivered};
use super::error::ProviderError;
use super::http::{Client, Error as HttpError, Method};
use super::{Backend, Endpoint, SetupError};
use crate::model::{
    Card, CardContent, CardKind, Channel, Choice, Field, FieldReplies, Session, Stop, ToolStatus, TurnError,
    TurnErrorKind, Usage, Verdict,
};

/// A greenroom server. A model on it is named `PROVIDER/MODEL`, or `PROVIDER` for that provider's first
/// model.
pub struct Greenroom(Rest);

/// The response of `GET /api/providers`.
#[derive(Deserialize)]
struct Providers {
    /// Each provider and model that the caller may use.
    choices: Vec<ModelChoice>,
}

#[derive(Deserialize)]
struct ModelChoice {
    provider: String,
    model: String,
}

/// The body of `POST /api/conversations`.
#[derive(Serialize)]
struct NewConversation<'a> {
    provider: Option<&'a str>,
    model: Option<&'a str>,
    /// The conversation's system prompt.
    instructions: Option<&'a str>,
}

/// The response to [`NewConversation`].
#[derive(Deserialize)]
struct CreatedConversation {
    id: NonBlank,
}

/// The body of `POST /api/conversations/ID/messages`.
#[derive(Serialize)]
struct UserMessage<'a> {
    text: Option<Cow<'a, str>>,
}

/// The body of `POST /api/pending/ID`.
#[derive(Serialize)]
enum CardReply {
    #[serde(rename = "decision")]
    Decision(Choice),
    /// The reply to a single question.
    #[serde(rename = "answer")]
    Text(String),
    /// The replies to a form, by the names of its fields.
    #[serde(rename = "answer")]
    Form(FieldReplies),
}

/// The events of a turn, with only the fields that the load tester needs. It is not the server's own event
/// type, since the server under test may be of another version.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Event {
    Delta {
        text: String,
    },
    Reasoning {
        text: String,
    },
    Tool {
        id: String,
        name: String,
        #[serde(default, deserialize_with = "lenient")]
        status: Option<ToolStatus>,
    },
    /// A card has opened.
    Pending {
        pending: Box<Card>,
    },
    /// The card `id` has closed.
    Settled {
        id: String,
    },
    Done {
        message: FinalMessage,
    },
    Cancelled {
        message: FinalMessage,
    },
    Failed {
        message: FinalMessage,
    },
    #[serde(other)]
    Other,
}

/// The answer in the event that ends a turn.
#[derive(Default, Deserialize)]
#[serde(default)]
struct FinalMessage {
    text: String,
    #[serde(deserialize_with = "lenient")]
    usage: Usage,
    /// The answer reached the model's output limit.
    truncated: bool,
    #[serde(deserialize_with = "lenient")]
    error: Option<TurnError>,
}

impl Greenroom {
    pub fn open(endpoint: Endpoint) -> Result<Box<dyn Backend>, SetupError> {
        let headers = endpoint.header_map(&[], None)?;
        let options = endpoint.options;
        // `Rest` holds the address and the headers, and removes this suffix from the base URL if it is there.
        // `AgentDriver` makes a `Backend` of an `Agent`.
        Ok(AgentDriver::boxed(Self(Rest::new(endpoint, headers, "/api")), options))
    }
}

impl Agent for Greenroom {
    /// The turn's event stream, which `prompt` opens and `follow` takes.
    type Run = RefCell<Option<EventStream>>;

    fn client(&self) -> Result<Client, HttpError> {
        self.0.endpoint.client()
    }

    fn redact(&self, text: &str) -> String {
        self.0.endpoint.redact(text)
    }

    async fn health(&self, http: &Client) -> Result<(), ProviderError> {
        self.0.get(http, &["api", "me"]).await?;
        Ok(())
    }

    async fn models(&self, http: &Client) -> Result<Vec<String>, ProviderError> {
        let listing: Providers = decode("its providers", &self.0.get(http, &["api", "providers"]).await?)?;
        Ok(listing.choices.iter().map(|choice| format!("{}/{}", choice.provider, choice.model)).collect())
    }

    async fn open(&self, turn: &Turn<'_>) -> Result<Self::Run, AttemptError> {
        if turn.session().is_none() {
            let mut settings = NewConversation {
                provider: turn.model(),
                instructions: turn.request.system.as_deref(),
                model: None,
            };
            if let Some((provider, model)) = turn.model().and_then(|name| name.split_once('/')) {
                settings.provider = Some(provider);
                settings.model = Some(model);
            }
            let response = self.0.post(turn.http, &["api", "conversations"], settings).await?;
            let created: CreatedConversation = decode("a new conversation", &response)?;
            turn.start_session(Session { id: created.id.into(), ..Session::default() });
        }
        Ok(RefCell::default())
    }

    async fn prompt(&self, run: &Self::Run, turn: &Turn<'_>) -> Result<(), AttemptError> {
        let route = ["api", "conversations", &turn.session_id(), "messages"];
        let message = UserMessage { text: turn.request.history.last().map(|message| message.text()) };
        let request = self.0.request(turn.http, Method::POST, &route).json(&message);
        // `of_prompt` works out from the error whether the server may have taken the prompt.
        let events = EventStream::open(request).await.map_err(AttemptError::of_prompt)?;
        run.replace(Some(events));
        Ok(())
    }

    async fn follow(&self, run: &Self::Run, turn: &Turn<'_>) -> Result<Stop, AttemptError> {
        let ended_early =
            || ProviderError::new(TurnErrorKind::Network, "The server's stream ended before its turn did");
        let mut events = run.take().ok_or_else(ended_early)?;
        // `type` is the JSON field that names the kind of event.
        while let Some(streamed) = events.next_event("type").await? {
            // Restarts the limit on silence.
            turn.alive();
            let event = match streamed {
                Streamed::Event(event) => event,
                Streamed::KeepAlive => continue,
                Streamed::Malformed(error) => return Err(error.into()),
            };
            if let Some(result) = report(event, turn) {
                // A connection is reused only if its body is read to the end.
                tokio::task::spawn_local(async move { while let Ok(Some(_)) = events.next().await {} });
                return result;
            }
        }
        Err(ended_early().into())
    }

    async fn deliver_verdict(
        &self,
        _: &Self::Run,
        turn: &Turn<'_>,
        id: &str,
        verdict: Verdict,
    ) -> Result<(), Undelivered> {
        let reply = match verdict {
            Verdict::AllowOnce => CardReply::Decision(Choice::Once),
            Verdict::Deny | Verdict::Expired => CardReply::Decision(Choice::Deny),
            Verdict::Answer(answers) if answers.len() == 1 => CardReply::Text(answers[0].join(", ")),
            Verdict::Answer(answers) => CardReply::Form(answers),
        };
        self.0.post(turn.http, &["api", "pending", id], reply).await?;
        Ok(())
    }

    async fn stop(
        &self,
        http: &Client,
        session: &Session,
        _: Option<&Self::Run>,
    ) -> Result<(), ProviderError> {
        self.0.post(http, &["api", "conversations", &session.id, "cancel"], Map::new()).await?;
        Ok(())
    }

    async fn title(&self, _: &Client, _: &str, _: &str) -> Result<(), ProviderError> {
        Ok(())
    }

    async fn forget(&self, http: &Client, session: &Session) -> Result<(), ProviderError> {
        self.0.delete(http, &["api", "conversations", &session.id]).await
    }
}

/// Reports one event, and returns the turn's result if the event ends the turn.
fn report(event: Event, turn: &Turn) -> Option<Result<Stop, AttemptError>> {
    match event {
        Event::Delta { text } => turn.write(Channel::Text, &text),
        Event::Reasoning { text } => turn.write(Channel::Reasoning, &text),
        Event::Tool { id, name, status } => turn.tool(&id, &name, status, ""),
        Event::Pending { pending } => {
            if let Err(error) = show_card(*pending, turn) {
                return Some(Err(error.into()));
            }
        }
        Event::Settled { id } => turn.withdraw(&id),
        Event::Done { message } => {
            message.report(turn);
            return Some(Ok(if message.truncated { Stop::Length } else { Stop::Done }));
        }
        Event::Cancelled { message } => {
            message.report(turn);
            return Some(Ok(Stop::Aborted));
        }
        Event::Failed { message } => {
            message.report(turn);
            let error = match message.error {
                Some(TurnError { kind, message }) => ProviderError::new(kind, message),
                None => ProviderError::new(TurnErrorKind::Upstream, "The server stopped during the turn"),
            };
            // The server's message already ends with a hint.
            return Some(Err(AttemptError::Reported(error.with_hint(""))));
        }
        Event::Other => {}
    }
    None
}

impl FinalMessage {
    fn report(&self, turn: &Turn) {
        turn.set_usage(self.usage);
        turn.set_final_text(&self.text);
    }
}

/// Shows the server's card as a card of this turn.
fn show_card(card: Card, turn: &Turn) -> Result<(), ProviderError> {
    let content = match card.kind {
        CardKind::Approval => {
            let Some(tool) = &card.tool else {
                return Err(malformed("an approval", "missing field `tool`"));
            };
            // The text is the command followed by any details, and does not say where the command ends. So
            // all of it but the folder's line counts as the command, and a rule must match all of that.
            let folder_line = card.folder.as_deref().map(CardContent::folder_line).unwrap_or_default();
            let command = card.text.strip_suffix(&folder_line).unwrap_or(&card.text);
            turn.approval(tool, Some(command), &[]).in_folder(card.folder.as_deref())
        }
        // `Clarification` is the kind of a question's card.
        CardKind::Clarification => {
            let mut fields = card.fields;
            if fields.is_empty() {
                fields.push(Field { name: "answer".into(), choices: card.choices, ..Field::default() });
            }
            let outlives_turn = false;
            turn.question(&card.text, fields, outlives_turn)
        }
    };
    turn.ask(&card.id.to_string(), content);
    Ok(())
}
