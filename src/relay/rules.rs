//! What a reply means for a request: what is recorded, what the agent is told, and what is granted.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::model::{
    Answers, Card, CardSubject, Choice, Decision, Field, Grant, GrantId, Pending, Settlement, UserId,
    Verdict, answers_as_text,
};

/// A person's reply: one of the two fields.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Reply {
    /// For an approval. `deny` also declines a question.
    pub decision: Option<Choice>,
    /// For a question: text, or an object by field.
    pub answer: Option<Value>,
}

#[derive(Debug)]
pub struct Ruling {
    pub decision: Decision,
    pub verdict: Verdict,
    pub grant: Option<Grant>,
}

pub fn unanswered(pending: &Pending, outcome: Settlement, at: u64) -> Decision {
    Decision { request: pending.clone(), outcome, by: None, at, grant: None, rule: None, answer: None }
}

/// The error says what a valid reply would be.
pub fn judge(pending: &Pending, by: UserId, reply: Reply, at: u64) -> Result<Ruling, String> {
    let decided = |outcome| Decision { by: Some(by.clone()), ..unanswered(pending, outcome, at) };
    match (reply.decision, reply.answer, &pending.ask.subject) {
        (Some(choice), None, subject) if pending.offers(choice) => {
            let grant = match subject {
                CardSubject::Approval { tool, command: Some(command), folder, .. }
                    if choice > Choice::Once =>
                {
                    Some(Grant {
                        id: GrantId::generate(),
                        user: by.clone(),
                        author: if choice == Choice::Session { &pending.author } else { &by }.clone(),
                        provider: pending.provider.clone(),
                        conversation: (choice == Choice::Session).then_some(pending.conversation),
                        tool: tool.clone(),
                        command: command.to_string(),
                        folder: folder.clone(),
                        created_at: at,
                    })
                }
                _ => None,
            };
            let verdict = if choice == Choice::Deny { Verdict::Deny } else { Verdict::AllowOnce };
            Ok(Ruling { decision: decided(choice.into()), verdict, grant })
        }
        (None, Some(answer), CardSubject::Clarification { fields, .. }) => {
            let answers = read_answers(fields, answer)?;
            let decision =
                Decision { answer: Some(answers_as_text(&answers)), ..decided(Settlement::Answered) };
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

/// `None` if the agent does not offer `choice`.
pub fn ruled(pending: &Pending, choice: Choice, pattern: &str, at: u64) -> Option<Ruling> {
    let decision = Decision { rule: Some(pattern.into()), ..unanswered(pending, choice.into(), at) };
    let verdict = if choice == Choice::Deny { Verdict::Deny } else { Verdict::AllowOnce };
    pending.offers(choice).then_some(Ruling { decision, verdict, grant: None })
}

/// A grant answers only where a person could have given it now.
pub fn granted(pending: &Pending, grants: &[Grant], at: u64) -> Option<Ruling> {
    let width = |grant: &Grant| if grant.conversation.is_some() { Choice::Session } else { Choice::Always };
    let grant = grants.iter().find(|grant| pending.offers(width(grant)))?;
    let decision = Decision {
        by: Some(grant.user.clone()),
        grant: Some(grant.id),
        ..unanswered(pending, width(grant).into(), at)
    };
    Some(Ruling { decision, verdict: Verdict::AllowOnce, grant: None })
}

fn read_answers(fields: &[Field], answer: Value) -> Result<Answers, String> {
    let names = || fields.iter().map(|field| format!("{:?}", field.name)).collect::<Vec<_>>().join(", ");
    let mut given: IndexMap<_, _> = match (answer, fields) {
        (Value::Object(by_field), _) => by_field.into_iter().collect(),
        (value, [only]) => [(only.name.clone(), value)].into(),
        _ => {
            return Err(format!(
                "several things are asked. Send `answer` as an object with the fields {}",
                names()
            ));
        }
    };
    let mut answers = Answers::new();
    for field in fields {
        let values = match given.shift_remove(&field.name) {
            Some(Value::Array(values)) if field.multiple || values.len() <= 1 => values,
            None | Some(Value::Null) => Vec::new(),
            Some(value) => vec![value],
        };
        let as_text = |value| match value {
            Value::String(text) => Ok(text),
            Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
            _ => Err(format!("the answer to {:?} must be text", field.name)),
        };
        let mut values = values.into_iter().map(as_text).collect::<Result<Vec<_>, _>>()?;
        values.retain(|value| !value.trim().is_empty());
        if !values.is_empty() {
            answers.insert(field.name.clone(), values);
        } else if field.required && given.keys().all(|name| fields.iter().any(|field| field.name == *name)) {
            return Err(format!("{:?} needs an answer", field.name));
        }
    }
    match given.keys().next() {
        Some(unknown) => Err(format!(
            "there is no field {:?}. The fields are {}",
            crate::model::shorten(unknown, 100),
            names()
        )),
        None if answers.is_empty() => Err("`answer` is empty. Put some text in it".into()),
        None => Ok(answers),
    }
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

    fn rule(pending: &Pending, reply: Value) -> Result<Ruling, String> {
        judge(pending, UserId::owner(), serde_json::from_value(reply).unwrap(), 0)
    }

    #[test]
    fn the_agent_hears_only_once_and_the_grant_stays_here() {
        let request = approval(Some("ls"), Choice::Always);
        for (decision, scope) in
            [("once", None), ("session", Some(Some(request.conversation))), ("always", Some(None))]
        {
            let ruling = rule(&request, json!({"decision": decision})).unwrap();
            assert_eq!(
                (ruling.verdict, ruling.grant.map(|grant| grant.conversation)),
                (Verdict::AllowOnce, scope)
            );
        }
    }

    #[test]
    fn always_covers_only_the_approvers_own_messages_and_session_the_askers() {
        let request = Pending { author: UserId("ana".into()), ..approval(Some("ls"), Choice::Always) };
        for (decision, author) in [("session", "ana"), ("always", "owner")] {
            assert_eq!(
                rule(&request, json!({"decision": decision})).unwrap().grant.unwrap().author.as_str(),
                author
            );
        }
    }

    #[test]
    fn no_grant_is_given_or_used_beyond_what_the_request_offers() {
        let always = rule(&approval(Some("ls"), Choice::Always), json!({"decision": "always"}))
            .unwrap()
            .grant
            .unwrap();
        for request in [approval(None, Choice::Always), approval(Some("ls"), Choice::Session)] {
            assert!(rule(&request, json!({"decision": "always"})).unwrap_err().contains("once"));
            assert!(granted(&request, std::slice::from_ref(&always), 0).is_none());
        }
        assert!(rule(&approval(Some("ls"), Choice::Deny), json!({"decision": "once"})).is_err());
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
        let answer =
            |answer| rule(&form, json!({"answer": answer})).map(|ruling| ruling.decision.answer.unwrap());
        assert_eq!(answer(json!({"extras": ["a", "b"], "size": 3})).unwrap(), "size: 3\nextras: a, b");
        for (wrong, cause) in [
            (json!("3"), "object"),
            (json!({"extras": "a"}), "\"size\" needs"),
            (json!({"sise": 3}), "no field \"sise\""),
            (json!({"size": [1, 2]}), "must be text"),
        ] {
            assert!(answer(wrong).unwrap_err().contains(cause), "{cause}");
        }
        assert!(rule(&form, json!({"decision": "once"})).is_err());
    }
}
