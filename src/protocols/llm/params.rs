//! The parameters of a request that a provider may reject and that greenroom can change: the output budget
//! (the limit on output tokens) and the optional fields.

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, Value};

use crate::protocols::SetupError;
use crate::protocols::json::merge;

/// The output budget of a first request. It is high on purpose: a model that allows less says so in its error.
pub const FIRST_BUDGET: u32 = 32_768;
/// A budget that nearly every model accepts.
const SAFE_BUDGET: u32 = 4096;
/// The name of Anthropic's cache mark. The mark says up to where a prompt may be cached. It can be dropped
/// like an optional field, but sits inside the messages.
pub const CACHE_CONTROL: &str = "cache_control";

/// The field in which a protocol states its output budget.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BudgetField {
    pub name: &'static str,
    pub if_rejected: IfRejected,
}

/// What to do when a provider says that it does not know the budget field.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IfRejected {
    /// Use this other name for it.
    Rename(&'static str),
    /// State no budget.
    Drop,
    /// Give up, because the protocol requires the field.
    Fail,
}

/// A field that a request can do without, and one word by which a provider's error may point to it.
pub struct Negotiable<'a> {
    /// The field's own name, or the name of a key inside it.
    pub mention: &'a str,
    pub field: &'a str,
}

/// The parameters of one request. They serialise as top-level fields of its body.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestParams {
    /// The most output tokens to ask for.
    pub budget: u32,
    /// `None` if the request states no budget.
    pub budget_field: Option<BudgetField>,
    /// Optional top-level fields: the protocol's own, then the operator's `extra_body`.
    pub options: Map<String, Value>,
    /// Whether the prompt gets [`CACHE_CONTROL`] marks.
    pub cache_marks: bool,
}

impl RequestParams {
    /// Parameters with the first budget and the protocol's own optional fields.
    pub fn new(budget_field: BudgetField, options: impl IntoIterator<Item = (&'static str, Value)>) -> Self {
        let options = options.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Self { budget: FIRST_BUDGET, budget_field: Some(budget_field), options, cache_marks: false }
    }

    /// Adds the operator's `extra_body`.
    pub fn with_extra_body(mut self, extra: &Map<String, Value>) -> Result<Self, SetupError> {
        merge(&mut self.options, extra);
        // A budget in `extra_body`, under any of its names, replaces ours, so that a request never has two.
        for field in std::iter::successors(self.budget_field, |field| field.replacement()) {
            if let Some(value) = self.options.remove(field.name) {
                let budget = value.as_u64().and_then(|n| u32::try_from(n).ok()).filter(|&n| n > 0);
                self.budget = budget.ok_or(SetupError::Budget(field.name))?;
                self.budget_field = Some(field);
            }
        }
        Ok(self)
    }

    /// Lowers the budget, and leaves out Anthropic's `thinking` if its own budget would exceed that.
    pub fn limit_to(&mut self, ceiling: u32) {
        self.budget = self.budget.min(ceiling);
        let thinking_budget =
            self.options.get("thinking").and_then(|thinking| thinking["budget_tokens"].as_u64());
        if thinking_budget.is_some_and(|tokens| tokens >= u64::from(self.budget)) {
            self.options.remove("thinking");
        }
    }

    /// Avoids a budget that the provider might reject: states none, or a safe one if the protocol requires one.
    /// A budget that the operator set or the provider named is kept.
    pub fn withhold_budget(&mut self) {
        if self.budget == FIRST_BUDGET {
            self.budget = SAFE_BUDGET;
            self.budget_field = self.budget_field.filter(|field| field.if_rejected == IfRejected::Fail);
        }
    }

    /// The budget, if the request states one.
    pub fn sent_budget(&self) -> Option<u32> {
        self.budget_field.map(|_| self.budget)
    }

    /// The fields that could be renamed or dropped, once for each word that may point to them.
    pub fn negotiable(&self) -> Vec<Negotiable<'_>> {
        let mut negotiable = Vec::new();
        for (field, value) in &self.options {
            negotiable.push(Negotiable { mention: field, field });
            // An inner key with no underscore, such as `type`, could be any ordinary word of the error.
            for key in value.as_object().into_iter().flat_map(Map::keys).filter(|key| key.contains('_')) {
                negotiable.push(Negotiable { mention: key, field });
            }
        }
        if let Some(BudgetField { name, if_rejected }) = self.budget_field
            && if_rejected != IfRejected::Fail
        {
            negotiable.push(Negotiable { mention: name, field: name });
        }
        if self.cache_marks {
            negotiable.push(Negotiable { mention: CACHE_CONTROL, field: CACHE_CONTROL });
        }
        negotiable
    }

    /// Whether `name` is the field in which the request states its budget.
    pub fn is_budget(&self, name: &str) -> bool {
        self.budget_field.is_some_and(|field| field.name == name)
    }

    /// Renames or drops a field that the provider does not know.
    pub fn give_up(&mut self, name: &str) {
        if self.is_budget(name) {
            self.budget_field = self.budget_field.and_then(BudgetField::replacement);
        }
        if name == CACHE_CONTROL {
            self.cache_marks = false;
        }
        self.options.remove(name);
    }
}

impl BudgetField {
    /// The field to try after this one has been rejected, if there is another.
    fn replacement(self) -> Option<Self> {
        match self.if_rejected {
            IfRejected::Rename(name) => Some(Self { name, if_rejected: IfRejected::Drop }),
            IfRejected::Drop | IfRejected::Fail => None,
        }
    }
}

impl Serialize for RequestParams {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if let Some(field) = self.budget_field {
            map.serialize_entry(field.name, &self.budget)?;
        }
        for (name, value) in &self.options {
            map.serialize_entry(name, value)?;
        }
        map.end()
    }
}
