//! Makes text from outside, such as a model's or an agent's, safe to print.

/// Replaces control characters with visible ones, so that `text` cannot send commands to a terminal.
pub fn printable(text: &str) -> String {
    text.chars().filter_map(printable_char).collect()
}

fn printable_char(c: char) -> Option<char> {
    /// The start of Unicode's Control Pictures block, whose symbols are in ASCII order.
    const FIRST_CONTROL_PICTURE: u32 = 0x2400;
    match c {
        '\n' | '\t' => Some(c),
        '\r' => None,
        // Unicode has a symbol for each ASCII control character, such as ␛.
        '\0'..' ' => char::from_u32(FIRST_CONTROL_PICTURE + c as u32),
        // Bidirectional controls reorder text, and could make one command look like another.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => Some(char::REPLACEMENT_CHARACTER),
        _ if c.is_control() => Some(char::REPLACEMENT_CHARACTER),
        _ => Some(c),
    }
}

/// Puts a bar in front of each line, so that an agent's text cannot pass for a line of greenroom's own.
pub fn quote(text: &str) -> String {
    printable(text).lines().map(|line| format!("  | {line}\n")).collect()
}
