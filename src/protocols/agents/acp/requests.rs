//! The two things that an ACP agent asks of a person, and the replies that it expects.

use serde_json::{Map, Value, json};

use super::child::unknown_method;
use crate::model::{Answers, CardContent, Field, Verdict};
use crate::protocols::agents::{Turn, Undelivered};
use crate::protocols::json::{items, strings, text};

pub const PERMISSION: &str = "session/request_permission";
const ELICITATION: &str = "elicitation/create";

/// The card for `request`, if it is a form that a person can fill in.
pub fn question(request: &Value, turn: &Turn) -> Option<CardContent> {
    let params = &request["params"];
    if request["method"] != ELICITATION || params["mode"] == "url" {
        return None;
    }
    let schema = &params["requestedSchema"];
    let mut intro = text(&params["message"]).to_owned();
    for line in [text(&schema["title"]), text(&schema["description"])] {
        if !intro.contains(line) {
            intro = format!("{intro}\n{line}");
        }
    }
    Some(turn.question(intro.trim(), Form(schema).fields(), false))
}

/// Whether a request for permission can be allowed without making a standing rule in the agent.
pub fn can_allow(params: &Value) -> bool {
    option(params, "allow_once").is_some()
}

pub fn reply(request: &Value, verdict: &Verdict) -> Result<Value, Undelivered> {
    let params = &request["params"];
    let chosen =
        |kind| option(params, kind).map(|id| json!({"outcome": {"outcome": "selected", "optionId": id}}));
    let result = match verdict {
        Verdict::AllowOnce => chosen("allow_once"),
        Verdict::Deny | Verdict::Expired if request["method"] == ELICITATION => {
            Some(json!({"action": "decline"}))
        }
        // `reject_always` would be a standing rule in the agent, which nobody asked for.
        Verdict::Deny | Verdict::Expired => chosen("reject_once"),
        Verdict::Answer(answers) => {
            Some(json!({"action": "accept", "content": Form(&params["requestedSchema"]).fill(answers)?}))
        }
    };
    Ok(result.map_or_else(|| dismissal(request), |result| json!({"id": request["id"], "result": result})))
}

/// The reply to a request that no person will see.
pub fn dismissal(request: &Value) -> Value {
    match text(&request["method"]) {
        PERMISSION => json!({"id": request["id"], "result": {"outcome": {"outcome": "cancelled"}}}),
        ELICITATION => json!({"id": request["id"], "result": {"action": "cancel"}}),
        _ => unknown_method(&request["id"]),
    }
}

/// Option ids differ between agents, so only the kind counts.
fn option<'a>(params: &'a Value, kind: &str) -> Option<&'a Value> {
    items(&params["options"]).iter().find(|option| option["kind"] == kind).map(|option| &option["optionId"])
}

/// A JSON schema of flat properties.
struct Form<'a>(&'a Value);

