//! Reads a kernel's parameter names from its source, for code whose debug info does not give them.

/// The names in the `__global__` function of that name that has so many parameters, all named.
///
/// Overloads, and namesakes in other namespaces, are told apart by `line`, which lies in the one that is meant.
pub fn parameter_names(
    source: &str,
    (kernel, count): (&str, usize),
    line: Option<u32>,
) -> Option<Vec<String>> {
    let code = without_comments(source);
    let declared = |(at, _)| {
        let head = code[at..].split(['{', ';']).next()?;
        let list = head.match_indices(kernel).find_map(|(at, _)| {
            let is_whole = !head[..at].ends_with(is_in_name);
            head[at + kernel.len()..].trim_start().strip_prefix('(').filter(|_| is_whole)
        })?;
        let names = names_in(list).filter(|names| names.len() == count)?;
        Some((code[..at].matches('\n').count() as u32 + 1, names))
    };
    let all = Vec::from_iter(code.match_indices("__global__").filter_map(declared));
    let first = all.first().filter(|first| all.iter().all(|other| other.1 == first.1));
    let chosen = first.or_else(|| all.iter().rfind(|(start, _)| Some(*start) <= line));
    chosen.map(|(_, names)| names.clone())
}

/// Line breaks stay.
fn without_comments(mut source: &str) -> String {
    let mut code = String::new();
    while let Some((before, rest)) = source.split_once('/') {
        code.push_str(before);
        source = if rest.starts_with('/') {
            rest.find('\n').map_or("", |end| &rest[end..])
        } else if let Some((comment, after)) =
            rest.strip_prefix('*').and_then(|it| it.split_once("*/"))
        {
            code.extend(comment.matches('\n').chain([" "]));
            after
        } else {
            code.push('/');
            rest
        };
    }
    code + source
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// `list` starts after the opening parenthesis.
fn names_in(list: &str) -> Option<Vec<String>> {
    // What is nested in brackets of any sort is left out.
    let (mut flat, mut depth) = (String::new(), 0usize);
    for character in list.chars() {
        match character {
            ')' if depth == 0 => break,
            '(' | '<' | '[' => depth += 1,
            ')' | '>' | ']' => depth = depth.checked_sub(1)?,
            _ => {}
        }
        flat.push(if depth == 0 && !")>]".contains(character) { character } else { ' ' });
    }
    let name = |parameter: &str| {
        let declared = parameter.split('=').next()?.trim_end();
        let (of, name) = declared.rsplit_once(|character| !is_in_name(character))?;
        (of.contains(is_in_name) && !name.is_empty()).then(|| name.to_owned())
    };
    flat.split(',').map(name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_found_past_bounds_templates_comments_and_other_kernels() {
        let source = "
            __global__ void prefill(int a, int b, int c) { fill(a, b, c); }
            template <class T> __global__ void fill(T *, int, int);
            template <class T> __global__ void __launch_bounds__(64)
            fill (Pair<T, int> *__restrict__ out, // the result, in place
                  const float größe[4] /* x, y */, int n = 3) {}";
        assert_eq!(parameter_names(source, ("fill", 3), None).unwrap(), ["out", "größe", "n"]);
        assert_eq!(parameter_names(source, ("fill", 2), None), None);
        assert_eq!(parameter_names("__global__ void k(int *x, int) {}", ("k", 2), None), None);
    }

    #[test]
    fn namesakes_are_told_apart_by_a_line_or_not_at_all() {
        let source = "__global__ void k(int *x) {\n}\n__global__ void k(float *dx) {\n}";
        let at = |line| parameter_names(source, ("k", 1), line);
        assert_eq!([at(Some(2)), at(Some(4))].map(Option::unwrap), [["x"], ["dx"]]);
        assert_eq!(at(None), None);
    }
}
