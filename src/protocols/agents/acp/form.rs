//! An ACP agent's question: a form described by a flat JSON schema. Makes its card, and fills it in.
//!
//! Agents pass on the schemas of their tool servers (MCP servers) as they are. The type in ACP's own crate
//! rejects a whole form for a property with no `type` or a choice with no `title`, so the schema has a looser
//! type here.
//!
//! A *property* is a field of the schema, and a [`Field`] is a field of the card. [`FieldReplies`] has the values
//! that a person gave, by field name. `Undelivered::Invalid` rejects a reply, and leaves the card open for another.

use std::collections::BTreeMap;

use agent_client_protocol_schema::v1::{ElicitationContentValue, ToolCallId};
use serde::Deserialize;

use crate::model::{CardContent, Field, FieldReplies};
use crate::protocols::agents::decode::{lenient, readable_items};
use crate::protocols::agents::{Turn, Undelivered};

/// The parameters of `elicitation/create`, the request in which an agent asks for a form to be filled in.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Form {
    message: String,
    requested_schema: Schema,
    /// The tool call that asks, if the agent names it.
    #[serde(default, deserialize_with = "lenient")]
    pub tool_call_id: Option<ToolCallId>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Schema {
    #[serde(deserialize_with = "lenient")]
    title: String,
    #[serde(deserialize_with = "lenient")]
    description: String,
    properties: BTreeMap<String, Property>,
    #[serde(deserialize_with = "readable_items")]
    required: Vec<String>,
}

/// The schema of one field, of the items of a list, or of one choice.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Property {
    #[serde(rename = "type", deserialize_with = "lenient")]
    kind: PropertyType,
    #[serde(deserialize_with = "lenient")]
    title: String,
    #[serde(deserialize_with = "lenient")]
    description: String,
    /// The value of a choice.
    #[serde(rename = "const", deserialize_with = "lenient")]
    value: Option<String>,
    /// Choices that are bare values.
    #[serde(rename = "enum", deserialize_with = "readable_items")]
    values: Vec<String>,
    #[serde(deserialize_with = "readable_items")]
    one_of: Vec<Property>,
    #[serde(deserialize_with = "readable_items")]
    any_of: Vec<Property>,
    #[serde(deserialize_with = "lenient")]
    items: Option<Box<Property>>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum PropertyType {
    #[default]
    String,
    Boolean,
    Integer,
    Number,
    Array,
}

impl Form {
    pub fn card(&self, turn: &Turn) -> CardContent {
        let schema = &self.requested_schema;
        let mut introduction = self.message.clone();
        for line in [&schema.title, &schema.description] {
            if !introduction.contains(line) {
                introduction = format!("{introduction}\n{line}");
            }
        }
        let outlives_turn = false;
        turn.question(introduction.trim(), schema.fields(), outlives_turn)
    }

    /// Converts a person's reply into the types that the schema asks for.
    pub fn fill(
        &self,
        replies: &FieldReplies,
    ) -> Result<BTreeMap<String, ElicitationContentValue>, Undelivered> {
        self.requested_schema.fill(replies)
    }
}

impl Schema {
    fn is_required(&self, name: &str) -> bool {
        self.required.iter().any(|required| required == name)
    }

    /// The name of the optional property for a reply in the person's own words. Agents put one beside each
    /// multiple-choice property, and name it after that property, whose name is `choice`.
    fn free_text_property(&self, choice: &str) -> Option<&String> {
        let (name, _) = self.properties.iter().find(|(name, property)| {
            matches!(name.strip_prefix(choice), Some("_custom" | "_note" | "_other"))
                && property.choices().is_empty()
        })?;
        if self.is_required(name) { None } else { Some(name) }
    }

    /// The card's fields. A multiple-choice property and its free-text property make one field.
    fn fields(&self) -> Vec<Field> {
        let free_text: Vec<_> =
            self.properties.keys().filter_map(|name| self.free_text_property(name)).collect();
        let mut fields = Vec::new();
        for (name, property) in self.properties.iter().filter(|(name, _)| !free_text.contains(name)) {
            let mut field = Field {
                name: name.clone(),
                text: property.label().unwrap_or_else(|| name.clone()),
                choices: Vec::new(),
                required: self.is_required(name),
                multiple: property.kind == PropertyType::Array,
            };
            for choice in property.choices() {
                let described =
                    property.described_choices().find(|other| other.value.as_ref() == Some(&choice));
                let label = described.and_then(Property::label).unwrap_or_default();
                field.add_choice(&choice, label.strip_prefix(&format!("{choice}: ")).unwrap_or(&label));
            }
            fields.push(field);
        }
        fields
    }

