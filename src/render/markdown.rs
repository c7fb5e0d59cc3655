//! Parses Markdown, separates the finished blocks of a growing text from the rest, and renders both as HTML.
//!
//! A *growing* text is one that is still streaming. Its *settled* blocks are those that more text cannot change, and
//! the rest are *open*. A *node* here is a node of the syntax tree from comrak, the Markdown parser.

use comrak::arena_tree::NodeEdge;
use comrak::nodes::NodeValue;
use comrak::{Arena, Node, Options};
use serde::Serialize;
use utoipa::ToSchema;

use super::escape::escape;
use super::{code, math, sanitise};

/// A text that is over any of these three limits is shown as plain text, which bounds the work for it.
const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 100_000;

#[derive(Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Rendering {
    /// The blocks that more text cannot change.
    pub(super) html: String,
    /// How much of the text they stand for, in UTF-16 code units. Send only the rest next time.
    pub(super) settled: usize,
    /// The blocks that more text may change. Empty unless the text is `growing`.
    pub(super) open: String,
}

/// Renders `text`. `growing` says that more text will follow, as while an answer streams. The blocks that may
/// still change are then returned separately, so that a client needs to send only their text again.
pub fn render(text: &str, growing: bool) -> Rendering {
    if text.len() > MAX_TEXT_BYTES {
        return render_as_plain_text(text);
    }
    let arena = Arena::new();
    let options = options(growing);
    let root = comrak::parse_document(&arena, text, &options);
    let has_too_many_nodes = root.descendants().nth(MAX_NODES).is_some();
    if has_too_many_nodes || depth(root) > MAX_DEPTH {
        return render_as_plain_text(text);
    }

    // Move the blocks that may still change into a document of their own.
    let open_root = arena.alloc(NodeValue::Document.into());
    let mut settled_bytes = if growing { 0 } else { text.len() };
    if growing && let Some((first_open, offset)) = first_open_block(root, text) {
        let open_blocks: Vec<_> = first_open.following_siblings().collect();
        for block in open_blocks {
            open_root.append(block);
        }
        settled_bytes = offset;
    }
    // The time that all the code blocks of this text may take to highlight.
    let budget = code::HighlightBudget::new();
    Rendering {
        html: to_html(root, &options, &budget),
        settled: text[..settled_bytes].encode_utf16().count(),
        open: to_html(open_root, &options, &budget),
    }
}

fn render_as_plain_text(text: &str) -> Rendering {
    Rendering { html: plain_paragraph(text), settled: text.encode_utf16().count(), open: String::new() }
}

/// A paragraph that shows `text` exactly as it was written.
fn plain_paragraph(text: &str) -> String {
    format!("<p class=\"plain\">{}</p>", escape(text))
}

fn options(growing: bool) -> Options<'static> {
    let mut options = Options::default();
    let extension = &mut options.extension;
    extension.table = true;
    extension.strikethrough = true;
    extension.autolink = true;
    extension.tasklist = true;
    extension.math_dollars = true;
    extension.math_dollars_block = true;
    extension.math_latex = true;
    extension.math_latex_block = true;
    extension.cjk_friendly_emphasis = true;
    // A footnote and its reference are in different blocks, so they can be paired only in the whole text.
    extension.footnotes = !growing;
    // HTML in the text is shown as text, and each newline is a line break.
    options.render.escape = true;
    options.render.hardbreaks = true;
    options
}

/// The deepest nesting under `root`. This does not recurse, so deep nesting cannot overflow the stack.
fn depth(root: Node) -> usize {
    let mut depth = 0;
    let mut deepest = 0;
    for edge in root.traverse() {
        match edge {
            NodeEdge::Start(_) => depth += 1,
            NodeEdge::End(_) => depth -= 1,
        }
        deepest = deepest.max(depth);
    }
    deepest
}

/// Returns the first top-level block that more text could change, and the byte offset at which it starts.
///
/// That is usually the last block. But a block that starts on the unfinished last line may yet become part of
/// the block before it, and a table that directly follows a paragraph may turn back into that paragraph's end.
fn first_open_block<'a>(root: Node<'a>, text: &str) -> Option<(Node<'a>, usize)> {
    let line_starts = line_starts(text);
    for block in root.reverse_children() {
        // Comrak numbers lines from 1.
        let line = block.data().sourcepos.start.line;
        let starts_on_finished_line = line < line_starts.len();
        let is_table = matches!(block.data().value, NodeValue::Table(_));
        let touches_previous =
            block.previous_sibling().is_some_and(|previous| previous.data().sourcepos.end.line + 1 >= line);
        if starts_on_finished_line && !(is_table && touches_previous) {
            let offset = line_starts.get(line.checked_sub(1)?)?;
            return Some((block, *offset));
        }
    }
    // No block is settled yet, so the whole text is open.
    Some((root.first_child()?, 0))
}

/// The byte offset of each line. A line ends with `\n`, `\r` or `\r\n`.
fn line_starts(text: &str) -> Vec<usize> {
    let mut starts = vec![0];
    for (at, _) in text.match_indices(['\n', '\r']) {
        if !text[at..].starts_with("\r\n") {
            starts.push(at + 1);
        }
    }
    starts
}

/// Renders the document `root`, after replacing its code, math, HTML and image nodes with safe forms.
fn to_html<'a>(root: Node<'a>, options: &Options, budget: &code::HighlightBudget) -> String {
    if root.first_child().is_none() {
        return String::new();
    }
    for node in root.descendants() {
        let is_in_link =
            || node.ancestors().skip(1).any(|outer| matches!(outer.data().value, NodeValue::Link(_)));
        let replacement = match &node.data().value {
            NodeValue::CodeBlock(block) => NodeValue::Raw(code::block(&block.info, &block.literal, budget)),
            NodeValue::Math(formula) => NodeValue::Raw(math::typeset(&formula.literal, formula.display_math)),
            NodeValue::MathBlock(formula) => NodeValue::Raw(math::typeset(&formula.literal, true)),
            // `<br>` is the one tag that is kept, since there is no other way to break a line in a table.
            NodeValue::HtmlInline(tag) if ["<br>", "<br/>", "<br />"].contains(&&**tag) => {
                NodeValue::Raw("<br>".into())
            }
            NodeValue::HtmlBlock(block) => NodeValue::Raw(plain_paragraph(block.literal.trim_end())),
            // An image would load from any address, so it becomes a link. Links cannot nest, so inside a link only its
            // description is kept, in italics. An image with no description shows its address.
            NodeValue::Image(_) if is_in_link() => NodeValue::Emph(Default::default()),
            NodeValue::Image(link) if node.first_child().is_none() => {
                NodeValue::Raw(format!("<a href=\"{0}\">{0}</a>", escape(&link.url)))
            }
            NodeValue::Image(link) => NodeValue::Link(link.clone()),
            _ => continue,
        };
        node.data_mut().value = replacement;
    }
    let mut html = String::new();
    let _ = comrak::format_html(root, options, &mut html);
    sanitise::clean(&html)
}
