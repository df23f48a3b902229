//! Tries the packages in a guest that boots Debian 12 with systemd.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;
use pathprobe_testbed::{root, tools, workload};

use crate::{
    package, setup,
    shell::{Run, as_root, once, say},
    vm::Guest,
};

const PACKAGES: &str = "systemd,systemd-sysv,dbus,udev,procps,python3,openssl,iproute2,bpftool,rpm";
/// The image's one service runs the job, and then powers off.
const MAKE: &str = r#"
debootstrap --variant=minbase --include="$1" bookworm root > debootstrap.log
cat > root/etc/systemd/system/job.service <<END
[Unit]
After=multi-user.target
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
ExecStart=/bin/sh /job/script
StandardOutput=tty
END
mkdir -p root/job root/etc/systemd/system/multi-user.target.wants
ln -s ../job.service root/etc/systemd/system/multi-user.target.wants/
ln -s /dev/null root/etc/systemd/system/serial-getty@ttyS0.service
rm root/var/cache/apt/archives/*.deb
mke2fs -q -t ext4 -d root disk 2G
rm -r root
"#;
const WORKLOADS: [&str; 5] =
    ["under_systemd.py", "service.py", "client.py", "server.py", "scripted.py"];

/// The command that boots `guest` and runs the test in it. pathprobe must have been built.
pub fn command(guest: &Guest) -> Result<Command> {
    let disk = image()?;
    let qemu = guest.command_on_disk(&disk, "cd /job && python3 -u under_systemd.py")?;
    for revision in [1, 2] {
        let directory = root().join("target/package");
        let name = |file: &PathBuf| {
            format!("{revision}.{}", file.extension().unwrap_or_default().display())
        };
        for file in package::build(&directory.join("test"), revision)? {
            fs::rename(&file, guest.job().join(name(&file)))?;
        }
    }
    for name in WORKLOADS {
        fs::copy(workload(name), guest.job().join(name))?;
    }
    Ok(qemu)
}

fn image() -> Result<PathBuf> {
    let directory = tools().join("systemd-image");
    once(&directory, &format!("{PACKAGES}{MAKE}"), || {
        setup::programs(&[("debootstrap", "debootstrap"), ("mke2fs", "e2fsprogs")])?;
        say("making a Debian 12 disk with systemd");
        fs::create_dir(&directory)?;
        as_root("sh", "make the guest's disk")
            .args(["-ec", MAKE, "sh", PACKAGES])
            .current_dir(&directory)
            .run()
    })?;
    Ok(directory.join("disk"))
}
