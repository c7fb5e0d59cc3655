//! The allow-list of tags, attributes and URL schemes in rendered HTML. Nothing on it can run a script, load
//! a resource or take input.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use ammonia::{Builder, UrlRelative};

const TAGS: &str = "a blockquote br code del em h1 h2 h3 h4 h5 h6 hr li ol p pre section span strong sup table tbody td th thead tr ul";
const MATH_TAGS: &str = "math mi mn mo mrow mspace mtext msub msup msubsup mover munder munderover mfrac msqrt mroot \
                         mstyle mtable mtr mtd mpadded mphantom menclose mmultiscripts mprescripts";
const MATH_ATTRIBUTES: &str = "display displaystyle scriptlevel mathvariant stretchy symmetric largeop movablelimits form \
                               lspace rspace minsize maxsize width linethickness accent accentunder notation data-style";
/// The classes that syntax highlighting uses.
const CLASSES: &str = "lines comment function type string constant keyword added removed";

/// Removes everything from `html` that is not on the allow-list.
pub fn clean(html: &str) -> String {
    static CLEANER: LazyLock<Builder> = LazyLock::new(|| {
        let words = |list: &'static str| list.split_whitespace().collect::<HashSet<_>>();
        let html_attributes =
            [("a", "href"), ("ol", "start"), ("pre", "data-language"), ("td", "align"), ("th", "align")];
        let math_attributes = MATH_TAGS.split_whitespace().map(|tag| (tag, MATH_ATTRIBUTES));
        let attributes = html_attributes.into_iter().chain(math_attributes);
        let mut cleaner = Builder::empty();
        cleaner
            // `|` is the union of the two sets.
            .tags(&words(TAGS) | &words(MATH_TAGS))
            .generic_attributes(HashSet::new())
            .tag_attributes(attributes.map(|(tag, list)| (tag, words(list))).collect())
            // `plain` marks a paragraph that shows its text exactly as it was written.
            .allowed_classes(HashMap::from([("span", words(CLASSES)), ("p", words("plain"))]))
            .url_schemes(words("http https mailto"))
            .url_relative(UrlRelative::Deny)
            .link_rel(Some("noopener noreferrer nofollow"))
            .set_tag_attribute_value("a", "target", "_blank");
        cleaner
    });
    // Show a task list's checkboxes as characters. These tags cannot come from the model's text, since HTML
    // in that has been escaped.
    let html = html
        .replace("<input type=\"checkbox\" disabled=\"\" />", "☐")
        .replace("<input type=\"checkbox\" checked=\"\" disabled=\"\" />", "☑");
    CLEANER.clean(&html).to_string()
}
