Name: pathprobe
Version: @VERSION@
Release: @REVISION@
Summary: Records AI agents' calls and TCP facts with eBPF
License: MIT OR Apache-2.0
AutoReqProv: no
Requires: glibc >= @GLIBC@, libgcc, systemd, /bin/kill

# The files are built and stripped already.
%global __os_install_post %{nil}
%global _build_id_links none

%description
pathprobe reads model and tool calls at the TLS library, and TCP facts in the
kernel, and joins them into one pathway for each execution sequence.
It needs Linux @KERNEL@ or later, or RHEL 9's, with BTF and cgroup v2.

%install
cp -a "%{_sourcedir}/." "%{buildroot}"

%post
systemd-sysusers pathprobe.conf
# The service reads other programs' plaintext, so it is never started unasked.
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
    systemctl try-restart pathprobe.service || echo "pathprobe did not restart; see: journalctl -u pathprobe" >&2
fi

%preun
if [ "$1" = 0 ]; then
    if [ -d /run/systemd/system ]; then
        systemctl stop pathprobe.service
    fi
    systemctl --no-reload disable pathprobe.service
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload
fi

%files
%defattr(-,root,root,-)
%dir /etc/pathprobe
%config(noreplace) /etc/pathprobe/config.toml
/usr/bin/pathprobe
/usr/lib/systemd/system/pathprobe.service
/usr/lib/sysusers.d/pathprobe.conf
/usr/share/bash-completion/completions/pathprobe
/usr/share/fish/vendor_completions.d/pathprobe.fish
/usr/share/zsh/*/_pathprobe
/usr/share/man/man1/*
/usr/share/doc/pathprobe
/usr/share/pathprobe
