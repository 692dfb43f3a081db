//! Writes out the texts that a pattern with braces stands for.

/// `a{b,c{d,e}}` gives `ab`, `acd` and `ace`.
pub fn expand(pattern: &str) -> Vec<String> {
    let Some((head, rest)) = pattern.split_once('{') else { return vec![pattern.to_owned()] };
    let (mut alternatives, mut depth, mut start) = (Vec::new(), 0, 0);
    for (index, character) in rest.char_indices() {
        match character {
            ',' | '}' if depth == 0 => {
                alternatives.push(&rest[start..index]);
                start = index + 1;
                if character == '}' {
                    let whole =
                        |alternative| expand(&format!("{head}{alternative}{}", &rest[start..]));
                    return alternatives.into_iter().flat_map(whole).collect();
                }
            }
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
    }
    panic!("`{pattern}` lacks a closing brace")
}

/// Expands each line of a file that may also hold comments and `$NAME = pattern` definitions.
pub fn expand_lines(text: &str) -> Vec<String> {
    let (mut definitions, mut texts) = (Vec::<(&str, String)>::new(), Vec::new());
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (name, pattern) = line.split_once(" = ").unwrap_or(("", line));
        let pattern = definitions
            .iter()
            .fold(pattern.to_owned(), |text, (name, meaning)| text.replace(name, meaning));
        if name.is_empty() {
            texts.extend(expand(&pattern));
        } else {
            definitions.push((name, pattern));
        }
    }
    texts
}
