//! What an OpenCode session can wait for: an approval, or a form with questions.
//!
//! OpenCode calls both a *request*, and greenroom shows each as a card. A request that lacks a field which its
//! card needs is an error, and is never filled in with defaults.

use serde_json::Value;

use super::approval::Approval;
use super::form::{Form, FormReply};
use crate::protocols::agents::decode::{decode, malformed};
use crate::protocols::error::ProviderError;

/// Something that OpenCode asks of a person.
#[derive(Clone, Debug)]
pub enum Request {
    Approval(Approval),
    Form(Form),
}

/// Whether a request is an approval or a form. Each kind has routes and events of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CardRequestKind {
    Approval,
    Form,
}

/// All that is needed to reply to a request.
pub struct RequestRef<'a> {
    pub kind: CardRequestKind,
    pub id: &'a str,
    pub session: &'a str,
}

/// What OpenCode is told about a request.
pub enum Reply {
    Allow,
    /// A person or a rule said no.
    Deny,
    /// Nobody decided in time.
    Expired,
    /// The request's run has stopped, so there is no model to tell.
    Dismiss,
    /// The values that a person filled in.
    Form(FormReply),
}

impl Request {
    /// Reads a request. It is an error if a field that a decision would rest on is missing.
    pub fn parse(kind: CardRequestKind, json: &Value) -> Result<Self, ProviderError> {
        if kind == CardRequestKind::Approval {
            return Ok(Self::Approval(decode("an approval request", json)?));
        }
        let form: Form = decode("a question", json)?;
        if !form.has_text() {
            return Err(malformed("a question", "it has no text"));
        }
        Ok(Self::Form(form))
    }

    /// The request's kind and ids, which a reply must name.
    pub fn reference(&self) -> RequestRef<'_> {
        match self {
            Self::Approval(Approval { id, session, .. }) => {
                RequestRef { kind: CardRequestKind::Approval, id, session }
            }
            Self::Form(Form { id, session, .. }) => RequestRef { kind: CardRequestKind::Form, id, session },
        }
    }
}
