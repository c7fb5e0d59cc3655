//! Code blocks, coloured by class.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxReference, SyntaxSet};

use super::{escape, push_escaped};

/// The grammars' patterns take quadratic time on minified code.
const LONGEST_LINE: usize = 1000;
const TIME_PER_TEXT: Duration = Duration::from_secs(2);
const CACHE_BYTES: u64 = 8 << 20;
/// Lines come in groups, so that a browser lays out only the group that has changed.
const GROUP: usize = 40;

static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);

/// The first that fits the innermost scope gives the class.
static CLASSES: LazyLock<Vec<(Scope, &str)>> = LazyLock::new(|| {
    let classes = [
        ("comment", "comment"),
        ("entity.name.function", "function"),
        ("support.function", "function"),
        ("variable.function", "function"),
        ("entity", "type"),
        ("support.type", "type"),
        ("support.class", "type"),
        ("string", "string"),
        ("constant", "constant"),
        ("keyword", "keyword"),
        ("storage", "keyword"),
        ("markup.inserted", "added"),
        ("markup.deleted", "removed"),
    ];
    classes.into_iter().filter_map(|(scope, class)| Some((Scope::new(scope).ok()?, class))).collect()
});

/// The time that one text may still spend on colours. Past it, code is plain.
pub struct Budget(Instant);

impl Budget {
    pub fn new() -> Self {
        Self(Instant::now() + TIME_PER_TEXT)
    }

    fn is_spent(&self) -> bool {
        Instant::now() > self.0
    }
}

#[derive(Clone)]
struct Size;

impl Weighter<(String, String), Arc<str>> for Size {
    fn weight(&self, (_, code): &(String, String), html: &Arc<str>) -> u64 {
        (code.len() + html.len() + 200) as u64
    }
}

/// A block is asked for again while the list round it grows, when its answer ends, and by each viewer.
pub fn block(info: &str, code: &str, budget: &Budget) -> String {
    static COLOURED: LazyLock<Cache<(String, String), Arc<str>, Size>> =
        LazyLock::new(|| Cache::with_weighter(2000, CACHE_BYTES, Size));
    let language =
        info.split([' ', ',', ':', '{']).next().filter(|name| name.len() <= 32).unwrap_or_default();
    let key = (language.to_lowercase(), code.to_owned());
    let lines = COLOURED.get(&key).unwrap_or_else(|| {
        let lines = Arc::<str>::from(colour(syntax(&key.0), code, budget));
        if !budget.is_spent() {
            COLOURED.insert(key, lines.clone());
        }
        lines
    });
    format!("<pre data-language=\"{}\"><code>{lines}</code></pre>\n", escape(language))
}

fn syntax(language: &str) -> Option<&'static SyntaxReference> {
    let token = match language {
        "" => return None,
        "shell" | "console" => "bash",
        "jsx" => "tsx",
        "csharp" => "cs",
        "golang" => "go",
        other => other,
    };
    SYNTAXES.find_syntax_by_token(token)
}

fn colour(syntax: Option<&SyntaxReference>, code: &str, budget: &Budget) -> String {
    let mut parser = syntax.map(|syntax| (ParseState::new(syntax), ScopeStack::new()));
    let mut html = String::with_capacity(code.len() * 2);
    for group in code.split_inclusive('\n').collect::<Vec<_>>().chunks(GROUP) {
        html += "<span class=\"lines\">";
        for line in group {
            parser.take_if(|_| line.len() > LONGEST_LINE || budget.is_spent());
            let runs = parser.as_mut().and_then(|(state, scopes)| runs(state, scopes, line));
            for (class, text) in runs.unwrap_or_else(|| vec![(None, (*line).into())]) {
                match class {
                    Some(class) => html += &format!("<span class=\"{class}\">{}</span>", escape(&text)),
                    None => push_escaped(&mut html, &text),
                }
            }
        }
        html += "</span>";
    }
    html
}

fn runs(
    state: &mut ParseState,
    scopes: &mut ScopeStack,
    line: &str,
) -> Option<Vec<(Option<&'static str>, String)>> {
    let mut runs: Vec<(_, String)> = Vec::new();
    for (text, change) in ScopeRegionIterator::new(&state.parse_line(line, &SYNTAXES).ok()?, line) {
        scopes.apply(change).ok()?;
        let class_of = |scope: &Scope| CLASSES.iter().find(|(prefix, _)| prefix.is_prefix_of(*scope));
        let class = scopes.as_slice().iter().rev().find_map(class_of).map(|(_, class)| *class);
        match runs.last_mut() {
            Some((last, run)) if *last == class || text.is_empty() => run.push_str(text),
            _ if text.is_empty() => {}
            _ => runs.push((class, text.into())),
        }
    }
    Some(runs)
}
