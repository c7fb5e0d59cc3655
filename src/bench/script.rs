//! How simulated users reply to an agent. What no rule allows is denied.

use std::time::Duration;

use rand::Rng;
use serde::{Deserialize, Deserializer};

use super::scenario::times;
use super::spread::Spread;
use crate::model::{ApprovalPolicy, CardContent, CardSubject, Rule, Verdict};

/// In each list, the first rule that fits decides.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    approvals: Vec<Approval>,
    questions: Vec<Question>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Approval {
    /// With none, every command fits.
    command: Option<String>,
    decision: Decision,
    #[serde(default, deserialize_with = "delay")]
    delay: Option<Spread>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Decision {
    #[serde(alias = "once")]
    Allow,
    Deny,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Question {
    text: Option<String>,
    answer: String,
    #[serde(default, deserialize_with = "delay")]
    delay: Option<Spread>,
}

fn delay<'de, D: Deserializer<'de>>(given: D) -> Result<Option<Spread>, D::Error> {
    let given = serde_json::Value::deserialize(given)?;
    times(&given.as_str().map_or_else(|| given.to_string(), Into::into))
        .map(Some)
        .map_err(serde::de::Error::custom)
}

impl Script {
    pub fn reply(&self, ask: &CardContent, random: &mut impl Rng) -> (Verdict, Duration) {
        let ruled = match &ask.subject {
            CardSubject::Approval { .. } => self.approvals.iter().find(|rule| rule.fits(ask)).map(|rule| {
                (
                    if rule.decision == Decision::Allow { Verdict::AllowOnce } else { Verdict::Deny },
                    &rule.delay,
                )
            }),
            CardSubject::Clarification { fields, .. } => {
                let fits =
                    |pattern: &String| wildmatch::WildMatch::new_case_insensitive(pattern).matches(&ask.text);
                self.questions.iter().find(|rule| rule.text.as_ref().is_none_or(fits)).map(|rule| {
                    let answers = fields.iter().map(|field| (field.name.clone(), vec![rule.answer.clone()]));
                    (Verdict::Answer(answers.collect()), &rule.delay)
                })
            }
        };
        let (verdict, delay) = ruled.unwrap_or((Verdict::Deny, &None));
        (verdict, delay.as_ref().map_or(Duration::ZERO, |delay| delay.time(random)))
    }
}

impl Approval {
    /// As in the server's policy, a pattern never allows a compound command.
    fn fits(&self, ask: &CardContent) -> bool {
        self.command.as_ref().is_none_or(|pattern| {
            let policy = match self.decision {
                Decision::Allow => ApprovalPolicy { allow: vec![pattern.clone()], ..Default::default() },
                Decision::Deny => ApprovalPolicy { deny: vec![pattern.clone()], ..Default::default() },
            };
            matches!(policy.rule(ask), Some(Rule::Allow(_) | Rule::Deny(_)))
        })
    }
}
