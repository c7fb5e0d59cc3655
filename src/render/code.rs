//! Syntax highlighting for code blocks. The HTML has only CSS classes, and the page's style sheet gives them
//! their colours.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use syntect::easy::ScopeRegionIterator;
use syntect::parsing::{ParseState, Scope, ScopeStack, SyntaxReference, SyntaxSet};

use super::escape::{escape, push_escaped};

/// A longer line ends the highlighting, because the grammars' patterns take quadratic time on minified code.
const MAX_LINE_BYTES: usize = 1000;
/// How long the code blocks of one text may take to highlight, in all.
const HIGHLIGHT_TIME: Duration = Duration::from_secs(2);
/// A longer first word after the fence is not taken for the name of a language.
const MAX_LANGUAGE_BYTES: usize = 32;
/// The size of the cache of highlighted blocks.
const CACHE_BYTES: u64 = 8 << 20;
const EXPECTED_CACHE_ENTRIES: usize = 2000;
/// Roughly the bytes that a cache entry takes besides its code and HTML.
const CACHE_ENTRY_OVERHEAD: usize = 200;
/// Lines are wrapped in groups of this size, so that a browser lays out only the group that has changed.
const LINES_PER_GROUP: usize = 40;

/// The grammars of all languages, from the `two_face` crate, in the form that expects each line to keep its newline.
static SYNTAXES: LazyLock<SyntaxSet> = LazyLock::new(two_face::syntax::extra_newlines);

/// The CSS class for each prefix of a grammar's scope names. The first prefix that matches applies.
///
/// A *scope* is a grammar's label for a stretch of code, such as `string.quoted.double`.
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

/// The time that one text may spend on highlighting. Once it is spent, the remaining code is plain.
pub struct HighlightBudget {
    deadline: Instant,
}

impl HighlightBudget {
    pub fn new() -> Self {
        Self { deadline: Instant::now() + HIGHLIGHT_TIME }
    }

    fn is_spent(&self) -> bool {
        Instant::now() > self.deadline
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct CacheKey {
    language: String,
    code: String,
}

/// Makes the cache count its entries by their size in bytes.
#[derive(Clone)]
struct ByteWeighter;

impl Weighter<CacheKey, Arc<str>> for ByteWeighter {
    fn weight(&self, key: &CacheKey, html: &Arc<str>) -> u64 {
        (key.code.len() + html.len() + CACHE_ENTRY_OVERHEAD) as u64
    }
}

/// Renders a code block. `info` is the text after the opening fence, which starts with the language.
///
/// The result is cached, because the same block is rendered again while a Markdown list that contains it is streaming,
/// when its answer ends, and for each person who reads it.
pub fn block(info: &str, code: &str, budget: &HighlightBudget) -> String {
    static HIGHLIGHTED: LazyLock<Cache<CacheKey, Arc<str>, ByteWeighter>> =
        LazyLock::new(|| Cache::with_weighter(EXPECTED_CACHE_ENTRIES, CACHE_BYTES, ByteWeighter));
    let language = info
        .split([' ', ',', ':', '{'])
        .next()
        .filter(|name| name.len() <= MAX_LANGUAGE_BYTES)
        .unwrap_or_default();
    let key = CacheKey { language: language.to_lowercase(), code: code.to_owned() };
    let lines = HIGHLIGHTED.get(&key).unwrap_or_else(|| {
        let lines = Arc::<str>::from(highlight(find_syntax(&key.language), code, budget));
        // Do not cache a block whose highlighting may have been cut short.
        if !budget.is_spent() {
            HIGHLIGHTED.insert(key, lines.clone());
        }
        lines
    });
    format!("<pre data-language=\"{}\"><code>{lines}</code></pre>\n", escape(language))
}

/// Finds the grammar for a language. Models use a few names that the grammars do not know.
fn find_syntax(language: &str) -> Option<&'static SyntaxReference> {
    let name = match language {
        "" => return None,
        "shell" | "console" => "bash",
        "jsx" => "tsx",
        "csharp" => "cs",
        "golang" => "go",
        other => other,
    };
    SYNTAXES.find_syntax_by_token(name)
}

/// Returns the HTML of the lines of `code`. From the first line that is too long, or once the budget is spent,
/// the rest is plain.
fn highlight(syntax: Option<&SyntaxReference>, code: &str, budget: &HighlightBudget) -> String {
    let mut parser = syntax.map(LineParser::new);
    let mut html = String::with_capacity(code.len() * 2);
    let lines: Vec<&str> = code.split_inclusive('\n').collect();
    for group in lines.chunks(LINES_PER_GROUP) {
        html += "<span class=\"lines\">";
        for line in group {
            if parser.is_some() && (line.len() > MAX_LINE_BYTES || budget.is_spent()) {
                parser = None;
            }
            let Some(spans) = parser.as_mut().and_then(|parser| parser.parse(line)) else {
                push_escaped(&mut html, line);
                continue;
            };
            for Span { class, text } in spans {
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

/// A stretch of a line that has one CSS class, or none.
struct Span {
    class: Option<&'static str>,
    text: String,
}

/// Parses the lines of one code block, in order. It keeps what earlier lines left open, such as a comment.
struct LineParser {
    state: ParseState,
    scopes: ScopeStack,
}

impl LineParser {
    fn new(syntax: &SyntaxReference) -> Self {
        Self { state: ParseState::new(syntax), scopes: ScopeStack::new() }
    }

    /// Splits the next line into spans. Returns `None` if the grammar fails on that line.
    fn parse(&mut self, line: &str) -> Option<Vec<Span>> {
        let scope_changes = self.state.parse_line(line, &SYNTAXES).ok()?;
        let mut spans: Vec<Span> = Vec::new();
        for (text, change) in ScopeRegionIterator::new(&scope_changes, line) {
            self.scopes.apply(change).ok()?;
            if text.is_empty() {
                continue;
            }
            let class = self.current_class();
            match spans.last_mut() {
                Some(last) if last.class == class => last.text.push_str(text),
                _ => spans.push(Span { class, text: text.into() }),
            }
        }
        Some(spans)
    }

    /// The class of the innermost open scope that has a class.
    fn current_class(&self) -> Option<&'static str> {
        for &scope in self.scopes.as_slice().iter().rev() {
            if let Some((_, class)) = CLASSES.iter().find(|(prefix, _)| prefix.is_prefix_of(scope)) {
                return Some(class);
            }
        }
        None
    }
}
