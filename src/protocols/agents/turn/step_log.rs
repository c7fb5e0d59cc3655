//! The steps of one turn as people see them, merged from the agent's reports and bounded in size.
//!
//! The log decides what is kept, and when a change is worth *publishing*, that is, sending to the sink.
//! Secrets are removed before anything reaches it, and rules are checked elsewhere (`watch`), against the
//! uncut input.

use indexmap::IndexMap;
use serde_json::Value;

use super::excerpt::{json_excerpt, text_excerpt};
use crate::model::{Action, ToolStatus, ToolStep, shorten};

/// The most characters in a step's name or its *preview*, the short text that shows its command or arguments.
const MAX_PREVIEW_CHARS: usize = 500;
const RESULT_LIMITS: StepLimits = StepLimits { per_step: 1 << 20, per_turn: 8 << 20 };
const ARGUMENT_LIMITS: StepLimits = StepLimits { per_step: 256 << 10, per_turn: 4 << 20 };
/// The bytes that a step still keeps after the turn's budget is spent.
const SHORT_EXCERPT_BYTES: usize = 2 << 10;
/// How far short excerpts may go over the turn's budget. After that, only the marker of the cut is kept.
const SHORT_EXCERPTS_TOTAL_BYTES: usize = 2 << 20;

/// How many bytes are kept of one kind of detail: results, or arguments.
struct StepLimits {
    /// The limit for one step.
    per_step: usize,
    /// The budget for all the steps of a turn.
    per_turn: usize,
}

impl StepLimits {
    /// The limit for one step, when the turn's other steps already hold `used` bytes.
    fn allowance(&self, used: usize) -> usize {
        if used >= self.per_turn + SHORT_EXCERPTS_TOTAL_BYTES {
            return 0;
        }
        self.per_turn.saturating_sub(used).clamp(SHORT_EXCERPT_BYTES, self.per_step)
    }
}

/// The steps of one turn.
#[derive(Default)]
pub struct StepLog {
    /// The steps by the agent's ids, in the order of their first reports.
    steps: IndexMap<String, LoggedStep>,
    /// The total size of the results that are kept.
    result_bytes: usize,
    /// The total size of the arguments that are kept, as JSON.
    argument_bytes: usize,
}

struct LoggedStep {
    step: ToolStep,
    /// The size of `step.arguments` as JSON.
    argument_bytes: usize,
    /// The size of the result when the step was last published.
    published_result_bytes: usize,
    /// Whether the result has changed since the step was last published.
    has_unpublished_result: bool,
    /// Whether an approval has been paired with the step.
    has_approval: bool,
}

impl StepLog {
    /// Merges a report into the step `id`, and returns the step if it has changed. An empty `name` or
    /// `preview`, or no `status`, keeps the earlier value.
    pub fn report(
        &mut self,
        id: &str,
        name: &str,
        status: Option<ToolStatus>,
        preview: &str,
    ) -> Option<ToolStep> {
        let mut has_changed = !self.steps.contains_key(id);
        let logged = self.steps.entry(id.to_owned()).or_insert_with(|| LoggedStep::new(id));
        has_changed |= update_label(&mut logged.step.name, name);
        has_changed |= update_label(&mut logged.step.preview, preview);
        if let Some(status) = status {
            has_changed |= logged.step.status != status;
            logged.step.status = status;
        }
        has_changed.then(|| logged.publish())
    }

    /// Sets the arguments or the result of the step `id`, and returns the step if it should be published.
    ///
    /// While a step runs, its result is published only when it has doubled in size. Each event carries the
    /// whole result, so an event for every line of output would cost quadratic time.
    pub fn set_details(
        &mut self,
        id: &str,
        arguments: Option<Value>,
        result: Option<String>,
    ) -> Option<ToolStep> {
        let logged = self.steps.get_mut(id)?;
        let mut should_publish = false;
        if let Some(arguments) = arguments {
            let used_by_others = self.argument_bytes - logged.argument_bytes;
            let arguments = json_excerpt(arguments, ARGUMENT_LIMITS.allowance(used_by_others));
            if logged.step.arguments.as_ref() != Some(&arguments) {
                logged.argument_bytes = arguments.to_string().len();
                logged.step.arguments = Some(arguments);
                self.argument_bytes = used_by_others + logged.argument_bytes;
                should_publish = true;
            }
        }
        if let Some(result) = result {
            let used_by_others = self.result_bytes - logged.result_bytes();
            let result = text_excerpt(result, RESULT_LIMITS.allowance(used_by_others));
            if logged.step.result.as_ref() != Some(&result) {
                self.result_bytes = used_by_others + result.len();
                let has_doubled = result.len() > 2 * logged.published_result_bytes;
                logged.step.result = Some(result);
                logged.has_unpublished_result = true;
                should_publish |= has_doubled || !logged.is_running();
            }
        }
        should_publish.then(|| logged.publish())
    }

    /// Returns the steps whose latest output has been held back, and counts them as published.
    pub fn take_unpublished(&mut self) -> Vec<ToolStep> {
        let held_back = self.steps.values_mut().filter(|logged| logged.has_unpublished_result);
        held_back.map(LoggedStep::publish).collect()
    }

    /// Whether any step has yet to end.
    pub fn any_running(&self) -> bool {
        self.steps.values().any(LoggedStep::is_running)
    }

