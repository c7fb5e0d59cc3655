//! What agents have that LLMs do not: sessions, tools, and requests that wait for a person.

use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::TurnId;

/// An agent's own record of a conversation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    /// The shell command that opens it in the agent's own interface, if one is known.
    pub resume: Option<String>,
    /// The folder in which a child process works.
    pub cwd: Option<PathBuf>,
    /// Set from before a prompt is sent until the agent says that it is done. Holds the agent's
    /// name for the run where stopping it needs one.
    pub run: Option<String>,
    /// The digest of the system prompt of its last completed turn.
    #[serde(rename = "briefing")]
    pub system_prompt_digest: Option<String>,
    /// The latest turn that it may have been sent.
    #[serde(default)]
    pub last_turn: Option<TurnId>,
}

/// Something that an agent wants from a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CardContent {
    /// Everything that the person must see: the whole command, diff or question.
    pub text: String,
    pub subject: CardSubject,
    /// How long the agent will wait.
    #[serde(rename = "patience")]
    pub timeout: Duration,
    /// The id of the [`ToolStep`] that it is about, if that is known.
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

    /// What [`CardContent::in_folder`] adds to the text.
    pub fn folder_line(folder: &str) -> String {
        format!("\n\nIn {folder}")
    }

    /// For an approval whose text may not say all that it permits. No grant or `allow` rule then covers it.
    pub fn without_command(mut self) -> Self {
        if let CardSubject::Approval { command, .. } = &mut self.subject {
            *command = None;
        }
        self
    }

    /// Offers no decision wider than `limit`.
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
    /// A shell command, or other text that says it all.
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

/// A step that an agent took with no request, although a `deny` or `ask` rule matches it.
#[derive(Clone, Debug, PartialEq)]
pub struct UnaskedStep {
    pub tool: String,
    /// Its command or arguments, as far as the agent reported them.
    pub text: String,
    /// The pattern that matches it.
    pub pattern: String,
    /// Whether that is a `deny` pattern, and not an `ask` one.
    pub is_denied: bool,
}

impl std::fmt::Display for UnaskedStep {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { tool, text, pattern, is_denied } = self;
        let (verb, list) = if *is_denied { ("started", "deny") } else { ("ran", "ask") };
        write!(f, "{verb} a step without asking, against the {list} rule {pattern:?}. {tool}: {text}")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum CardSubject {
    Approval {
        tool: String,
        /// Exactly what will be done, if the agent says. A grant needs it.
        command: Option<Action>,
        /// The folder in which it will be done, if that is known.
        #[serde(default)]
        folder: Option<String>,
        /// The widest permission that may be given.
        widest: Choice,
    },
    Clarification {
        /// At least one.
        fields: Vec<Field>,
        /// The turn ends without waiting, and the answer is the next message.
        outlives_turn: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Field {
    pub name: String,
    pub text: String,
    /// Suggestions. Whether other text is accepted is up to the agent.
    pub choices: Vec<String>,
    pub required: bool,
    /// The answer may be a list.
    pub multiple: bool,
}

/// A person's reply to an approval, from the narrowest to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    Deny,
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

/// The values given for each field.
pub type Answers = IndexMap<String, Vec<String>>;

/// What an agent is told. It never hears of a grant, since its own would cover far more.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    AllowOnce,
    Deny,
    /// Nobody decided in time. It is a denial, which the agent should not take for the user's own.
    Expired,
    Answer(Answers),
}

/// Answers as the text of a message: the bare value for one field, else a line for each.
pub fn answers_as_text(answers: &Answers) -> String {
    let line = |(name, values): (&String, &Vec<String>)| match answers.len() {
        1 => values.join(", "),
        _ => format!("{name}: {}", values.join(", ")),
    };
    answers.iter().map(line).collect::<Vec<_>>().join("\n")
}
