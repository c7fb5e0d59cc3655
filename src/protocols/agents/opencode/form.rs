//! The questions of OpenCode 1 and the forms of OpenCode 2: their cards, and the replies that they take.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::calls::ToolCallId;
use crate::model::{CardContent, Field, FieldReplies};
use crate::protocols::agents::Turn;
use crate::protocols::agents::decode::lenient;

/// A form of version 2. With the aliases, this also reads version 1's list of questions.
#[derive(Clone, Debug, Deserialize)]
pub struct Form {
    pub id: String,
    #[serde(rename = "sessionID")]
    pub session: String,
    #[serde(default)]
    title: String,
    #[serde(default, deserialize_with = "lenient")]
    metadata: FormMetadata,
    #[serde(alias = "questions")]
    fields: Vec<FormField>,
    /// The tool call that asks, in version 1.
    #[serde(default, deserialize_with = "lenient")]
    tool: Option<ToolCallId>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct FormMetadata {
    /// `question` if the model asks. Other forms come from OpenCode's plugins and tool servers (MCP servers).
    kind: String,
    /// An introduction to the form.
    message: String,
    /// The tool call that asks, in version 2.
    #[serde(deserialize_with = "lenient")]
    tool: Option<ToolCallId>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct FormField {
    /// The field's name in the reply. Version 1 has no keys, and takes the replies in order.
    key: Option<String>,
    #[serde(alias = "header")]
    title: String,
    #[serde(alias = "question")]
    description: String,
    /// The type of the value, such as `string`, `boolean` or `multiselect`. Version 1 has none.
    #[serde(rename = "type")]
    kind: String,
    options: Vec<FormOption>,
    /// Whether several options may be chosen.
    multiple: bool,
    required: bool,
    /// A page that the person is asked to visit.
    url: String,
}

#[derive(Clone, Debug, Deserialize)]
struct FormOption {
    label: String,
    /// What the reply has in place of the label.
    value: Option<String>,
    description: Option<String>,
}

/// The body of a reply to a form.
#[derive(Serialize)]
pub enum FormReply {
    /// Version 1: the chosen labels for each question.
    #[serde(rename = "answers")]
    InOrder(Vec<Vec<String>>),
    /// Version 2: a value for each field's key.
    #[serde(rename = "answer")]
    ByKey(Map<String, Value>),
}

impl Form {
    /// The tool call that asks, if OpenCode names it.
    pub fn call(&self) -> Option<&ToolCallId> {
        self.tool.as_ref().or(self.metadata.tool.as_ref())
    }

    /// Whether the card would have any words for a person to read.
    pub fn has_text(&self) -> bool {
        !self.introduction().is_empty() || self.fields.iter().any(|field| !field.prompt().is_empty())
    }

    pub fn card(&self, turn: &Turn) -> CardContent {
        let mut card_fields = Vec::new();
        for (index, field) in self.fields.iter().enumerate() {
            let mut card_field = Field {
                name: self.field_name(index, field),
                text: field.prompt(),
                choices: Vec::new(),
                required: field.required || self.is_from_model(),
                multiple: field.multiple || field.kind == "multiselect",
            };
            if field.kind == "boolean" {
                card_field.choices = vec!["true".into(), "false".into()];
            }
            for option in &field.options {
                card_field.add_choice(&option.label, option.description.as_deref().unwrap_or_default());
            }
            card_fields.push(card_field);
        }
        let outlives_turn = false;
        turn.question(&self.introduction(), card_fields, outlives_turn)
    }

    /// Converts a person's `replies`, which are the values for each of the card's fields, by its name.
    /// The server checks the result, and says what is wrong with it.
    pub fn reply(&self, replies: &FieldReplies) -> FormReply {
        let mut in_order = Vec::new();
        let mut by_key = Map::new();
        for (index, field) in self.fields.iter().enumerate() {
            let given = replies.get(&self.field_name(index, field)).cloned().unwrap_or_default();
            match &field.key {
                None => in_order.push(given),
                Some(_) if given.is_empty() => {}
                Some(key) => {
                    by_key.insert(key.clone(), field.value(&given));
                }
            }
        }
        if in_order.is_empty() { FormReply::ByKey(by_key) } else { FormReply::InOrder(in_order) }
    }

    /// Whether the model asks this through its question tool. Such a form has no title worth showing.
    fn is_from_model(&self) -> bool {
        self.title.is_empty() || self.metadata.kind == "question"
    }

    fn introduction(&self) -> String {
        let title = if self.is_from_model() { "" } else { &self.title };
        format!("{title}\n{}", self.metadata.message).trim().to_owned()
    }

    /// A field's name on the card: its title if no other field has the same, and else its number.
    fn field_name(&self, index: usize, field: &FormField) -> String {
        let fields_with_title = self.fields.iter().filter(|other| other.title == field.title).count();
        if fields_with_title == 1 && !field.title.is_empty() {
            field.title.clone()
        } else {
            (index + 1).to_string()
        }
    }
}

impl FormField {
    /// What the card says for this field.
    fn prompt(&self) -> String {
        let words = if self.description.is_empty() { &self.title } else { &self.description };
        format!("{words} {}", self.url).trim().to_owned()
    }

    /// Converts the labels or text that a person gave into a value of the field's type.
    fn value(&self, given: &[String]) -> Value {
        let mut values = Vec::new();
        for label in given {
            let option = self.options.iter().find(|option| option.label == *label);
            values.push(option.and_then(|option| option.value.as_deref()).unwrap_or(label));
        }
        let joined = values.join(", ");
        match self.kind.as_str() {
            "multiselect" => values.into(),
            "string" => joined.into(),
            // A number or a boolean is read as JSON. What does not parse stays text, for the server to judge.
            _ => serde_json::from_str(&joined).unwrap_or_else(|_| joined.into()),
        }
    }
}
