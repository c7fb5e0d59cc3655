//! Tests of rendering: examples, and properties that must hold for any text.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use regex::Regex;

use super::render;

/// Asserts that the HTML for `text` contains each of `wanted`.
#[track_caller]
fn check(text: &str, wanted: &[&str]) {
    let html = render(text, false).html;
    for part in wanted {
        assert!(html.contains(part), "{part} is missing from {html}");
    }
}

#[test]
fn tables_code_and_math_are_rendered() {
    check("| a |\n|--:|\n| 1<br>2 |", &["<td align=\"right\">1<br>"]);
    check(
        "```rust\nfn main() {} // hi\n```",
        &["data-language=\"rust\"", "class=\"keyword\">fn", "class=\"comment\">// hi"],
    );
    check(r"$x^2$, \(a<b\) and $\boxed{4}$", &["<msup>", "&lt;</mo>", "<mn>4</mn>"]);
    check("$$\na\n=\nb\n$$", &["<math display=\"block\">"]);
    check("- [x] done\n- [ ] not", &["☑ done", "☐ not"]);
    check("**注意：**这里", &["<strong>"]);
}

#[test]
fn what_cannot_be_rendered_is_kept_as_text() {
    check("A Vec<T> costs $5 or $10.", &["Vec&lt;T&gt; costs $5 or $10."]);
    check("So[^1].\n\n[^1]: Ibid.", &["<sup>", "Ibid."]);
    check("<div>\nboxed\n</div>", &["&lt;div&gt;\nboxed"]);
    check(r"$\nosuch{x}$", &[r"<code>\nosuch{x}</code>"]);
    check(r"$\operatorname{<i>}$", &[r"<code>\operatorname{&lt;i&gt;}</code>"]);
    check(
        "![a cat](https://example.com/cat.png)",
        &["<a href=\"https://example.com/cat.png\"", ">a cat</a>"],
    );
    check(&format!("{} deep", ">".repeat(100_000)), &["&gt; deep"]);
}

/// Pieces of text that try to run a script, load something, or link into the app.
const HOSTILE: &[&str] = &[
    "<script>alert(1)</script>",
    "<img src=x onerror=alert(1)>",
    "![x](https://example.com/leak)",
    "[x](javascript:alert(1))",
    "[x](JaVa&#9;script:alert(1))",
    "[x](data:text/html,a)",
    "[x](/api/me)",
    "<javascript:alert(1)>",
    r"$\operatorname{<img src=x onerror=alert(1)>}$",
    r"$\text{</math><script>}$",
    r"$\href{javascript:a}{b}$",
    "```\"><script>\n",
    "<style>*{}</style>",
    "<form><button>Approve",
];
/// Pieces of text that start, continue or end Markdown blocks.
const BLOCKS: &[&str] = &[
    "word ",
    "**bold** ",
    "😀",
    "\n",
    "\n\n",
    "\r\n",
    "\r",
    "# Head\n",
    "- item\n",
    "1. one\n",
    "  ",
    "    ",
    "> ",
    "```\n",
    "~~~py\n",
    "| a | b |\n",
    "|-|-|\n",
    "---\n",
    "===\n",
    "$$\n",
    "$x$",
    "`",
    "<div>\n",
    "-",
    "2",
    "|",
];

/// Generates texts by joining random `pieces`.
fn texts(pieces: Vec<&'static str>) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(pieces), 0..24).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_text_yields_anything_that_runs_loads_or_leads_into_the_app(text in texts([HOSTILE, BLOCKS].concat())) {
        static UNSAFE: std::sync::LazyLock<Regex> = std::sync::LazyLock::new(|| {
            Regex::new(r#"<(script|img|style|form|button|input)|<[a-z]+( [a-z-]+="[^"]*")* (on[a-z]+|src|style|id)=|<a href="(/|data:|(?i)java)"#).unwrap()
        });
        let html = render(&text, false).html;
        prop_assert!(!UNSAFE.is_match(&html), "{html}");
    }

    #[test]
    fn no_text_makes_it_panic(text in r"(\PC|[\n\r\t\x00 $`*_|<>#\[\]()^{}&\\-]|\\(frac|sqrt|left|begin\{matrix\}|text)){0,120}", growing: bool) {
        prop_assert!(render(&text, growing).settled <= text.encode_utf16().count());
    }

    #[test]
    fn a_text_rendered_as_it_grows_ends_as_it_would_whole(text in texts(BLOCKS.into())) {
        let mut html = String::new();
        let mut rest = String::new();
        for next in text.chars() {
            rest.push(next);
            let piece = render(&rest, true);
            html += &piece.html;
            rest = String::from_utf16(&rest.encode_utf16().skip(piece.settled).collect::<Vec<_>>()).unwrap();
        }
        html += &render(&rest, false).html;
        prop_assert_eq!(html.replace('\n', ""), render(&text, false).html.replace('\n', ""));
    }
}

#[test]
fn a_growing_text_leaves_only_its_last_block_open() {
    let rendering = render("Ünë 😀\n\nTwo\nand", true);
    assert_eq!((&*rendering.html, rendering.settled), ("<p>Ünë 😀</p>\n", 8));
    assert_eq!(rendering.open, "<p>Two<br>\nand</p>\n");
}