    /// Gives each property its value from `replies`. A reply that is not among the property's choices goes to
    /// its free-text property, and is invalid if there is none.
    fn fill(&self, replies: &FieldReplies) -> Result<BTreeMap<String, ElicitationContentValue>, Undelivered> {
        let mut content = BTreeMap::new();
        for (name, property) in &self.properties {
            let Some(given) = replies.get(name) else { continue };
            let invalid = |wanted: &str| Undelivered::Invalid(format!("`{name}` must be {wanted}"));
            let choices = property.choices();
            let (mut accepted, own_words): (Vec<_>, Vec<_>) =
                given.iter().cloned().partition(|value| choices.is_empty() || choices.contains(value));
            if !own_words.is_empty() {
                let Some(free_text) = self.free_text_property(name) else {
                    return Err(invalid(&format!("one of: {}", choices.join(", "))));
                };
                content.insert(free_text.clone(), own_words.join(", ").into());
                if self.is_required(name) {
                    // A required choice has one option that means "something else".
                    accepted.extend(choices.iter().find(|choice| choice.starts_with("None of")).cloned());
                }
            }
            let Some(first) = accepted.first().map(|value| value.trim()) else { continue };
            let value = match property.kind {
                PropertyType::String => accepted.join(", ").into(),
                PropertyType::Boolean => (first == "true").into(),
                PropertyType::Integer => first.parse::<i64>().map_err(|_| invalid("a whole number"))?.into(),
                PropertyType::Number => parse_number(first).ok_or_else(|| invalid("a number"))?,
                PropertyType::Array => accepted.into(),
            };
            content.insert(name.clone(), value);
        }
        Ok(content)
    }
}

/// Reads `text` as an integer if it is one, and otherwise as a float.
fn parse_number(text: &str) -> Option<ElicitationContentValue> {
    let number: serde_json::Number = text.parse().ok()?;
    match number.as_i64() {
        Some(whole) => Some(whole.into()),
        None => number.as_f64().map(Into::into),
    }
}

impl Property {
    /// The title and the description, without repeating either.
    fn label(&self) -> Option<String> {
        match (self.title.as_str(), self.description.as_str()) {
            ("", "") => None,
            (title, description) if description.contains(title) => Some(description.into()),
            (title, "") => Some(title.into()),
            (title, description) => Some(format!("{title}: {description}")),
        }
    }

    /// The schema that lists the choices. For a list that is the schema of its items, and otherwise it is `self`.
    fn choice_schema(&self) -> &Self {
        self.items.as_deref().unwrap_or(self)
    }

    /// The choices that have a schema of their own, which may describe them.
    fn described_choices(&self) -> impl Iterator<Item = &Self> {
        let schema = self.choice_schema();
        schema.one_of.iter().chain(&schema.any_of)
    }

    /// The values to choose from. Empty if any value will do.
    fn choices(&self) -> Vec<String> {
        if self.kind == PropertyType::Boolean {
            return vec!["true".into(), "false".into()];
        }
        let mut choices: Vec<_> =
            self.described_choices().filter_map(|choice| choice.value.clone()).collect();
        choices.extend_from_slice(&self.choice_schema().values);
        choices
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_choice_and_its_free_text_property_are_one_field() {
        let options = json!([{"const": "Tea"}, {"const": "None of the above"}]);
        let properties = json!({"drink": {"oneOf": options}, "drink_note": {"type": "string"}, "cups": {"type": "integer"}});
        let schema = Schema::deserialize(json!({"properties": properties, "required": ["drink"]})).unwrap();
        let fill = |name: &str, value: &str| {
            schema.fill(&[(name.into(), vec![value.into()])].into()).map(|content| json!(content))
        };

        assert_eq!(schema.fields().iter().map(|field| &*field.name).collect::<Vec<_>>(), ["cups", "drink"]);
        assert_eq!(fill("drink", "Tea"), Ok(json!({"drink": "Tea"})));
        assert_eq!(fill("drink", "Mate"), Ok(json!({"drink": "None of the above", "drink_note": "Mate"})));
        assert_eq!(fill("cups", " 2"), Ok(json!({"cups": 2})));
        assert!(matches!(fill("cups", "two"), Err(Undelivered::Invalid(_))));
    }
}
