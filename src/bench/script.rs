//! The rules by which simulated users decide an agent's approvals and reply to its questions.
//!
//! A card that matches no rule is denied.
//!
//! A *scenario file* gives the settings of a load test in TOML. A [`Distribution`] is a fixed or random time.

use std::time::Duration;

use rand::Rng;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use wildmatch::WildMatch;

use super::distribution::Distribution;
use crate::model::{ApprovalPolicy, CardContent, CardSubject, Rule, Verdict};

/// The `[[approvals]]` and `[[questions]]` of a scenario file. In each list, the first rule that matches applies.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Script {
    approvals: Vec<ApprovalRule>,
    questions: Vec<QuestionRule>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ApprovalRule {
    /// A pattern, as in the server's policy. A rule without a pattern matches every command.
    command: Option<String>,
    decision: ScriptedDecision,
    /// How long the simulated user takes to decide.
    #[serde(default, deserialize_with = "deserialize_delay")]
    delay: Option<Distribution>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum ScriptedDecision {
    #[serde(alias = "once")]
    Allow,
    Deny,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct QuestionRule {
    /// A wildcard pattern for the question's text. A rule without a pattern matches every question.
    text: Option<String>,
    /// The reply, which is given for every field of the question.
    answer: String,
    #[serde(default, deserialize_with = "deserialize_delay")]
    delay: Option<Distribution>,
}

/// What a simulated user does about one card.
pub struct ScriptedReply {
    pub verdict: Verdict,
    /// How long the user takes before replying.
    pub delay: Duration,
}

impl Script {
    /// Applies the first rule that matches `card`. `random` draws the rule's delay.
    pub fn reply(&self, card: &CardContent, random: &mut impl Rng) -> ScriptedReply {
        match &card.subject {
            CardSubject::Approval { .. } => {
                if let Some(rule) = self.approvals.iter().find(|rule| rule.matches(card)) {
                    let verdict = match rule.decision {
                        ScriptedDecision::Allow => Verdict::AllowOnce,
                        ScriptedDecision::Deny => Verdict::Deny,
                    };
                    return ScriptedReply { verdict, delay: sample_delay(rule.delay.as_ref(), random) };
                }
            }
            // A clarification is a question.
            CardSubject::Clarification { fields, .. } => {
                if let Some(rule) = self.questions.iter().find(|rule| rule.matches(card)) {
                    let replies = fields.iter().map(|field| (field.name.clone(), vec![rule.answer.clone()]));
                    let verdict = Verdict::Answer(replies.collect());
                    return ScriptedReply { verdict, delay: sample_delay(rule.delay.as_ref(), random) };
                }
            }
        }
        ScriptedReply { verdict: Verdict::Deny, delay: Duration::ZERO }
    }
}

impl ApprovalRule {
    /// Whether this rule applies to `card`. It uses the server's own matching of rules, so a pattern never allows a
    /// compound command, such as `a && b`.
    fn matches(&self, card: &CardContent) -> bool {
        let Some(pattern) = &self.command else { return true };
        let patterns = vec![pattern.clone()];
        let policy = match self.decision {
            ScriptedDecision::Allow => ApprovalPolicy { allow: patterns, ..Default::default() },
            ScriptedDecision::Deny => ApprovalPolicy { deny: patterns, ..Default::default() },
        };
        matches!(policy.rule(card), Some(Rule::Allow(_) | Rule::Deny(_)))
    }
}

impl QuestionRule {
    fn matches(&self, card: &CardContent) -> bool {
        let Some(pattern) = &self.text else { return true };
        WildMatch::new_case_insensitive(pattern).matches(&card.text)
    }
}

fn sample_delay(delay: Option<&Distribution>, random: &mut impl Rng) -> Duration {
    delay.map_or(Duration::ZERO, |delay| delay.sample_time(random))
}

/// Reads a delay that is a string, such as `"exp:2s"`, or a number of seconds.
fn deserialize_delay<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Distribution>, D::Error> {
    let text = match Value::deserialize(deserializer)? {
        Value::String(text) => text,
        other => other.to_string(),
    };
    let delay = Distribution::parse_times(&text).map_err(serde::de::Error::custom)?;
    Ok(Some(delay))
}
