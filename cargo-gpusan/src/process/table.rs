//! What the kernel tells of other processes, through `/proc`. Any of them may end at any moment.

use std::fs;
use std::path::{Path, PathBuf};

use crate::files;

/// The ids of all processes, read as they are asked for.
///
/// So a search also meets the child of a process that forks and ends while it is under way.
pub fn ids() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// The process, its children, theirs, and so on.
pub fn family(id: u32) -> Vec<u32> {
    let (mut family, mut next) = (vec![id], 0);
    while let Some(parent) = family.get(next) {
        for thread in files::entries(Path::new(&format!("/proc/{parent}/task"))) {
            let children = fs::read_to_string(thread.join("children")).unwrap_or_default();
            family.extend(children.split_whitespace().flat_map(str::parse::<u32>));
        }
        next += 1;
    }
    family
}

/// The `NAME=VALUE` entries that a process was started with. It has none in the middle of an `exec`.
pub fn environment(id: u32) -> Option<Vec<String>> {
    let entries = read(id, "environ")?;
    Some(entries.split_terminator('\0').map(str::to_owned).collect())
}

/// The files that a process has mapped, its libraries among them.
pub fn mapped_files(id: u32) -> Vec<PathBuf> {
    let maps = read(id, "maps").unwrap_or_default();
    let mut files: Vec<&str> =
        maps.lines().filter_map(|line| line.get(line.find('/')?..)).collect();
    files.dedup();
    files.into_iter().map(PathBuf::from).collect()
}

#[derive(Clone, Debug)]
pub struct Process {
    pub id: u32,
    pub name: String,
    pub group: u32,
    /// In clock ticks since the machine started.
    pub started: u64,
    /// Whether it is more than a zombie.
    pub is_alive: bool,
    /// Whether it wants a core or waits for a disk.
    pub is_runnable: bool,
    /// The processor time that it has used, in clock ticks.
    pub ticks: u64,
}

impl Process {
    pub fn with_id(id: u32) -> Option<Self> {
        let stat = read(id, "stat")?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<&str> = rest.split(' ').collect();
        // By the numbers that proc(5) gives them; the state is the third.
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let (state, threads) = (fields[0], field(20)?);
        Some(Self {
            id,
            name: name.to_owned(),
            group: field(5)? as u32,
            started: field(22)?,
            is_alive: !matches!(state, "Z" | "X") || threads > 1,
            is_runnable: matches!(state, "R" | "D"),
            ticks: field(14)? + field(15)?,
        })
    }
}

fn read(id: u32, file: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{id}/{file}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
