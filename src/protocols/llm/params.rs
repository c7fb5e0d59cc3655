//! The part of a request that a provider may refuse and that greenroom can change.

use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, Value};

use crate::protocols::SetupError;
use crate::protocols::json::merge;

/// The output budget of a first request. Refusals say what a model really allows.
pub const FIRST_BUDGET: u32 = 32_768;
const MODEST_BUDGET: u32 = 4096;
/// Anthropic's cache mark. It is optional like a top-level option, but sits inside the history.
pub const CACHE_CONTROL: &str = "cache_control";

/// How a protocol spells its output budget.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BudgetField {
    pub name: &'static str,
    pub if_refused: IfRefused,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IfRefused {
    Rename(&'static str),
    Drop,
    Fail,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RequestParams {
    pub budget: u32,
    /// `None` once the provider has refused any budget.
    pub budget_field: Option<BudgetField>,
    /// Optional top-level fields: the protocol's own, then the operator's `extra_body`.
    pub options: Map<String, Value>,
    pub cache_marks: bool,
}

impl RequestParams {
    pub fn new(budget_field: BudgetField, options: impl IntoIterator<Item = (&'static str, Value)>) -> Self {
        let options = options.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Self { budget: FIRST_BUDGET, budget_field: Some(budget_field), options, cache_marks: false }
    }

    pub fn with_extra_body(mut self, extra: &Map<String, Value>) -> Result<Self, SetupError> {
        merge(&mut self.options, extra);
        // A budget among the extras replaces ours, so that a request never has two.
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
        if self
            .options
            .get("thinking")
            .is_some_and(|thinking| thinking["budget_tokens"].as_u64() >= Some(self.budget.into()))
        {
            self.options.remove("thinking");
        }
    }

    /// Leaves out greenroom's own budget, or makes it modest where the protocol demands one.
    pub fn withhold_budget(&mut self) {
        if self.budget == FIRST_BUDGET {
            self.budget = MODEST_BUDGET;
            self.budget_field.take_if(|field| field.if_refused != IfRefused::Fail);
        }
    }

    /// The budget, if the request states one.
    pub fn sent_budget(&self) -> Option<u32> {
        self.budget_field.map(|_| self.budget)
    }

    /// Each name by which a refusal may point to a field that a request can do without, with that field.
    pub fn negotiable(&self) -> impl Iterator<Item = (&str, &str)> {
        let options = self.options.iter().flat_map(|(field, value)| {
            // A plain inner name, such as `type`, could be any word of the refusal.
            let inner = value.as_object().into_iter().flat_map(Map::keys).filter(|name| name.contains('_'));
            [field].into_iter().chain(inner).map(|name| (name.as_str(), field.as_str()))
        });
        let budget = self.budget_field.filter(|field| field.if_refused != IfRefused::Fail);
        let fixed =
            budget.map(|field| field.name).into_iter().chain(self.cache_marks.then_some(CACHE_CONTROL));
        options.chain(fixed.map(|name| -> (&str, &str) { (name, name) }))
    }

    pub fn is_budget(&self, name: &str) -> bool {
        self.budget_field.is_some_and(|field| field.name == name)
    }

    /// Renames or drops a field that the provider does not know.
    pub fn give_up(&mut self, name: &str) {
        if self.is_budget(name) {
            self.budget_field = self.budget_field.and_then(BudgetField::replacement);
        }
        self.cache_marks &= name != CACHE_CONTROL;
        self.options.remove(name);
    }
}

impl BudgetField {
    fn replacement(self) -> Option<Self> {
        match self.if_refused {
            IfRefused::Rename(name) => Some(Self { name, if_refused: IfRefused::Drop }),
            IfRefused::Drop | IfRefused::Fail => None,
        }
    }
}

impl Serialize for RequestParams {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        if let Some(field) = self.budget_field {
            map.serialize_entry(field.name, &self.budget)?;
        }
        self.options.iter().try_for_each(|(name, value)| map.serialize_entry(name, value))?;
        map.end()
    }
}
