//! The approvals and questions that an OpenCode server asks for, as cards, and the answers that it takes.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::rules::{Effect, Profile};
use crate::model::{Answers, CardContent, Field};
use crate::protocols::agents::{Turn, preview};
use crate::protocols::json::{items, text};

#[derive(Clone, Deserialize)]
#[serde(untagged)]
pub enum Request {
    Approval(Approval),
    Form(Form),
}

pub enum Reply {
    Allow,
    Deny,
    /// Denies a request whose run has stopped.
    Dismiss,
    /// The body that answers a form.
    Answer(Value),
}

impl Request {
    pub fn id(&self) -> &str {
        match self {
            Self::Approval(approval) => &approval.id,
            Self::Form(form) => &form.id,
        }
    }

    pub fn session(&self) -> &str {
        match self {
            Self::Approval(approval) => &approval.session,
            Self::Form(form) => &form.session,
        }
    }
}

/// The aliases are the names in version 1.
#[derive(Clone, Deserialize)]
pub struct Approval {
    pub id: String,
    #[serde(rename = "sessionID")]
    pub session: String,
    #[serde(alias = "permission")]
    action: String,
    /// For a shell, these are only the parts of the command that OpenCode has rules for.
    #[serde(alias = "patterns")]
    resources: Vec<String>,
    #[serde(default)]
    metadata: Value,
    #[serde(rename = "source", alias = "tool")]
    pub call: Option<CallId>,
}

/// Some models number their calls afresh in each message, so a call's own id is not enough.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
pub struct CallId {
    #[serde(rename = "messageID")]
    pub message: String,
    #[serde(alias = "callID")]
    pub id: String,
}

/// A tool, and the arguments that the model gave it.
#[derive(Clone, Default)]
pub struct Call {
    pub tool: String,
    /// `None` until the model has written them all.
    pub arguments: Option<Value>,
}

impl Approval {
    pub fn is_denied_to(&self, profile: &Profile) -> bool {
        self.resources.iter().any(|resource| profile.effect(&self.action, resource) == Effect::Deny)
    }

    /// The request alone lacks most arguments, so they are taken from `call`, the step that it is about.
    pub fn card(&self, call: Option<&Call>, folder: Option<&str>, turn: &Turn) -> CardContent {
        let tool = call.map_or("", |call| &call.tool);
        let arguments = call.and_then(|call| call.arguments.as_ref());
        let has_metadata = self.metadata.as_object().is_some_and(|fields| !fields.is_empty());
        if arguments.is_none() && (self.call.is_some() || !has_metadata) {
            let scope = format!("{}: {}", self.action, self.resources.join("\n"));
            let warning = "OpenCode did not report all the arguments of this call.";
            return turn.approval(&self.action, None, &[&scope, &preview(&self.metadata), warning]);
        }
        let arguments = arguments.unwrap_or(&self.metadata);
        if let (true, Some(command)) = (self.is_shell(), arguments["command"].as_str()) {
            return turn.shell_approval(&self.action, command, arguments, folder, &[]);
        }
        let diff = self.diff();
        if !diff.is_empty() && matches!(tool, "" | "edit" | "write") {
            return turn.edit_approval(&self.action, self.edited_file(), &diff, &[]).in_folder(folder);
        }

        let (target, mut details) = match &self.resources[..] {
            [only] => (Some(only.as_str()).filter(|only| *only != "*"), vec![diff]),
            several => (None, vec![several.join("\n"), diff]),
        };
        // A script that `execute` runs asks for each of its calls, and only the request has their arguments.
        let in_script = self.metadata.get("input").filter(|_| tool == "execute");
        if in_script.is_some() {
            details.push(format!("Called by this script:\n{}", text(&arguments["code"])));
        } else if !tool.is_empty() && tool != self.action {
            details.push(format!("For the tool `{tool}`."));
        }
        let details: Vec<_> = details.iter().map(String::as_str).collect();
        turn.call_approval(&self.action, target, in_script.unwrap_or(arguments), &details).in_folder(folder)
    }

    fn is_shell(&self) -> bool {
        matches!(self.action.as_str(), "bash" | "shell")
    }

