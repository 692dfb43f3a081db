//! Finds the start of an `asm` statement that is written over several lines.

use super::LiteralPosition;

/// A statement that starts further back than this is not looked for.
const MOST_LINES: usize = 40;

/// The instructions of clusters and of asynchronous work hold one of these. Other statements keep the
/// compiler's line, by which stored baselines know them.
const MARKS: [&str; 6] = [".bulk", "wgmma.", "st.async", "red.async", "cluster", "tensormap"];

/// nvcc gives inline assembly the position of the last operand that it computed. This gives that of the
/// `asm` itself, which is where the instruction can be read.
pub fn statement_start(lines: &[String], (line, _): LiteralPosition) -> Option<LiteralPosition> {
    let before = lines.get(..(line as usize).checked_sub(1)?)?;
    let is_unfinished = |text: &&String| {
        let code = text.split("//").next().unwrap_or_default();
        !code.trim_end().ends_with([';', '{', '}', '\\'])
    };
    let earlier = before.iter().rev().take(MOST_LINES).take_while(is_unfinished);
    let (back, column) = earlier.enumerate().find_map(|(back, text)| {
        let start =
            ["asm volatile", "asm(", "asm (", "__asm__"].iter().find_map(|it| text.find(it));
        Some((back + 1, start.filter(|&start| !text[..start].contains("//"))?))
    })?;
    let statement = &before[before.len() - back..];
    let is_marked = statement.iter().any(|text| MARKS.iter().any(|mark| text.contains(mark)));
    is_marked.then_some((line - back as u32, column as u32 + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_operand_of_the_statement_leads_to_its_start() {
        let text =
            "if (a) asm volatile(\"cp.async.bulk [%0];\" // why\n  :: \"l\"(p + 1));\nq[0] = 1;";
        let lines = Vec::from_iter(text.lines().map(String::from));
        let starts = [0, 1, 2, 3, 9].map(|line| statement_start(&lines, (line, 5)));
        assert_eq!(starts, [None, None, Some((1, 8)), None, None]);
    }
}
