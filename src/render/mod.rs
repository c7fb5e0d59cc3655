//! Turns Markdown from a model into HTML that is safe in a page. Nothing here runs unless a client asks.
//!
//! The text is hostile. HTML in it stays text, an image becomes a link, and the sanitiser has the last word.

mod code;
mod math;
mod sanitise;

use std::fmt::Write;

use comrak::arena_tree::NodeEdge;
use comrak::nodes::NodeValue;
use comrak::{Arena, Node, Options};
use serde::Serialize;
use utoipa::ToSchema;

/// Text past any of these is shown as it was written.
const LONGEST: usize = 1 << 20;
const DEEPEST: usize = 64;
const MAX_NODES: usize = 100_000;

#[derive(Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Rendering {
    /// The blocks that more text cannot change.
    html: String,
    /// How much of the text they stand for, in UTF-16 code units. Send only the rest next time.
    settled: usize,
    /// The blocks that more text may change. Empty unless the text is `growing`.
    open: String,
}

pub fn render(text: &str, growing: bool) -> Rendering {
    let (arena, options) = (Arena::new(), options(growing));
    let root = (text.len() <= LONGEST).then(|| comrak::parse_document(&arena, text, &options));
    let Some(root) =
        root.filter(|&root| root.descendants().nth(MAX_NODES).is_none() && depth(root) <= DEEPEST)
    else {
        let html = format!("<p class=\"plain\">{}</p>", escape(text));
        return Rendering { html, settled: text.encode_utf16().count(), open: String::new() };
    };
    let (open, start) =
        (arena.alloc(NodeValue::Document.into()), if growing { open_from(root, text) } else { None });
    if let Some((first, _)) = start {
        first.following_siblings().collect::<Vec<_>>().into_iter().for_each(|block| open.append(block));
    }
    let settled = start.map_or(if growing { 0 } else { text.len() }, |(_, offset)| offset);
    let budget = code::Budget::new();
    Rendering {
        html: to_html(root, &options, &budget),
        settled: text[..settled].encode_utf16().count(),
        open: to_html(open, &options, &budget),
    }
}

fn options(growing: bool) -> Options<'static> {
    let mut options = Options::default();
    let extension = &mut options.extension;
    (extension.table, extension.strikethrough, extension.autolink, extension.tasklist) =
        (true, true, true, true);
    (extension.math_dollars, extension.math_dollars_block) = (true, true);
    (extension.math_latex, extension.math_latex_block) = (true, true);
    extension.cjk_friendly_emphasis = true;
    // A note and its mark are in different blocks, so they can be paired only in the whole text.
    extension.footnotes = !growing;
    (options.render.escape, options.render.hardbreaks) = (true, true);
    options
}

fn depth(root: Node) -> usize {
    let depths = root.traverse().scan(0, |depth, edge| {
        *depth = if let NodeEdge::Start(_) = edge { *depth + 1 } else { *depth - 1 };
        Some(*depth)
    });
    depths.max().unwrap_or_default()
}

/// The first block that may still change, and its offset. Half a line may yet join the block before it.
fn open_from<'a>(root: Node<'a>, text: &str) -> Option<(Node<'a>, usize)> {
    let breaks = text.match_indices(['\n', '\r']).filter(|&(at, _)| !text[at..].starts_with("\r\n"));
    let starts: Vec<_> = [0].into_iter().chain(breaks.map(|(at, _)| at + 1)).collect();
    let line = |block: Node| block.data().sourcepos.start.line;
    // A table begins as the end of a paragraph, and may turn back into that.
    let stands_alone = |block: Node| {
        let touches = |before: Node| before.data().sourcepos.end.line + 1 >= line(block);
        !matches!(block.data().value, NodeValue::Table(_)) || !block.previous_sibling().is_some_and(touches)
    };
    match root.reverse_children().find(|&block| line(block) < starts.len() && stands_alone(block)) {
        Some(block) => Some((block, *starts.get(line(block).checked_sub(1)?)?)),
        None => Some((root.first_child()?, 0)),
    }
}

fn to_html<'a>(root: Node<'a>, options: &Options, budget: &code::Budget) -> String {
    if root.first_child().is_none() {
        return String::new();
    }
    for node in root.descendants() {
        let is_in_link =
            || node.ancestors().skip(1).any(|outer| matches!(outer.data().value, NodeValue::Link(_)));
        let new = match &node.data().value {
            NodeValue::CodeBlock(block) => NodeValue::Raw(code::block(&block.info, &block.literal, budget)),
            NodeValue::Math(formula) => NodeValue::Raw(math::typeset(&formula.literal, formula.display_math)),
            NodeValue::MathBlock(formula) => NodeValue::Raw(math::typeset(&formula.literal, true)),
            // The only way to break a line in a table.
            NodeValue::HtmlInline(tag) if ["<br>", "<br/>", "<br />"].contains(&&**tag) => {
                NodeValue::Raw("<br>".into())
            }
            NodeValue::HtmlBlock(block) => {
                NodeValue::Raw(format!("<p class=\"plain\">{}</p>", escape(block.literal.trim_end())))
            }
            NodeValue::Image(_) if is_in_link() => NodeValue::Emph(Default::default()),
            NodeValue::Image(link) if node.first_child().is_none() => {
                NodeValue::Raw(format!("<a href=\"{0}\">{0}</a>", escape(&link.url)))
            }
            NodeValue::Image(link) => NodeValue::Link(link.clone()),
            _ => continue,
        };
        node.data_mut().value = new;
    }
    let mut html = String::new();
    let _ = comrak::format_html(root, options, &mut html);
    sanitise::clean(&html)
}

fn escape(text: &str) -> String {
    let mut html = String::with_capacity(text.len());
    push_escaped(&mut html, text);
    html
}

fn push_escaped(html: &mut impl Write, text: &str) {
    let _ = comrak::html::escape(html, text);
}

#[cfg(test)]
mod tests;