    /// The file that an edit changes, if there is just one.
    fn edited_file(&self) -> Option<&str> {
        match items(&self.metadata["files"]) {
            [] => self.metadata["filepath"].as_str(),
            [only] => only["file"].as_str(),
            _ => None,
        }
    }

    /// Empty unless this is an edit whose changes OpenCode has worked out.
    fn diff(&self) -> String {
        if self.action != "edit" {
            return String::new();
        }
        if let Some(diff) = self.metadata["diff"].as_str() {
            return format!("{}\n{diff}", text(&self.metadata["filepath"]));
        }
        let files = items(&self.metadata["files"]).iter();
        files.map(|file| format!("{}\n{}", text(&file["file"]), text(&file["patch"]))).collect()
    }
}

/// Version 1's questions, or version 2's form.
#[derive(Clone, Deserialize)]
pub struct Form {
    id: String,
    #[serde(rename = "sessionID")]
    session: String,
    #[serde(default)]
    title: String,
    #[serde(default)]
    metadata: Value,
    #[serde(alias = "questions")]
    fields: Vec<FormField>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct FormField {
    /// Version 1 has none, and takes the answers in order.
    key: Option<String>,
    #[serde(alias = "header")]
    title: String,
    #[serde(alias = "question")]
    description: String,
    #[serde(rename = "type")]
    kind: String,
    options: Vec<FormOption>,
    multiple: bool,
    required: bool,
    /// A page that the person is to visit.
    url: String,
}

#[derive(Clone, Deserialize)]
struct FormOption {
    label: String,
    value: Option<String>,
    description: Option<String>,
}

impl Form {
    pub fn card(&self, turn: &Turn) -> CardContent {
        let is_question = self.title.is_empty() || self.metadata["kind"] == "question";
        let mut fields = Vec::new();
        for (name, own) in self.named_fields() {
            let prompt = if own.description.is_empty() { &own.title } else { &own.description };
            let mut field = Field {
                name,
                text: format!("{prompt} {}", own.url).trim().to_owned(),
                choices: Vec::new(),
                required: own.required || is_question,
                multiple: own.multiple || own.kind == "multiselect",
            };
            if own.kind == "boolean" {
                field.choices = vec!["true".into(), "false".into()];
            }
            for option in &own.options {
                field.add_choice(&option.label, option.description.as_deref().unwrap_or_default());
            }
            fields.push(field);
        }
        let title = if is_question { "" } else { &self.title };
        turn.question(format!("{title}\n{}", text(&self.metadata["message"])).trim(), fields, false)
    }

    /// The server checks the answers, and says what is wrong with them.
    pub fn reply(&self, answers: &Answers) -> Reply {
        let mut in_order = Vec::new();
        let mut by_key = Map::new();
        for (name, field) in self.named_fields() {
            let given = answers.get(&name).cloned().unwrap_or_default();
            match &field.key {
                None => in_order.push(given),
                Some(_) if given.is_empty() => {}
                Some(key) => drop(by_key.insert(key.clone(), field.value(&given))),
            }
        }
        Reply::Answer(if in_order.is_empty() {
            json!({"answer": by_key})
        } else {
            json!({"answers": in_order})
        })
    }

    /// A field is named by its title if no other has the same, and else by its number.
    fn named_fields(&self) -> impl Iterator<Item = (String, &FormField)> {
        (1..).zip(&self.fields).map(|(number, field): (usize, _)| {
            let namesakes = self.fields.iter().filter(|other| other.title == field.title).count();
            let is_distinct = namesakes == 1 && !field.title.is_empty();
            (if is_distinct { field.title.clone() } else { number.to_string() }, field)
        })
    }
}

impl FormField {
    fn value(&self, given: &[String]) -> Value {
        let value_of = |label: &String| {
            let option = self.options.iter().find(|option| option.label == *label);
            option.and_then(|option| option.value.clone()).unwrap_or_else(|| label.clone())
        };
        let values: Vec<_> = given.iter().map(value_of).collect();
        let joined = values.join(", ");
        match self.kind.as_str() {
            "multiselect" => values.into(),
            "string" => joined.into(),
            _ => serde_json::from_str(&joined).unwrap_or_else(|_| joined.into()),
        }
    }
}
