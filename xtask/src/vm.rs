//! Debian kernels under QEMU, with this machine's files as a read-only root. It needs no root and no
//! KVM, and the guest has no network. Guests are for correctness: their timings mean nothing.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use pathprobe_testbed::{GUEST_VARIABLE, root, tools};

use crate::{
    setup,
    shell::{Run, once, say},
};

pub struct Kernel {
    pub name: &'static str,
    /// Debian 12's package that depends on the latest build. The cloud kernels lack 9p.
    package: &'static str,
}

pub const KERNELS: [Kernel; 2] = [
    Kernel { name: "6.1", package: "linux-image-amd64" },
    Kernel { name: "6.12", package: "linux-image-6.12-amd64" },
];

/// With what they depend on. The guest's root has no modules for its kernel to load by itself.
const MODULES: [&str; 16] = [
    "virtio_pci",
    "virtio_blk",
    "9pnet_virtio",
    "9p",
    "veth",
    "sch_ingress",
    "cls_bpf",
    "sch_netem",
    "crc32c_generic",
    "nf_tables",
    "nft_numgen",
    "inet_diag",
    "tcp_diag",
    "tun",
    "overlay",
    "ext4",
];
/// On newer models, programs copy memory with string instructions that QEMU runs a byte at a time.
const CPU: &str = "Nehalem";
/// With a thread for each CPU, QEMU can run a stale breakpoint while the kernel patches its own code,
/// as it does to switch a tracepoint, and the guest panics.
const ACCELERATOR: &str = "tcg,thread=single";
const BOOT_OPTIONS: &str =
    "console=ttyS0 loglevel=2 panic=-1 mitigations=off init_on_alloc=0 hardened_usercopy=off";
const TIME_LIMIT: &str = "120m";

const INIT: &str = r#"#!/busybox sh
/busybox mkdir -p /bin /proc /host
/busybox mount -t proc proc /proc
/busybox --install -s /bin
export PATH=/bin
for module in $(cat /modules/order); do insmod "/modules/$module"; done
if [ -n "$disk" ]; then
    mkdir -p /dev; mount -t devtmpfs dev /dev; mount -t ext4 /dev/vda /host
    mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000 job /host/job
    exec switch_root /host /lib/systemd/systemd --show-status=no
fi
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,ro,cache=loose host /host
mount -t proc proc /host/proc
mount -t sysfs sys /host/sys
mount -t cgroup2 cgroup /host/sys/fs/cgroup
mount -t devtmpfs dev /host/dev
mkdir -p /host/dev/pts /host/dev/shm
mount -t devpts pts /host/dev/pts
mount -t tmpfs run /host/run
mount -t tmpfs shm /host/dev/shm
mkdir /host/run/job
mount -t 9p -o trans=virtio,version=9p2000.L job /host/run/job
cp /busybox /host/run
exec switch_root /host /bin/sh -c 'sh /run/job/script < /dev/null 2>&1 | cat; /run/busybox poweroff -f'
"#;

#[derive(clap::Args)]
pub struct Options {
    #[arg(value_parser = ["6.1", "6.12"])]
    kernel: String,
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub struct Guest {
    directory: PathBuf,
}

pub fn run(options: &Options) -> Result<()> {
    let kernel =
        KERNELS.iter().find(|kernel| kernel.name == options.kernel).context("no such kernel")?;
    let guest = Guest::prepare(kernel)?;
    guest.command(&options.command)?.run()?;
    ensure!(guest.status() == Some(0), "the command in the guest failed");
    Ok(())
}

impl Guest {
    pub fn prepare(kernel: &Kernel) -> Result<Guest> {
        setup::programs(&[
            ("qemu-system-x86_64", "qemu-system-x86"),
            ("cpio", "cpio"),
            ("modprobe", "kmod"),
            ("xz", "xz-utils"),
        ])?;
        let directory = tools().join(format!("guest-{}", kernel.name));
        once(&directory, &format!("{}{MODULES:?}{INIT}", kernel.package), || {
            build(kernel, &directory)
        })?;
        Ok(Guest { directory })
    }

    /// Boots, runs `line` as root in the checkout, and powers off.
    pub fn command(&self, line: &[impl AsRef<str>]) -> Result<Command> {
        let quote = |word: &str| format!("'{}'", word.replace('\'', r"'\''"));
        let line: Vec<String> = line.iter().map(|word| quote(word.as_ref())).collect();
        let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH")?);
        // The checkout may itself be under /tmp, so temporary files go elsewhere.
        let script = format!(
            "export PATH={} HOME=/run TMPDIR=/run {GUEST_VARIABLE}=1
             cd {} && {}
             echo $? > /run/job/status",
            quote(&path),
            quote(&root().to_string_lossy()),
            line.join(" "),
        );
        self.boot(&script, "")
    }

