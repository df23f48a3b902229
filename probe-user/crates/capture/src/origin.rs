//! The systemd unit, container and Kubernetes pod that a cgroup's path names.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use pathprobe_model::Origin;
use rustc_hash::FxHashMap;

use crate::cgroup::{self, Hierarchy};

const CONTAINER_ID_LEN: usize = 64;
const POD_UID_LEN: usize = 36;
/// Past this many cgroups, what is known of them is forgotten.
const MAX_REMEMBERED: usize = 16384;

pub struct Origins {
    hierarchy: Hierarchy,
    /// By cgroup id, which is its directory's inode.
    known: FxHashMap<u64, Origin>,
}

impl Origins {
    pub fn new(hierarchy: Hierarchy) -> Origins {
        Origins { hierarchy, known: FxHashMap::default() }
    }

    pub fn of_process(&self, pid: u32) -> Origin {
        self.hierarchy
            .of_process(pid)
            .map(|directory| describe(&self.hierarchy, &directory))
            .unwrap_or_default()
    }

    /// The cgroup in which `pid` ran a program. The process may have ended or moved since.
    pub fn of_cgroup(&mut self, id: u64, pid: u32) -> Origin {
        if self.known.len() >= MAX_REMEMBERED {
            self.known.clear();
        }
        let is_it = |path: &PathBuf| fs::metadata(path).is_ok_and(|found| found.ino() == id);
        let find = || {
            let own = self.hierarchy.of_process(pid).ok().filter(is_it);
            let found = own.or_else(|| cgroup::tree(&self.hierarchy.mount).into_iter().find(is_it));
            found.map(|directory| describe(&self.hierarchy, &directory)).unwrap_or_default()
        };
        self.known.entry(id).or_insert_with(find).clone()
    }
}

fn describe(hierarchy: &Hierarchy, directory: &Path) -> Origin {
    let within = directory.strip_prefix(&hierarchy.mount).ok().and_then(Path::to_str);
    Origin { cgroup: within.map(|path| format!("/{path}")), ..parse(directory) }
}

/// The innermost of each, as container runtimes and the kubelet name them under either driver.
fn parse(directory: &Path) -> Origin {
    let names = || directory.iter().rev().filter_map(|name| name.to_str());
    let is_unit = |name: &&str| name.ends_with(".service") || name.ends_with(".scope");
    Origin {
        unit: names().find(is_unit).map(str::to_owned),
        container_id: names().find_map(container_id).map(str::to_owned),
        pod_uid: names().find_map(pod_uid),
        cgroup: None,
    }
}

/// From `ID`, `RUNTIME-ID.scope`, `SLICE:RUNTIME:ID` or LXC's `lxc.payload.NAME`.
pub fn container_id(name: &str) -> Option<&str> {
    let id = name.strip_suffix(".scope").unwrap_or(name).rsplit(['-', ':']).next()?;
    let is_id = id.len() == CONTAINER_ID_LEN && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    // The monitor that sits beside a container is not in it.
    (is_id && !name.contains("conmon")).then_some(id).or(name.strip_prefix("lxc.payload."))
}

/// From `podUID` or `kubepods-CLASS-podUID.slice`. A static pod's uid has no dashes.
fn pod_uid(name: &str) -> Option<String> {
    let uid = name.split(".slice").next()?.rsplit_once("pod")?.1.replace('_', "-");
    let is_uid = [POD_UID_LEN, POD_UID_LEN - 4].contains(&uid.len())
        && uid.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    is_uid.then_some(uid)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_gives_its_unit_container_and_pod() {
        let (id, uid) = ("5e".repeat(32), "0f1e2d3c-aaaa-bbbb-cccc-0123456789ab");
        for (path, expected) in [
            ("/system.slice/vllm.service", ["vllm.service", "", ""]),
            ("/user.slice/user@1.service/app.slice/bot.service/sub", ["bot.service", "", ""]),
            ("/system.slice/docker-ID.scope", ["docker-ID.scope", "ID", ""]),
            ("/docker/ID", ["", "ID", ""]),
            ("/machine.slice/libpod-ID.scope/container", ["libpod-ID.scope", "ID", ""]),
            ("/machine.slice/libpod-conmon-ID.scope", ["libpod-conmon-ID.scope", "", ""]),
            ("/kubepods/burstable/podUUU/ID", ["", "ID", "UUU"]),
            (
                "/kubepods.slice/kubepods-besteffort-podU_U.slice/crio-ID.scope",
                ["crio-ID.scope", "ID", "UUU"],
            ),
            ("/system.slice/kubepods-podU_U.slice:cri-containerd:ID", ["", "ID", "UUU"]),
            ("/lxc.payload.web/init.scope", ["init.scope", "web", ""]),
        ] {
            let fill = |text: &str| {
                text.replace("ID", &id).replace("UUU", uid).replace("U_U", &uid.replace('-', "_"))
            };
            let origin = super::parse(fill(path).as_ref());
            let found = [origin.unit, origin.container_id, origin.pod_uid];
            assert_eq!(found.map(Option::unwrap_or_default), expected.map(fill), "{path}");
        }
    }
}
