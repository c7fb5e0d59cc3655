//! What a reply, a rule or a grant means for a card: what is recorded, what the agent is told, and what is granted.
//!
//! These are plain functions with no store or clock. Who may reply has been checked before.
//!
//! The API's names differ from the project's terms here: a reply to a question is its `answer`, and a question is a
//! `Clarification`. `Pending::ask` is a card's content, and `Decision::request` is the card. Each `at` is the time of
//! the decision, in milliseconds since 1970.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::model::{
    Card, CardSubject, Choice, Decision, Field, FieldReplies, Grant, GrantId, Pending, Settlement, UserId,
    Verdict, replies_as_text, shorten,
};

/// The most characters of an unknown field's name that an error repeats.
const MAX_QUOTED_NAME_LENGTH: usize = 100;

/// A person's reply to a card. Exactly one of the two fields is set.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Reply {
    /// For an approval. `deny` also declines a question.
    pub decision: Option<Choice>,
    /// For a question: text, or an object by field.
    pub answer: Option<Value>,
}

/// Everything that follows from deciding a card.
#[derive(Debug)]
pub struct Ruling {
    /// The record to store.
    pub decision: Decision,
    /// What the agent is told.
    pub verdict: Verdict,
    /// The new grant, if the decision makes one.
    pub grant: Option<Grant>,
}

/// A decision that names no person, rule or grant.
pub fn bare_decision(pending: &Pending, outcome: Settlement, at: u64) -> Decision {
    Decision { request: pending.clone(), outcome, by: None, at, grant: None, rule: None, answer: None }
}

/// The ruling for a reply from the person `by`. If the reply does not fit the card, the error says what would.
pub fn judge(pending: &Pending, by: UserId, reply: Reply, at: u64) -> Result<Ruling, String> {
    let decided = |outcome| Decision { by: Some(by.clone()), ..bare_decision(pending, outcome, at) };
    match (reply.decision, reply.answer, &pending.ask.subject) {
        (Some(choice), None, _) if pending.offers(choice) => Ok(Ruling {
            decision: decided(choice.into()),
            verdict: verdict_of(choice),
            grant: new_grant(pending, &by, choice, at),
        }),
        (None, Some(answer), CardSubject::Clarification { fields, .. }) => {
            let answers = read_answers(fields, answer)?;
            let decision =
                Decision { answer: Some(replies_as_text(&answers)), ..decided(Settlement::Answered) };
            Ok(Ruling { decision, verdict: Verdict::Answer(answers), grant: None })
        }
        (.., CardSubject::Approval { .. }) => {
            Err(format!("send a `decision`, as one of: {}", Card::from(pending).choices.join(", ")))
        }
        (.., CardSubject::Clarification { .. }) => {
            Err("this is a question. Send an `answer`, or the `decision` deny".into())
        }
    }
}

/// The ruling of the policy's `pattern`, which calls for `choice`. `None` if the agent does not offer that choice.
pub fn by_rule(pending: &Pending, choice: Choice, pattern: &str, at: u64) -> Option<Ruling> {
    if !pending.offers(choice) {
        return None;
    }
    let decision = Decision { rule: Some(pattern.into()), ..bare_decision(pending, choice.into(), at) };
    Some(Ruling { decision, verdict: verdict_of(choice), grant: None })
}

/// The ruling of the first of `grants` that applies. A grant applies only if the card offers the choice that made it.
pub fn by_grant(pending: &Pending, grants: &[Grant], at: u64) -> Option<Ruling> {
    // A grant for one conversation was made by the choice `Session`, and a grant for all of them by `Always`.
    let choice_of =
        |grant: &Grant| if grant.conversation.is_some() { Choice::Session } else { Choice::Always };
    let grant = grants.iter().find(|grant| pending.offers(choice_of(grant)))?;
    let decision = Decision {
        by: Some(grant.user.clone()),
        grant: Some(grant.id),
        ..bare_decision(pending, choice_of(grant).into(), at)
    };
    Some(Ruling { decision, verdict: Verdict::AllowOnce, grant: None })
}

/// The verdict for `choice`. The agent is never told of a grant, because its own kind of grant would cover far more.
fn verdict_of(choice: Choice) -> Verdict {
    if choice == Choice::Deny { Verdict::Deny } else { Verdict::AllowOnce }
}

/// The grant that the person `by` gives with `choice`, if that choice gives one.
fn new_grant(pending: &Pending, by: &UserId, choice: Choice, at: u64) -> Option<Grant> {
    // `folder` is where the command would run, if the agent says.
    let CardSubject::Approval { tool, command: Some(command), folder, .. } = &pending.ask.subject else {
        return None;
    };
    // The grant covers the turns of `author`, in one conversation for `Session`, or in all for `Always`.
    let (author, conversation) = match choice {
        Choice::Deny | Choice::Once => return None,
        Choice::Session => (&pending.author, Some(pending.conversation)),
        // A grant for all conversations covers only its giver's own messages.
        Choice::Always => (by, None),
    };
    Some(Grant {
        id: GrantId::generate(),
        user: by.clone(),
        author: author.clone(),
        provider: pending.provider.clone(),
        conversation,
        tool: tool.clone(),
        command: command.to_string(),
        folder: folder.clone(),
        created_at: at,
    })
}

