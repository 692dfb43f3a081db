//! Reads the values that flags, variables and `gpusan.toml` share.

use std::ops::Range;
use std::time::Duration;

use gpusan_core::Kind;
use gpusan_core::pattern::Pattern;
use gpusan_report::Partition;
use serde::{Deserialize, Serialize};

type Parsed<T> = Result<T, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum CheckName {
    /// Bounds, lifetimes and alignment
    Memory,
    /// Uninitialised reads
    Init,
    /// Data races and stream races
    Race,
    /// Barriers and warp-level calls
    Sync,
    /// NaNs that reach the host, on the CPU
    Nan,
}

/// The name that `given` is most likely a slip for.
pub fn nearest<'a>(given: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored = names.into_iter().map(|name| {
        let is_part = given.len() > 2 && name.contains(given);
        (strsim::jaro_winkler(given, name) + if is_part { 0.5 } else { 0.0 }, name)
    });
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

pub fn kind(text: &str) -> Parsed<Kind> {
    Kind::from_name(text).ok_or_else(|| {
        let nearest = nearest(text, Kind::ALL.iter().map(|kind| kind.name())).unwrap_or_default();
        format!("no kind of finding is called `{text}`; did you mean `{nearest}`?")
    })
}

/// A list of well-formed globs for kernels.
pub fn kernels(text: &str) -> Parsed<String> {
    globs(text).try_for_each(|glob| Pattern::new(glob).map(drop)).map(|()| text.to_owned())
}

/// Splits a list of globs at the commas that are not inside braces. An empty text holds none.
pub fn globs(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let is_separator = move |character| {
        depth += i32::from(character == '{') - i32::from(character == '}');
        character == ',' && depth == 0
    };
    list.split(is_separator).map(str::trim).filter(|glob| !glob.is_empty())
}

/// "30", "1.5", "500ms", "30s", "2m" or "1h".
pub fn duration(text: &str) -> Parsed<Duration> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match &text[number.len()..] {
        "ms" => Some(0.001),
        "" | "s" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    let seconds = unit.zip(number.trim().parse::<f64>().ok()).map(|(unit, number)| unit * number);
    let duration = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or("expected a positive number of seconds, or a time such as `500ms` or `2m`".into())
}

/// "sm_80" or "80", as 80.
pub fn arch(text: &str) -> Parsed<u32> {
    let number = text.trim_start_matches("sm_").trim_end_matches(['a', 'f']).parse().ok();
    number
        .filter(|number| (50..=129).contains(number))
        .ok_or("expected a name such as `sm_80`".into())
}

pub fn devices(text: &str) -> Parsed<u32> {
    let most = gpusan_core::protocol::MOST_DEVICES;
    let number = text.parse().ok().filter(|number| (1..=most).contains(number));
    number.ok_or(format!("expected a number of devices from 1 to {most}"))
}

/// "A..B" or "A..=B", as in Rust.
pub fn seeds(text: &str) -> Parsed<Range<u64>> {
    let range = text.split_once("..").and_then(|(start, end)| {
        let end = match end.strip_prefix('=') {
            Some(last) => last.parse::<u64>().ok()?.checked_add(1)?,
            None => end.parse().ok()?,
        };
        Some(start.parse().ok()?..end)
    });
    range
        .filter(|range| !range.is_empty())
        .ok_or("expected a range that is not empty, such as `0..16`".into())
}

/// "K/N".
pub fn partition(text: &str) -> Parsed<Partition> {
    let numbers =
        text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
    let (index, count) = numbers
        .filter(|&(index, count)| (1..=count).contains(&index))
        .ok_or("expected K/N with K from 1 to N, such as `2/3`")?;
    Ok(Partition { index, count, require_launch: false })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_have_units_and_are_positive() {
        assert_eq!(duration("1.5"), Ok(Duration::from_millis(1500)));
        assert_eq!(duration("2m"), Ok(Duration::from_secs(120)));
        for wrong in ["", "0", "-1", "nan", "inf", "1e99", "3 weeks"] {
            assert!(duration(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn kernels_are_lists_of_globs() {
        assert_eq!(Vec::from_iter(globs("a, {b,c}_*,,d")), ["a", "{b,c}_*", "d"]);
        assert_eq!(globs("").count(), 0);
        assert!(kernels("a,{b").is_err());
    }

    #[test]
    fn seeds_are_ranges() {
        assert_eq!((seeds("1..3"), seeds("1..=3")), (Ok(1..3), Ok(1..4)));
        assert!(seeds("3..3").is_err() && seeds("3").is_err());
    }

    #[test]
    fn a_wrong_kind_gets_the_nearest() {
        assert!(kind("leaks").unwrap_err().ends_with("`leak`?"));
        assert!(kind("bounds").unwrap_err().ends_with("`out-of-bounds`?"));
    }
}