    /// Boots systemd from a copy of `disk`, whose own service runs `line` with [`Guest::job`] at `/job`.
    pub fn command_on_disk(&self, disk: &Path, line: &str) -> Result<Command> {
        let mut qemu = self.boot(&format!("{line}\necho $? > /job/status"), "disk=1")?;
        let file = disk.display().to_string().replace(',', ",,");
        qemu.args(["-drive", &format!("file={file},format=raw,if=virtio,snapshot=on")]);
        Ok(qemu)
    }

    /// The directory that the guest can write to.
    pub fn job(&self) -> PathBuf {
        self.directory.join("job")
    }

    fn boot(&self, script: &str, variables: &str) -> Result<Command> {
        let job = self.job();
        fs::create_dir_all(&job)?;
        fs::write(job.join("script"), script)?;
        fs::write(job.join("status"), "")?;

        let share = |tag: &str, path: &Path, more: &str| {
            format!(
                "local,mount_tag={tag},path={},security_model=none{more}",
                path.display().to_string().replace(',', ",,")
            )
        };
        let mut qemu = Command::new("timeout");
        qemu.args([
            "--foreground",
            TIME_LIMIT,
            "qemu-system-x86_64",
            "-accel",
            ACCELERATOR,
            "-cpu",
            CPU,
            "-smp",
            "2",
            "-m",
            "3G",
        ])
        .args([
            "-nic",
            "none",
            "-display",
            "none",
            "-monitor",
            "none",
            "-serial",
            "stdio",
            "-no-reboot",
        ])
        .args(["-virtfs", &share("host", Path::new("/"), ",readonly=on,multidevs=remap")])
        .args(["-virtfs", &share("job", &job, "")])
        .args(["-append", &format!("{BOOT_OPTIONS} {variables}")])
        .arg("-kernel")
        .arg(self.directory.join("vmlinuz"))
        .arg("-initrd")
        .arg(self.directory.join("initramfs"));
        Ok(qemu)
    }

    /// The last command's exit status, if it got as far as that.
    pub fn status(&self) -> Option<u8> {
        fs::read_to_string(self.directory.join("job/status")).ok()?.trim().parse().ok()
    }
}

/// Downloads and unpacks the packages, without installing them, and keeps only what boots.
fn build(kernel: &Kernel, directory: &Path) -> Result<()> {
    say(format!("fetching Debian's {} kernel", kernel.name));
    let (unpacked, image) = (directory.join("unpacked"), directory.join("image"));
    fs::create_dir_all(image.join("modules"))?;
    let shell = |lines: &str| Command::new("sh").args(["-ec", lines]).current_dir(directory).read();
    setup::update_package_lists()?;
    let dependencies = shell(&format!("apt-cache depends {}", kernel.package)).unwrap_or_default();
    let package = dependencies
        .split_whitespace()
        .find(|word| word.starts_with(&format!("linux-image-{}.", kernel.name)));
    let package = package.with_context(|| {
        format!("apt has no {} kernel behind {}: the guests need Debian 12's packages; `--only host` runs without them", kernel.name, kernel.package)
    })?;
    shell(&format!(
        "apt-get -qq -o APT::Sandbox::User=root download {package} busybox-static; for file in *.deb; do dpkg -x $file unpacked; rm $file; done"
    ))?;
    shell(
        "mv unpacked/boot/vmlinuz-* vmlinuz; cp $(find unpacked -path '*bin/busybox') image/busybox; [ -e unpacked/lib ] || ln -s usr/lib unpacked/lib",
    )?;

    let version = shell("ls unpacked/lib/modules")?;
    let plan = shell(&format!(
        "PATH=$PATH:/usr/sbin:/sbin; depmod -b unpacked {version}
         modprobe -d unpacked -S {version} -C /dev/null --show-depends -a {}",
        MODULES.join(" ")
    ))?;
    let mut order: Vec<String> = Vec::new();
    for path in plan
        .lines()
        .filter_map(|line| line.strip_prefix("insmod "))
        .map(|path| directory.join(path.trim()))
    {
        let name = path
            .file_name()
            .context("no name")?
            .to_string_lossy()
            .trim_end_matches(".xz")
            .to_owned();
        if !order.contains(&name) {
            let module = Command::new("xz")
                .args(["--decompress", "--force", "--stdout"])
                .arg(&path)
                .output()?;
            ensure!(module.status.success(), "cannot read {}", path.display());
            fs::write(image.join("modules").join(&name), module.stdout)?;
            order.push(name);
        }
    }
    fs::write(image.join("modules/order"), order.join("\n"))?;
    fs::write(image.join("init"), INIT)?;
    fs::set_permissions(image.join("init"), fs::Permissions::from_mode(0o755))?;
    shell("cd image; find . | cpio --quiet --create --format=newc --owner=0:0 > ../initramfs")?;
    fs::remove_dir_all(unpacked)?;
    Ok(fs::remove_dir_all(image)?)
}