impl Form<'_> {
    fn properties(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.0["properties"].as_object().into_iter().flatten()
    }

    fn is_required(&self, name: &str) -> bool {
        items(&self.0["required"]).iter().any(|required| required == name)
    }

    /// Agents put an optional free-text property beside each choice, and name it after that choice.
    fn companion(&self, choice: &str) -> Option<&String> {
        let is_named = |name: &str| {
            name.strip_prefix(choice).is_some_and(|rest| matches!(rest, "_custom" | "_note" | "_other"))
        };
        let found = self.properties().find(|(name, property)| is_named(name) && choices(property).is_empty());
        found.map(|(name, _)| name).filter(|name| !self.is_required(name))
    }

    fn fields(&self) -> Vec<Field> {
        let companions: Vec<_> = self.properties().filter_map(|(name, _)| self.companion(name)).collect();
        let field = |(name, property): (&String, &Value)| {
            let mut field = Field {
                name: name.clone(),
                text: title_and_description(property).unwrap_or_else(|| name.clone()),
                choices: Vec::new(),
                required: self.is_required(name),
                multiple: property["type"] == "array",
            };
            for choice in choices(property) {
                let titled = titled_choices(property).find(|titled| titled["const"] == choice);
                let about = titled.and_then(title_and_description).unwrap_or_default();
                field.add_choice(&choice, about.strip_prefix(&format!("{choice}: ")).unwrap_or(&about));
            }
            field
        };
        self.properties().filter(|(name, _)| !companions.contains(name)).map(field).collect()
    }

    fn fill(&self, answers: &Answers) -> Result<Map<String, Value>, Undelivered> {
        let mut content = Map::new();
        for (name, property) in self.properties() {
            let (Some(values), choices) = (answers.get(name), choices(property)) else { continue };
            let invalid = |wanted: &str| Undelivered::Invalid(format!("`{name}` must be {wanted}"));
            let (mut picked, own): (Vec<_>, Vec<_>) =
                values.iter().cloned().partition(|v| choices.is_empty() || choices.contains(v));
            if !own.is_empty() {
                let companion = self
                    .companion(name)
                    .ok_or_else(|| invalid(&format!("one of: {}", choices.join(", "))))?;
                content.insert(companion.clone(), own.join(", ").into());
                // A required choice then has a last one that means "something else".
                picked.extend(
                    choices
                        .iter()
                        .find(|choice| self.is_required(name) && choice.starts_with("None of"))
                        .cloned(),
                );
            }
            let value = match (text(&property["type"]), picked.first().map(|value| value.trim())) {
                (_, None) => continue,
                ("array", _) => picked.into(),
                ("boolean", Some(value)) => (value == "true").into(),
                ("integer", Some(value)) => {
                    value.parse::<i64>().map_err(|_| invalid("a whole number"))?.into()
                }
                ("number", Some(value)) => Value::Number(value.parse().map_err(|_| invalid("a number"))?),
                _ => picked.join(", ").into(),
            };
            content.insert(name.clone(), value);
        }
        Ok(content)
    }
}

fn title_and_description(schema: &Value) -> Option<String> {
    match [&schema["title"], &schema["description"]].map(text) {
        ["", ""] => None,
        [title, description] if description.contains(title) => Some(description.into()),
        [title, ""] => Some(title.into()),
        [title, description] => Some(format!("{title}: {description}")),
    }
}

fn titled_choices(property: &Value) -> impl Iterator<Item = &Value> {
    let schema = property.get("items").unwrap_or(property);
    items(&schema["oneOf"]).iter().chain(items(&schema["anyOf"]))
}

fn choices(property: &Value) -> Vec<String> {
    if property["type"] == "boolean" {
        return vec!["true".into(), "false".into()];
    }
    let titled = titled_choices(property).filter_map(|choice| choice["const"].as_str());
    titled.map(str::to_owned).chain(strings(&property.get("items").unwrap_or(property)["enum"])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_choice_and_its_free_text_companion_are_one_field() {
        let options = json!([{"const": "Tea"}, {"const": "None of the above"}]);
        let properties = json!({"drink": {"oneOf": options}, "drink_note": {"type": "string"}, "cups": {"type": "integer"}});
        let schema = json!({"properties": properties, "required": ["drink"]});
        let fill = |name: &str, value: &str| {
            Form(&schema).fill(&[(name.into(), vec![value.into()])].into()).map(Value::Object)
        };

        assert_eq!(
            Form(&schema).fields().iter().map(|field| &*field.name).collect::<Vec<_>>(),
            ["cups", "drink"]
        );
        assert_eq!(fill("drink", "Tea"), Ok(json!({"drink": "Tea"})));
        assert_eq!(fill("drink", "Mate"), Ok(json!({"drink": "None of the above", "drink_note": "Mate"})));
        assert_eq!(fill("cups", " 2"), Ok(json!({"cups": 2})));
        assert!(matches!(fill("cups", "two"), Err(Undelivered::Invalid(_))));
    }

    #[test]
    fn an_option_is_chosen_by_its_kind_and_never_by_default() {
        let options = json!([{"optionId": "forever", "kind": "allow_always"}, {"optionId": "yes", "kind": "allow_once"}]);
        let request = json!({"id": 0, "method": PERMISSION, "params": {"options": options}});
        let outcome = |verdict| reply(&request, &verdict).unwrap()["result"]["outcome"].clone();
        assert_eq!(outcome(Verdict::AllowOnce), json!({"outcome": "selected", "optionId": "yes"}));
        assert_eq!(outcome(Verdict::Deny), json!({"outcome": "cancelled"}));
    }
}
