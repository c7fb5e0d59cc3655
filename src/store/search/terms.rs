//! The form in which text is compared, and the terms under which it is indexed.
//!
//! A text's terms are its runs of three characters, and its *word pairs*: a hash for each place where two words
//! meet. Word pairs narrow a search for a phrase of common words, whose runs occur in nearly every text. Terms are
//! stored in the index, so the way that they are made must never change.
//!
//! A text is *folded* when [`fold`] has removed its case and accents. An *entry* is one indexed turn or title.

use rustc_hash::FxHashSet;
use unicode_normalization::UnicodeNormalization;

/// More terms narrow a search no further, and each costs a look-up.
const MAX_QUERY_TERMS: usize = 12;

/// Removes case, accents and differences of width from `text`. Punctuation stays as it is.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    // NFKD splits each accent from its letter. The range is that of the combining accents, and NFC rejoins the rest.
    let unaccented = text.nfkd().filter(|c| !('\u{300}'..='\u{36f}').contains(c)).nfc();
    // Going through upper case first makes "ß" equal "ss", and the Greek final "ς" equal "σ".
    unaccented.flat_map(char::to_uppercase).flat_map(char::to_lowercase).collect()
}

/// The terms of a folded text, each followed by a space, or `None` if they come to more than `max_bytes`.
///
/// Each term is given only once, since repeats are what would make indexing slow.
pub fn of_text(folded: &str, max_bytes: usize) -> Option<String> {
    let mut terms = String::new();
    let mut seen_runs = FxHashSet::with_capacity_and_hasher(folded.len().min(2048), Default::default());
    let mut run = [' '; 3];
    // The padding lets the last two characters begin a term too.
    for (index, next) in folded.chars().chain([' '; 2]).enumerate() {
        run = [run[1], run[2], next];
        // A character has 21 bits, so a run fits in one number, which is quick to look up.
        let packed = run.iter().fold(0, |packed, &c| packed << 21 | u64::from(c));
        // The run is not full until the third character.
        if index >= 2 && seen_runs.insert(packed) {
            terms.extend(run.map(as_letter));
            terms.push(' ');
            if terms.len() > max_bytes {
                return None;
            }
        }
    }
    let mut seen_pairs = FxHashSet::default();
    for pair in word_pairs(folded) {
        if seen_pairs.insert(pair) {
            terms.extend(pair);
            terms.push(' ');
            if terms.len() > max_bytes {
                return None;
            }
        }
    }
    Some(terms)
}

/// A term for each space in the text. It is a letter that no folded text has, and then 16 bits of a hash of the
/// three bytes on either side of the space, written as four letters.
fn word_pairs(folded: &str) -> impl Iterator<Item = [char; 5]> {
    folded.as_bytes().array_windows::<7>().filter(|bytes| bytes[3] == b' ').map(|bytes| {
        let packed = bytes.iter().fold(0, |packed, &byte| packed << 8 | u64::from(byte));
        // Fibonacci hashing, whose top bits are the well-mixed ones.
        let hash = packed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        // The four bits at `place`, counted from the top of the hash, as a letter from `a` to `p`.
        let digit = |place: u32| char::from(b'a' + (hash >> (60 - 4 * place) & 15) as u8);
        ['Á', digit(0), digit(1), digit(2), digit(3)]
    })
}

/// Some terms that every entry which contains `folded` has. A text of one or two characters gives just the start
/// of a term.
pub fn of_query(folded: &str) -> Vec<String> {
    let letters: Vec<char> = folded.chars().map(as_letter).collect();
    if letters.len() < 3 {
        return vec![String::from_iter(letters)];
    }
    let mut terms: Vec<_> = word_pairs(folded).take(MAX_QUERY_TERMS).map(String::from_iter).collect();
    // The runs are picked evenly from the whole text.
    let runs = letters.windows(3).rev();
    let stride = runs.len().div_ceil(MAX_QUERY_TERMS);
    terms.extend(runs.step_by(stride).map(String::from_iter));
    terms
}

/// Replaces ASCII punctuation and spaces with characters beyond ASCII, where SQLite's tokenizer does not split.
fn as_letter(c: char) -> char {
    match u8::try_from(c) {
        Ok(byte) if byte.is_ascii() && !byte.is_ascii_alphanumeric() => char::from(byte + 0x80),
        _ => c,
    }
}
