//! Reads a kernel's parameter names from its source, for code whose debug info does not give them.

/// The names in the first `__global__` function of that name that has so many parameters, all named.
pub fn parameter_names(source: &str, kernel: &str, count: usize) -> Option<Vec<String>> {
    let lines = source.lines().map(|line| line.split("//").next().unwrap_or_default());
    let code = Vec::from_iter(lines).join(" ");
    code.split("__global__").skip(1).find_map(|rest| {
        let head = rest.split(['{', ';']).next()?;
        let list = head.match_indices(kernel).find_map(|(at, _)| {
            let is_whole = !head[..at].ends_with(is_in_name);
            head[at + kernel.len()..].trim_start().strip_prefix('(').filter(|_| is_whole)
        })?;
        names_in(list).filter(|names| names.len() == count)
    })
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
                  const float größe[4], int n = 3) {}";
        assert_eq!(parameter_names(source, "fill", 3).unwrap(), ["out", "größe", "n"]);
        assert_eq!(parameter_names(source, "fill", 2), None);
        assert_eq!(parameter_names("__global__ void k(int *x, int) {}", "k", 2), None);
    }
}
