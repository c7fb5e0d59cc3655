//! Converts LaTeX formulas to MathML, which browsers lay out without a script.

use std::sync::LazyLock;

use math_core::{LatexToMathML, MathCoreConfig, MathDisplay};

use super::escape::escape;

const MAX_FORMULA_BYTES: usize = 4096;
/// The most groups, commands, subscripts and superscripts in a formula. The converter may recurse at each, so
/// this bounds its stack.
const MAX_RECURSION_POINTS: usize = 1000;

/// Returns the MathML of a formula, or its source as code if it is too large or cannot be converted.
pub fn typeset(latex: &str, is_block: bool) -> String {
    static CONVERTER: LazyLock<LatexToMathML> = LazyLock::new(|| {
        // Models often put their result in `\boxed`, which the converter does not support.
        let macros = vec![("boxed".into(), r"\underline{#1}".into())];
        LatexToMathML::new(MathCoreConfig { macros, ..Default::default() }).expect("the macro is a literal")
    });
    let as_source = || format!("<code>{}</code>", escape(latex.trim()));
    if latex.len() > MAX_FORMULA_BYTES || latex.matches(['{', '\\', '^', '_']).count() > MAX_RECURSION_POINTS
    {
        return as_source();
    }
    let display = if is_block { MathDisplay::Block } else { MathDisplay::Inline };
    match CONVERTER.convert_with_local_state(latex, display) {
        // The page's content security policy forbids inline styles. Its style sheet has rules for the
        // `data-style` values that align a formula.
        Ok(converted) if has_only_mathml_tags(&converted.mathml) => {
            converted.mathml.replace(" style=\"", " data-style=\"")
        }
        _ => as_source(),
    }
}

/// Whether every tag begins with `m`, as MathML's tags do. The converter does not escape the argument of
/// `\operatorname`, so a formula could bring in other tags.
fn has_only_mathml_tags(markup: &str) -> bool {
    markup.split('<').skip(1).all(|tag| tag.trim_start_matches('/').starts_with('m'))
}
