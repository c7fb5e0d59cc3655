//! Shell commands as text for people to read or paste. Nothing here runs a command.

use serde::Deserialize;
use serde_json::Value;

/// Joins `words` into a shell command. Each is quoted, since it may come from the agent. Returns `None` if
/// a word cannot be quoted.
pub fn shell(words: &[&str]) -> Option<String> {
    shlex::try_join(words.iter().copied()).ok()
}

/// The command that reopens `session` in a coding agent's own interface. `agent` is any name that mentions
/// the program, such as `claude-code-acp`.
pub fn resume_command(agent: &str, session: &str) -> Option<String> {
    const PROGRAMS_AND_FLAGS: [[&str; 2]; 5] = [
        ["codex", "resume"],
        ["claude", "--resume"],
        ["gemini", "--resume"],
        ["opencode", "--session"],
        ["pi", "--session-id"],
    ];
    let [program, flag] = PROGRAMS_AND_FLAGS.into_iter().find(|[program, _]| mentions(agent, program))?;
    shell(&[program, flag, session])
}

/// Whether `text` contains `word` as a whole word, in any case.
pub fn mentions(text: &str, word: &str) -> bool {
    text.split(|c: char| !c.is_alphanumeric()).any(|candidate| candidate.eq_ignore_ascii_case(word))
}

/// A shell tool's arguments. Agents differ in which of these two names they use for the command.
#[derive(Deserialize)]
struct ShellArguments {
    command: Option<CommandLine>,
    cmd: Option<CommandLine>,
}

/// A command as one string, or as a program followed by its arguments.
#[derive(Deserialize)]
#[serde(untagged)]
enum CommandLine {
    Text(String),
    Words(Vec<String>),
}

/// Describes a tool call by its command, or else by all of its `arguments`. Empty if it has none.
pub fn preview(arguments: &Value) -> String {
    if arguments.as_object().is_none_or(|fields| fields.is_empty()) {
        return String::new();
    }
    command_in(arguments).unwrap_or_else(|| with_sorted_keys(arguments).to_string())
}

/// Copies `arguments` with the keys of every object sorted. Grants compare arguments as text, which must
/// not depend on the order in which the model wrote them.
pub fn with_sorted_keys(arguments: &Value) -> Value {
    let mut sorted = arguments.clone();
    sorted.sort_all_objects();
    sorted
}

/// The shell command among a tool's `arguments`, if there is one.
fn command_in(arguments: &Value) -> Option<String> {
    let ShellArguments { command, cmd } = ShellArguments::deserialize(arguments).ok()?;
    match command.or(cmd)? {
        CommandLine::Text(command) => Some(command),
        CommandLine::Words(words) => shlex::try_join(words.iter().map(String::as_str)).ok(),
    }
}
