//! LaTeX as MathML, which browsers lay out themselves.

use std::sync::LazyLock;

use math_core::{LatexToMathML, MathCoreConfig, MathDisplay};

use super::escape;

const LONGEST: usize = 4096;
/// The converter may recurse at each group, command and script, so this bounds its stack.
const MAX_PARTS: usize = 1000;

/// A formula that cannot be typeset is shown as its source.
pub fn typeset(latex: &str, display: bool) -> String {
    static CONVERTER: LazyLock<LatexToMathML> = LazyLock::new(|| {
        // Models often end in `\boxed`, which the converter lacks.
        let macros = vec![("boxed".into(), r"\underline{#1}".into())];
        LatexToMathML::new(MathCoreConfig { macros, ..Default::default() }).expect("the macro is a literal")
    });
    let display = if display { MathDisplay::Block } else { MathDisplay::Inline };
    // It does not escape an operator's name. Every tag of MathML begins with `m`.
    let is_math =
        |markup: &str| markup.split('<').skip(1).all(|tag| tag.trim_start_matches('/').starts_with('m'));
    let is_modest = latex.len() <= LONGEST && latex.matches(['{', '\\', '^', '_']).count() <= MAX_PARTS;
    match is_modest.then(|| CONVERTER.convert_with_local_state(latex, display)) {
        // The page allows no inline styles. Its sheet knows those that align a formula.
        Some(Ok(converted)) if is_math(&converted.mathml) => {
            converted.mathml.replace(" style=\"", " data-style=\"")
        }
        _ => format!("<code>{}</code>", escape(latex.trim())),
    }
}
