//! What the kernel says of this host.

use std::fs;
use std::path::{Path, PathBuf};

use crate::cores::CoreList;

/// `/proc` and `/sys` under a root, so that tests can describe any host.
pub(super) struct Host(PathBuf);

impl Host {
    pub(super) fn at(root: &Path) -> Self {
        Self(root.to_owned())
    }

    pub(super) fn text(&self, path: &str) -> Option<String> {
        Some(fs::read_to_string(self.0.join(path)).ok()?.trim().to_owned())
    }

    pub(super) fn number(&self, path: &str) -> Option<u64> {
        self.text(path)?.parse().ok()
    }

    pub(super) fn sysctl(&self, key: &str) -> Option<u64> {
        self.number(&format!("proc/sys/{}", key.replace('.', "/")))
    }

    /// A file in a core's folder.
    pub(super) fn of_core(&self, core: usize, file: &str) -> Option<String> {
        self.text(&format!("sys/devices/system/cpu/cpu{core}/{file}"))
    }

    pub(super) fn cores(&self, path: &str) -> Option<Vec<usize>> {
        Some(self.text(path)?.parse::<CoreList>().ok()?.0)
    }

    /// The machine's memory, or the tightest limit of this process's control groups if that is less.
    pub(super) fn memory_bytes(&self) -> Option<u64> {
        let info = self.text("proc/meminfo")?;
        let total = info.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
        let total: u64 = total.trim_end_matches("kB").trim().parse().ok()?;
        let groups = self.text("proc/self/cgroup").unwrap_or_default();
        let group = Path::new(groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default());
        let files = group.ancestors().map(|group| format!("sys/fs/cgroup/{}/memory.max", group.display()));
        let files = files.chain(["sys/fs/cgroup/memory/memory.limit_in_bytes".into()]);
        files.filter_map(|file| self.number(&file)).chain([total * 1024]).min()
    }
}