/// Checks the reply to a question against the question's `fields`, and returns the values of each field.
fn read_answers(fields: &[Field], answer: Value) -> Result<FieldReplies, String> {
    let mut given: IndexMap<_, _> = match (answer, fields) {
        (Value::Object(by_field), _) => by_field.into_iter().collect(),
        // A question with only one field also takes a bare value.
        (value, [only]) => [(only.name.clone(), value)].into(),
        _ => {
            let names = field_names(fields);
            return Err(format!(
                "several things are asked. Send `answer` as an object with the fields {names}"
            ));
        }
    };
    let unknown = given.keys().find(|name| fields.iter().all(|field| field.name != **name)).cloned();
    let mut answers = FieldReplies::new();
    for field in fields {
        let values = read_values(field, given.shift_remove(&field.name))?;
        if !values.is_empty() {
            answers.insert(field.name.clone(), values);
        } else if field.required && unknown.is_none() {
            // A misspelt name also leaves its field empty, but the error below explains that better.
            return Err(format!("{:?} needs an answer", field.name));
        }
    }
    if let Some(unknown) = unknown {
        let names = field_names(fields);
        return Err(format!(
            "there is no field {:?}. The fields are {names}",
            shorten(&unknown, MAX_QUOTED_NAME_LENGTH)
        ));
    }
    if answers.is_empty() {
        return Err("`answer` is empty. Put some text in it".into());
    }
    Ok(answers)
}

/// What was `given` for one field, as texts. Blank ones are left out.
fn read_values(field: &Field, given: Option<Value>) -> Result<Vec<String>, String> {
    let values = match given {
        // A field that is `multiple` takes several values.
        Some(Value::Array(values)) if field.multiple || values.len() <= 1 => values,
        None | Some(Value::Null) => Vec::new(),
        Some(value) => vec![value],
    };
    let mut texts = Vec::new();
    for value in values {
        let text = match value {
            Value::String(text) => text,
            Value::Bool(_) | Value::Number(_) => value.to_string(),
            _ => return Err(format!("the answer to {:?} must be text", field.name)),
        };
        if !text.trim().is_empty() {
            texts.push(text);
        }
    }
    Ok(texts)
}

/// The names of `fields`, quoted, for an error message.
fn field_names(fields: &[Field]) -> String {
    let names: Vec<_> = fields.iter().map(|field| format!("{:?}", field.name)).collect();
    names.join(", ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{CardContent, ConversationId, PendingId, TurnId};

    fn pending(subject: CardSubject) -> Pending {
        Pending {
            id: PendingId::generate(),
            conversation: ConversationId::generate(),
            parent: None,
            owner: UserId::owner(),
            turn: TurnId::generate(),
            author: UserId::owner(),
            provider: "p".into(),
            ask: CardContent { step: None, text: String::new(), subject, timeout: Default::default() },
        }
    }

    fn approval(command: Option<&str>, widest: Choice) -> Pending {
        pending(CardSubject::Approval {
            tool: "bash".into(),
            command: command.map(Into::into),
            folder: None,
            widest,
        })
    }

    fn judge_reply(pending: &Pending, reply: Value) -> Result<Ruling, String> {
        judge(pending, UserId::owner(), serde_json::from_value(reply).unwrap(), 0)
    }

    #[test]
    fn the_agent_is_told_allow_once_even_when_a_grant_is_made() {
        let card = approval(Some("ls"), Choice::Always);
        // `scope` is `None` for no grant, and otherwise the grant's `conversation`.
        for (decision, scope) in
            [("once", None), ("session", Some(Some(card.conversation))), ("always", Some(None))]
        {
            let ruling = judge_reply(&card, json!({"decision": decision})).unwrap();
            assert_eq!(
                (ruling.verdict, ruling.grant.map(|grant| grant.conversation)),
                (Verdict::AllowOnce, scope)
            );
        }
    }

    #[test]
    fn always_covers_only_the_approvers_own_messages_and_session_the_authors() {
        let card = Pending { author: UserId("ana".into()), ..approval(Some("ls"), Choice::Always) };
        for (decision, author) in [("session", "ana"), ("always", "owner")] {
            assert_eq!(
                judge_reply(&card, json!({"decision": decision})).unwrap().grant.unwrap().author.as_str(),
                author
            );
        }
    }

    #[test]
    fn no_grant_is_given_or_used_beyond_what_the_card_offers() {
        let always = judge_reply(&approval(Some("ls"), Choice::Always), json!({"decision": "always"}))
            .unwrap()
            .grant
            .unwrap();
        for card in [approval(None, Choice::Always), approval(Some("ls"), Choice::Session)] {
            assert!(judge_reply(&card, json!({"decision": "always"})).unwrap_err().contains("once"));
            assert!(by_grant(&card, std::slice::from_ref(&always), 0).is_none());
        }
        assert!(judge_reply(&approval(Some("ls"), Choice::Deny), json!({"decision": "once"})).is_err());
    }

    #[test]
    fn an_answer_must_fit_its_fields() {
        let field = |name: &str, required| Field {
            name: name.into(),
            required,
            multiple: !required,
            ..Field::default()
        };
        let form = pending(CardSubject::Clarification {
            fields: vec![field("size", true), field("extras", false)],
            outlives_turn: false,
        });
        let answer = |answer| {
            judge_reply(&form, json!({"answer": answer})).map(|ruling| ruling.decision.answer.unwrap())
        };
        assert_eq!(answer(json!({"extras": ["a", "b"], "size": 3})).unwrap(), "size: 3\nextras: a, b");
        for (wrong, cause) in [
            (json!("3"), "object"),
            (json!({"extras": "a"}), "\"size\" needs"),
            (json!({"sise": 3}), "no field \"sise\""),
            (json!({"size": [1, 2]}), "must be text"),
        ] {
            assert!(answer(wrong).unwrap_err().contains(cause), "{cause}");
        }
        assert!(judge_reply(&form, json!({"decision": "once"})).is_err());
    }
}
