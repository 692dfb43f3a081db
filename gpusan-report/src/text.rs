//! Small things that every format does to text.

use std::borrow::Cow;

/// Spells out the characters that would steer a terminal, but keeps line breaks and tabs.
pub fn inert(text: &str) -> Cow<'_, str> {
    without_bracket_commands(spell_out(text, |character| !matches!(character, '\n' | '\t')))
}

/// As [`inert`], for a log in which a line that starts like `::error::` is a command to CI.
pub fn inert_in_log(text: &str) -> String {
    let defused = |line: &str| match line.trim_start().strip_prefix("::") {
        Some(rest) if rest.starts_with(char::is_alphabetic) => line.replacen("::", "\\::", 1),
        _ => line.to_owned(),
    };
    inert(text).split('\n').map(defused).collect::<Vec<_>>().join("\n")
}

/// As [`inert`], for text that has to stay on its line.
pub fn inert_line(text: &str) -> Cow<'_, str> {
    without_bracket_commands(on_one_line(text))
}

/// Spells out all control characters, and changes nothing else.
pub(crate) fn on_one_line(text: &str) -> Cow<'_, str> {
    spell_out(text, |_| true)
}

/// GitHub's runner takes its older form of command, `##[error]`, anywhere in a line.
pub(crate) fn without_bracket_commands(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.contains("##[") { text.replace("##[", "##\\[").into() } else { text }
}

fn spell_out(text: &str, applies: impl Fn(char) -> bool) -> Cow<'_, str> {
    let steers = |character: char| {
        let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let not_in_xml = matches!(character, '\u{fffe}' | '\u{ffff}');
        (character.is_control() || reorders || not_in_xml) && applies(character)
    };
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if steers(character) {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    Cow::Owned(safe)
}

/// "1 byte", "2 bytes", "2 launches".
pub fn counted(count: u64, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}

/// "a", "a and b", "a, b and c".
pub fn listed(items: impl IntoIterator<Item = String>) -> String {
    let mut items = Vec::from_iter(items);
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

/// FNV-1a over the parts. Unlike the standard hasher, it is the same in every release.
pub fn stable_hash<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    parts.into_iter().fold(0xcbf2_9ce4_8422_2325, |hash, part| {
        part.as_ref().iter().chain(&[0xff]).fold(hash, step)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_become_text() {
        assert_eq!(inert("a\x1b[2Jb\r\n\u{9b}é"), "a\\u{1b}[2Jb\\r\n\\u{9b}é");
        assert_eq!(inert_in_log("a::b\n ::error::c"), "a::b\n \\::error::c");
        assert_eq!(inert_line("a\nb"), "a\\nb");
    }

    #[test]
    fn the_hash_tells_where_parts_end() {
        assert_ne!(stable_hash(["ab", "c"]), stable_hash(["a", "bc"]));
    }
}
