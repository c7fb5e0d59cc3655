//! The form in which text is compared, and the terms under which it is indexed.

use rustc_hash::FxHashSet;
use unicode_normalization::UnicodeNormalization;

/// More terms narrow a search no further, and each costs a look-up.
const MAX_QUERY_TERMS: usize = 12;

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
///
/// `None` if the terms come to more than `max_bytes`.
pub fn of_text(folded: &str, max_bytes: usize) -> Option<String> {
    let (mut seen, mut terms) =
        (FxHashSet::with_capacity_and_hasher(folded.len().min(2048), Default::default()), String::new());
    let mut window = [' '; 3];
    // The padding lets the last two characters begin a term too.
    for (index, next) in folded.chars().chain([' '; 2]).enumerate() {
        window = [window[1], window[2], next];
        if index >= 2 && seen.insert(window.iter().fold(0, |packed, &c| packed << 21 | u64::from(c))) {
            terms.extend(window.map(letter));
            terms.push(' ');
            if terms.len() > max_bytes {
                return None;
            }
        }
    }
    let mut seen_joints = FxHashSet::default();
    for joint in joints(folded).filter(|joint| seen_joints.insert(*joint)) {
        terms.extend(joint);
        if terms.len() > max_bytes {
            return None;
        }
    }
    Some(terms)
}

/// A term for each place where two words meet. Every run in a phrase of common words is common, but
/// few entries have the same meetings. It is a short hash, behind a letter that no folded text has.
fn joints(folded: &str) -> impl Iterator<Item = [char; 6]> {
    folded.as_bytes().array_windows::<7>().filter(|bytes| bytes[3] == b' ').map(|bytes| {
        let packed = bytes.iter().fold(0, |packed, &byte| packed << 8 | u64::from(byte));
        let hash = packed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let digit = |place: u32| char::from(b'a' + (hash >> (60 - 4 * place) & 15) as u8);
        ['Á', digit(0), digit(1), digit(2), digit(3), ' ']
    })
}

/// The terms of every entry that holds `folded`. A short text gives just the start of one.
pub fn wanted(folded: &str) -> Vec<String> {
    let letters: Vec<char> = folded.chars().map(letter).collect();
    if letters.len() < 3 {
        return vec![String::from_iter(letters)];
    }
    let runs = letters.windows(3).rev();
    let step = runs.len().div_ceil(MAX_QUERY_TERMS);
    let joints = joints(folded).take(MAX_QUERY_TERMS).map(|joint| String::from_iter(&joint[..5]));
    joints.chain(runs.step_by(step).map(String::from_iter)).collect()
}

/// SQLite's tokenizer splits at ASCII punctuation, so that is moved beyond ASCII.
fn letter(c: char) -> char {
    match u8::try_from(c) {
        Ok(byte) if byte.is_ascii() && !byte.is_ascii_alphanumeric() => char::from(byte + 0x80),
        _ => c,
    }
}