    /// Finds the running step that an approval of `action` is about, among those that have no approval.
    /// It prefers finding nothing to a guess, since the decision will be shown on that step.
    pub fn find_for_approval(&self, action: Option<&Action>) -> Option<String> {
        let candidates: Vec<&ToolStep> = self
            .steps
            .values()
            .filter(|logged| logged.is_running() && !logged.has_approval)
            .map(|logged| &logged.step)
            .collect();
        let text = match action {
            Some(Action::Command(text) | Action::Call { arguments: text, .. }) => Some(text),
            None => None,
        };
        if let Some(text) = text
            && let Some(step) = candidates.iter().find(|step| is_preview_of(&step.preview, text))
        {
            return Some(step.id.clone());
        }
        // With a single candidate, a looser match will do: an approval may wrap the command in a shell, or
        // not name the command at all.
        let [only] = candidates[..] else { return None };
        let fits = text.is_none_or(|text| text.contains(without_ellipsis(&only.preview)));
        fits.then(|| only.id.clone())
    }

    /// Records that the step `id` has an approval, so that a later approval is not paired with it.
    pub fn mark_has_approval(&mut self, id: &str) {
        if let Some(logged) = self.steps.get_mut(id) {
            logged.has_approval = true;
        }
    }
}

impl LoggedStep {
    fn new(id: &str) -> Self {
        Self {
            step: ToolStep {
                id: id.to_owned(),
                name: String::new(),
                status: ToolStatus::Running,
                preview: String::new(),
                arguments: None,
                result: None,
            },
            argument_bytes: 0,
            published_result_bytes: 0,
            has_unpublished_result: false,
            has_approval: false,
        }
    }

    fn is_running(&self) -> bool {
        self.step.status == ToolStatus::Running
    }

    fn result_bytes(&self) -> usize {
        self.step.result.as_ref().map_or(0, String::len)
    }

    /// Returns a copy of the step for the sink, and counts its result as published.
    fn publish(&mut self) -> ToolStep {
        self.published_result_bytes = self.result_bytes();
        self.has_unpublished_result = false;
        self.step.clone()
    }
}

/// Replaces a step's name or preview, unless `reported` is empty. Returns whether it changed.
fn update_label(label: &mut String, reported: &str) -> bool {
    let shortened = shorten(reported, MAX_PREVIEW_CHARS);
    if shortened.is_empty() || *label == shortened {
        return false;
    }
    *label = shortened;
    true
}

/// Whether `preview` is all of `text`, or its start with an ellipsis for the rest.
fn is_preview_of(preview: &str, text: &str) -> bool {
    let start = without_ellipsis(preview);
    let was_cut = start.len() < preview.len();
    preview == text || (was_cut && text.starts_with(start))
}

fn without_ellipsis(preview: &str) -> &str {
    preview.strip_suffix('…').or_else(|| preview.strip_suffix("...")).unwrap_or(preview)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running(commands: &[&str]) -> StepLog {
        let mut log = StepLog::default();
        for (index, command) in commands.iter().enumerate() {
            log.report(&index.to_string(), "bash", None, command);
        }
        log
    }

    #[test]
    fn streamed_output_is_published_a_few_times_and_its_last_state_is_never_lost() {
        for ends in [true, false] {
            let mut log = running(&["make"]);
            let mut published = Vec::new();
            for lines in 1..=1000 {
                published.extend(log.set_details("0", None, Some("line\n".repeat(lines))));
            }
            assert!(published.len() <= 11, "{}", published.len());
            if ends {
                published.extend(log.report("0", "", Some(ToolStatus::Failed), ""));
            }
            published.extend(log.take_unpublished());
            assert_eq!(published.last().unwrap().result, Some("line\n".repeat(1000)));
            assert_eq!(log.take_unpublished(), []);
        }
    }

    #[test]
    fn results_are_cut_short_once_the_turn_has_spent_its_budget() {
        let mut log = StepLog::default();
        let mut kept_bytes = |id: usize, size: usize| {
            log.report(&id.to_string(), "cat", Some(ToolStatus::Completed), "");
            log.set_details(&id.to_string(), None, Some("x".repeat(size))).unwrap().result.unwrap().len()
        };
        for id in 0..8 {
            assert!(
                (RESULT_LIMITS.per_step - 100..=RESULT_LIMITS.per_step).contains(&kept_bytes(id, 2 << 20))
            );
        }
        assert!((1000..=SHORT_EXCERPT_BYTES).contains(&kept_bytes(8, 2 << 20)));
        assert_eq!(kept_bytes(9, 100), 100);
        let total: usize = (10..3000).map(|id| kept_bytes(id, 4000)).sum();
        assert!(total < SHORT_EXCERPTS_TOTAL_BYTES + 3000 * 48);
    }

    #[test]
    fn an_approval_is_paired_with_the_step_that_has_its_command_and_never_by_a_guess() {
        let cases = [
            (&["ls", "rm -r tools"][..], Some("rm -r tools"), Some("1")),
            (&["ls", "rm -r t..."], Some("rm -r tools"), Some("1")),
            (&["ls", "make"], Some("rm -r tools"), None),
            (&["make"], Some("sh -c make"), Some("0")),
            (&["make"], Some("rm -r tools"), None),
            (&["make"], None, Some("0")),
            (&["ls", "make"], None, None),
        ];
        for (steps, command, expected) in cases {
            let found = running(steps).find_for_approval(command.map(Action::from).as_ref());
            assert_eq!(found.as_deref(), expected, "{steps:?} {command:?}");
        }

        let mut twice = running(&["make", "make"]);
        twice.mark_has_approval("0");
        assert_eq!(twice.find_for_approval(Some(&"make".into())).as_deref(), Some("1"));
    }
}
