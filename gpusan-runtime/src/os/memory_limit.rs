//! How much more memory the process can touch before the kernel would kill something.

use std::path::{Path, PathBuf};

/// The names that one version of cgroups gives to a group's memory files.
struct Hierarchy {
    mount: &'static str,
    controller: &'static str,
    limit: &'static str,
    usage: &'static str,
    reclaimable: [&'static str; 2],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy {
        mount: "sys/fs/cgroup",
        controller: "",
        limit: "memory.max",
        usage: "memory.current",
        reclaimable: ["inactive_file", "active_file"],
    },
    Hierarchy {
        mount: "sys/fs/cgroup/memory",
        controller: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        reclaimable: ["total_inactive_file", "total_active_file"],
    },
];

/// The machine and every control group with a limit that holds this process.
pub struct MemoryLimits {
    root: PathBuf,
    groups: Vec<(PathBuf, &'static Hierarchy, u64)>,
}

fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap_or_default()
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_ascii_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

impl MemoryLimits {
    /// `root` is the folder that holds `proc` and `sys`.
    pub fn find(root: &Path) -> Self {
        const UNLIMITED_FROM: u64 = 1 << 60;
        let mut groups = Vec::new();
        for line in read(&root.join("proc/self/cgroup")).lines() {
            let [_, controllers, group] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
                continue;
            };
            let is_named =
                |found: &&Hierarchy| controllers.split(',').any(|c| c == found.controller);
            let Some(hierarchy) = HIERARCHIES.iter().find(is_named) else { continue };
            for group in Path::new(group.trim_start_matches('/')).ancestors() {
                let folder = root.join(hierarchy.mount).join(group);
                if let Ok(limit @ ..UNLIMITED_FROM) =
                    read(&folder.join(hierarchy.limit)).trim().parse()
                {
                    groups.push((folder, hierarchy, limit));
                }
            }
        }
        Self { root: root.to_owned(), groups }
    }

    /// The bytes left under the tightest limit.
    pub fn headroom(&self) -> u64 {
        let machine = read(&self.root.join("proc/meminfo"));
        let swap = field(&machine, "SwapFree:").unwrap_or(0);
        let machine = field(&machine, "MemAvailable:").map_or(u64::MAX, |kib| (kib + swap) << 10);
        let groups = self.groups.iter().map(|(folder, hierarchy, limit)| {
            let usage: u64 = read(&folder.join(hierarchy.usage)).trim().parse().unwrap_or(0);
            let statistics = read(&folder.join("memory.stat"));
            let cache = hierarchy.reclaimable.iter().filter_map(|name| field(&statistics, name));
            limit.saturating_sub(usage.saturating_sub(cache.sum()))
        });
        groups.fold(machine, u64::min)
    }

    /// The bytes that this process holds.
    pub fn resident(&self) -> u64 {
        field(&read(&self.root.join("proc/self/status")), "VmRSS:").unwrap_or(0) << 10
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_of_machine_and_enclosing_groups_counts_without_file_cache() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:  8 kB\nSwapFree: 2 kB\n");
        assert_eq!(MemoryLimits::find(root.path()).headroom(), 10240);

        write("proc/self/cgroup", "1:cpu:/x\n0::/job/step\n");
        write("sys/fs/cgroup/job/step/memory.max", "max\n");
        write("sys/fs/cgroup/job/memory.max", "5000\n");
        write("sys/fs/cgroup/job/memory.current", "4500\n");
        write("sys/fs/cgroup/job/memory.stat", "anon 4000\ninactive_file 300\nactive_file 200\n");
        assert_eq!(MemoryLimits::find(root.path()).headroom(), 1000);
    }
}
