//! Coverage as an lcov file and as a table.

use std::collections::BTreeMap;

use crate::coverage::{Coverage, LineCounts};
use crate::text::inert_line;

/// How many stretches of unreached lines are listed for one file.
const MOST_STRETCHES: usize = 12;

type Lines = BTreeMap<u32, LineCounts>;

/// How many were reached, and how many there are.
fn reached(counts: impl Iterator<Item = u64>) -> (usize, usize) {
    counts.fold((0, 0), |(reached, all), count| (reached + usize::from(count > 0), all + 1))
}

fn lines_reached(lines: &Lines) -> (usize, usize) {
    reached(lines.values().map(|line| line.threads))
}

fn branches_reached(lines: &Lines) -> (usize, usize) {
    reached(lines.values().flat_map(|line| line.branches.as_flattened()).copied())
}

/// Each function's first line, and the most threads that any of its lines had.
fn functions(lines: &Lines) -> BTreeMap<&str, (u32, u64)> {
    let mut functions = BTreeMap::new();
    for (&number, line) in lines {
        if let Some(function) = &line.function {
            let (_, threads) = functions.entry(function.as_str()).or_insert((number, 0));
            *threads = line.threads.max(*threads);
        }
    }
    functions
}

pub fn lcov(coverage: &Coverage) -> String {
    let mut records = Vec::new();
    for (file, lines) in coverage.files() {
        records.push(format!("SF:{}", inert_line(file)));
        let functions = functions(lines);
        for (name, (line, threads)) in &functions {
            let name = inert_line(name);
            records.push(format!("FN:{line},{name}\nFNDA:{threads},{name}"));
        }
        for (number, line) in lines {
            for (index, threads) in line.branches.as_flattened().iter().enumerate() {
                let taken = if line.threads == 0 { "-".to_owned() } else { threads.to_string() };
                records.push(format!("BRDA:{number},{},{},{taken}", index / 2, index % 2));
            }
        }
        records.extend(lines.iter().map(|(number, line)| format!("DA:{number},{}", line.threads)));
        let functions_reached = reached(functions.values().map(|(_, threads)| *threads));
        for (what, (hit, found)) in [
            ("FN", functions_reached),
            ("BR", branches_reached(lines)),
            ("L", lines_reached(lines)),
        ] {
            records.push(format!("{what}F:{found}\n{what}H:{hit}"));
        }
        records.push("end_of_record".to_owned());
    }
    records.into_iter().map(|record| record + "\n").collect()
}

pub fn table(coverage: &Coverage) -> String {
    let width = coverage
        .files()
        .map(|(file, _)| inert_line(file).chars().count())
        .fold(4, usize::max)
        .min(100);
    let share = |(reached, all): (usize, usize)| match (reached * 100).checked_div(all) {
        Some(percent) => format!("{reached}/{all} {percent:>3}%"),
        None => "-".to_owned(),
    };
    let mut rows =
        vec![format!("{:width$}  {:>14}  {:>14}  not reached", "file", "lines", "branches")];
    for (file, lines) in coverage.files() {
        let (file, [of_lines, of_branches]) =
            (inert_line(file), [lines_reached(lines), branches_reached(lines)].map(share));
        let row = format!("{file:width$}  {of_lines:>14}  {of_branches:>14}  {}", unreached(lines));
        rows.push(row.trim_end().to_owned());
    }
    for (file, lines) in coverage.files() {
        let unrun = functions(lines).into_iter().filter(|(_, (_, threads))| *threads == 0);
        rows.extend(unrun.map(|(name, (line, _))| {
            inert_line(&format!("no thread ran `{name}` ({file}:{line})")).into_owned()
        }));
    }
    rows.join("\n")
}

/// "3-7, 12".
fn unreached(lines: &Lines) -> String {
    let lines: Vec<_> = lines.iter().map(|(number, line)| (number, line.threads > 0)).collect();
    let stretches = lines.chunk_by(|a, b| a.1 == b.1).filter_map(|stretch| match stretch {
        [(only, false)] => Some(only.to_string()),
        [(first, false), .., (last, _)] => Some(format!("{first}-{last}")),
        _ => None,
    });
    let mut stretches: Vec<String> = stretches.collect();
    if stretches.len() > MOST_STRETCHES {
        stretches.truncate(MOST_STRETCHES);
        stretches.push("...".to_owned());
    }
    stretches.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_that_no_thread_ran_is_named() {
        let mut coverage = Coverage::default();
        for (line, function, threads) in [(2, "used", 8), (3, "used", 0), (7, "unused", 0)] {
            let function = Some(function.to_owned());
            coverage.add("k.cu", line, &LineCounts { function, threads, branches: Vec::new() });
        }
        assert!(table(&coverage).ends_with("  3-7\nno thread ran `unused` (k.cu:7)"));
        assert!(lcov(&coverage).contains("FN:7,unused\nFNDA:0,unused\nFN:2,used\nFNDA:8,used\n"));
    }
}
