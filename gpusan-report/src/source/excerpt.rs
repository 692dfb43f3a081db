//! Cuts the lines round a location out of its source, and finds what to underline.

use crate::{Excerpt, Location};

/// Generated source cannot be opened in an editor, so more of it is kept.
const GENERATED_CONTEXT_LINES: usize = 3;
const LONGEST_LINE_CHARACTERS: usize = 2000;

/// `column` counts from 1, and is 0 where it is not known.
pub fn locate(
    file: &str,
    lines: &[impl AsRef<str>],
    (line, column): (u32, u32),
    generated: bool,
) -> Location {
    let mut location = Location { file: file.to_owned(), line, generated, ..Location::default() };
    let Some(index) = (line as usize).checked_sub(1).filter(|&index| index < lines.len()) else {
        return location;
    };
    let context = if generated { GENERATED_CONTEXT_LINES } else { 1 };
    let (first, end) = (index.saturating_sub(context), lines.len().min(index + context + 1));
    let clipped = |line: &str| line.chars().take(LONGEST_LINE_CHARACTERS).collect::<String>();
    let kept: Vec<String> = lines[first..end].iter().map(|line| clipped(line.as_ref())).collect();

    let characters: Vec<char> = kept[index - first].chars().collect();
    let wanted = (column as usize).checked_sub(1).filter(|&start| start < characters.len());
    let start = (wanted.unwrap_or(0)..characters.len()).find(|&at| !characters[at].is_whitespace());
    let start = start.unwrap_or(0);
    location.column = start as u32 + 1;
    location.end_column = location.column + statement_length(&characters[start..]) as u32;
    location.excerpt = Some(Excerpt { first_line: first as u32 + 1, lines: kept });
    location
}

/// Line tables give only a start, so the end is that of the statement or expression there.
fn statement_length(rest: &[char]) -> usize {
    let (mut depth, mut end) = (0usize, 0);
    for (at, &character) in rest.iter().enumerate() {
        match character {
            '/' if rest.get(at + 1) == Some(&'/') => break,
            ';' | '{' | ',' | ')' | ']' | '}' if depth == 0 && at > 0 => break,
            '?' if depth == 0 && at > 0 && rest[at - 1] == ')' => break,
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if !character.is_whitespace() {
            end = at + 1;
        }
    }
    end
}

#[cfg(test)]
mod tests {
    use super::*;

    fn underlined(line: &str, column: u32) -> String {
        let location = locate("a", &[line], (1, column), false);
        let length = location.end_column - location.column;
        line.chars().skip(location.column as usize - 1).take(length as usize).collect()
    }

    #[test]
    fn the_statement_is_underlined() {
        assert_eq!(underlined("  y[i] = f(a, b); // é", 3), "y[i] = f(a, b)");
        assert_eq!(underlined("  if (x[i]) {", 0), "if (x[i])");
        assert_eq!(underlined("let é = s.alloc::<f32>(4)?;", 11), "alloc::<f32>(4)");
        assert_eq!(underlined("  x = 1;", 99), "x = 1");
    }

    #[test]
    fn a_line_past_the_end_has_no_excerpt() {
        assert_eq!(locate("a", &["x"], (2, 1), false).excerpt, None);
    }
}
