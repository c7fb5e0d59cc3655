//! What agents have that LLMs do not: sessions, and cards that wait for a person.

use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::TurnId;

/// The handle to an agent's own record of a conversation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    /// The shell command that opens the session in the agent's own interface, if one is known.
    pub resume: Option<String>,
    /// The working folder, for an agent that runs as a child process.
    pub cwd: Option<PathBuf>,
    /// Present from just before a prompt is sent until the agent says that its run is over, so that a run can be
    /// stopped after a crash. It holds the agent's id for the run, if stopping needs one.
    pub run: Option<String>,
    /// A short hash of the system prompt of the session's last completed turn. It is stored under its old name.
    #[serde(rename = "briefing")]
    pub system_prompt_digest: Option<String>,
    /// The latest turn that may have been sent to the session.
    #[serde(default)]
    pub last_turn: Option<TurnId>,
}

/// What an agent asks of a person: an approval or a question.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CardContent {
    /// Everything that the person must see: the whole command, diff or question.
    pub text: String,
    pub subject: CardSubject,
    /// How long the agent will wait. It is stored under its old name.
    #[serde(rename = "patience")]
    pub timeout: Duration,
    /// The id of the [`ToolStep`](super::ToolStep) that the card is about, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
}

impl CardContent {
    /// Sets the working folder of an approval, and names it in the text. A question has none.
    pub fn in_folder(mut self, working_folder: Option<&str>) -> Self {
        if let CardSubject::Approval { folder, .. } = &mut self.subject
            && let Some(working_folder) = working_folder.filter(|path| !path.is_empty())
        {
            *folder = Some(working_folder.to_owned());
            self.text += &Self::folder_line(working_folder);
        }
        self
    }

    /// Returns what [`CardContent::in_folder`] adds to the text.
    pub fn folder_line(folder: &str) -> String {
        format!("\n\nIn {folder}")
    }

    /// Marks an approval whose text may not say all that it permits. No grant or `allow` rule then covers it.
    pub fn without_command(mut self) -> Self {
        if let CardSubject::Approval { command, .. } = &mut self.subject {
            *command = None;
        }
        self
    }

    /// Narrows an approval, so that it offers no [`Choice`] above `limit`.
    pub fn at_most(mut self, limit: Choice) -> Self {
        if let CardSubject::Approval { widest, .. } = &mut self.subject {
            *widest = limit.min(*widest);
        }
        self
    }
}

/// Exactly what an approval would let an agent do. A grant covers only an equal action.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Action {
    /// A shell command, or other text that describes the whole action.
    Command(String),
    /// A call of a tool that is not a shell.
    Call {
        /// The file or address that the call acts on, if it has just one.
        target: Option<String>,
        /// All of its arguments, as JSON.
        arguments: String,
    },
}

impl From<&str> for Action {
    fn from(command: &str) -> Self {
        Self::Command(command.to_owned())
    }
}

impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Command(text) | Self::Call { target: None, arguments: text } => f.write_str(text),
            Self::Call { target: Some(target), arguments } => write!(f, "{target}\n{arguments}"),
        }
    }
}

/// A step that an agent took without asking, although a `deny` or `ask` rule matches it.
#[derive(Clone, Debug, PartialEq)]
pub struct UnaskedStep {
    pub tool: String,
    /// The step's command or arguments, as far as the agent reported them.
    pub text: String,
    /// The pattern that matches the step.
    pub pattern: String,
    /// Whether that is a `deny` pattern, and not an `ask` one.
    pub is_denied: bool,
}

impl std::fmt::Display for UnaskedStep {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { tool, text, pattern, is_denied } = self;
        let verb = if *is_denied { "started" } else { "ran" };
        let list = if *is_denied { "deny" } else { "ask" };
        write!(f, "{verb} a step without asking, against the {list} rule {pattern:?}. {tool}: {text}")
    }
}

/// The kind of a card, with what that kind needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum CardSubject {
    /// The agent asks whether it may use a tool.
    Approval {
        tool: String,
        /// Exactly what will be done, if the agent says. A grant needs it.
        command: Option<Action>,
        /// The folder in which it will be done, if that is known.
        #[serde(default)]
        folder: Option<String>,
        /// The most permissive choice that the card may offer.
        widest: Choice,
    },
    /// The agent asks a question. The store and the API call that a clarification.
    Clarification {
        /// The things that are asked. There is at least one.
        fields: Vec<Field>,
        /// Whether the turn ends without waiting. The reply is then sent as the next user message.
        outlives_turn: bool,
    },
}

/// One of the things that a question asks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Field {
    /// The key of this field in a reply.
    pub name: String,
    pub text: String,
    /// Suggested replies. Whether other text is accepted is up to the agent.
    pub choices: Vec<String>,
    pub required: bool,
    /// Whether the reply may be a list.
    pub multiple: bool,
}

/// A person's decision on an approval, from the narrowest to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    Deny,
    // Allows the action this one time. The next two choices allow it too, and make a grant.
    Once,
    /// Also this exact command again in the same folder, in this conversation.
    Session,
    /// Also this exact command again in the same folder, in any of your conversations with this provider.
    Always,
}

impl Choice {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deny => "deny",
            Self::Once => "once",
            Self::Session => "session",
            Self::Always => "always",
        }
    }
}

/// A person's reply to a question: the values for each field, by its name.
pub type FieldReplies = IndexMap<String, Vec<String>>;

/// What an agent is told about its card.
///
/// A grant is passed on as `AllowOnce`, because the agent's own standing permissions would cover far more.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    AllowOnce,
    Deny,
    /// Nobody decided in time. It is a denial, but the agent should not conclude that a person refused.
    Expired,
    /// A person's reply to a question.
    Answer(FieldReplies),
}

/// Returns a reply as the text of a message: the bare values for one field, and otherwise a line for each field.
pub fn replies_as_text(replies: &FieldReplies) -> String {
    let mut lines = Vec::new();
    for (name, values) in replies {
        let values = values.join(", ");
        lines.push(if replies.len() == 1 { values } else { format!("{name}: {values}") });
    }
    lines.join("\n")
}
