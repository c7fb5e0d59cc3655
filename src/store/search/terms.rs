//! The form in which text is compared, and the terms under which it is indexed.

use rustc_hash::FxHashSet;
use unicode_normalization::UnicodeNormalization;

/// More terms narrow a search no further, and each costs a look-up.
const MOST_QUERY_TERMS: usize = 12;

/// Without case, accents or differences of width. Punctuation stays as it is.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let unaccented = text.nfkd().filter(|c| !('\u{300}'..='\u{36f}').contains(c)).nfc();
    // Going through upper case first makes "ß" equal "ss", and a final sigma any other.
    unaccented.flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// Each distinct run of three characters, once. Repeats are what would make indexing dear.
pub fn of_text(folded: &str) -> String {
    let (mut seen, mut terms) =
        (FxHashSet::with_capacity_and_hasher(folded.len().min(2048), Default::default()), String::new());
    let mut window = [' '; 3];
    // The padding lets the last two characters begin a term too.
    for (index, next) in folded.chars().chain([' '; 2]).enumerate() {
        window = [window[1], window[2], next];
        if index >= 2 && seen.insert(window.iter().fold(0, |packed, &c| packed << 21 | u64::from(c))) {
            terms.extend(window.map(letter));
            terms.push(' ');
        }
    }
    terms
}

/// An FTS5 query for the entries that may hold `folded`. Nothing of it can be read as syntax.
pub fn query(folded: &str) -> String {
    let letters: Vec<char> = folded.chars().map(letter).collect();
    if letters.len() < 3 {
        return format!("\"{}\"*", String::from_iter(letters));
    }
    let runs = letters.windows(3).rev();
    let step = runs.len().div_ceil(MOST_QUERY_TERMS);
    runs.step_by(step).map(|run| format!("\"{}\"", String::from_iter(run))).collect::<Vec<_>>().join(" ")
}

/// The tokenizer splits at ASCII punctuation, so that is moved beyond ASCII.
fn letter(c: char) -> char {
    match u8::try_from(c) {
        Ok(byte) if byte.is_ascii() && !byte.is_ascii_alphanumeric() => char::from(byte + 0x80),
        _ => c,
    }
}
