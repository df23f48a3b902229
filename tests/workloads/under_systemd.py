"""The packages' life on a host with systemd, as an operator would lead it. It runs in a guest."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
import traceback
from contextlib import closing
from pathlib import Path
from urllib.request import urlopen

HOME = Path("/srv/agent")
CONFIG = Path("/etc/pathprobe/config.toml")
TESTS = []


def sh(line, check=True):
    done = subprocess.run(line, shell=True, text=True, capture_output=True)
    assert done.returncode == 0 or not check, f"{line}: {done.stdout}{done.stderr}"
    return done.stdout.strip()


def until(condition):
    deadline = time.monotonic() + 300
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.5)
    return value


def unit(name):
    return sh(f"systemctl show pathprobe --value -p {name}")


def status():
    return json.loads(sh("pathprobe status --json"))


def attached():
    """The eBPF programs other than systemd's own, the links, and the TC filters."""
    programs = json.loads(sh("bpftool -j prog"))
    names = [it.get("name", "sd_") for it in programs]
    filters = sh("tc filter show dev lo ingress; tc filter show dev lo egress")
    links = json.loads(sh("bpftool -j link"))
    return [name for name in names if not name.startswith("sd_")] + links + filters.split()


def call(name="agent"):
    """Makes a model call from a service of its own, and returns the response's id."""
    options = f"--quiet --pipe --wait --unit={name} -p User=nobody -p WorkingDirectory={HOME}"
    return json.loads(sh(f"systemd-run {options} python3 service.py ask hello < /dev/null"))["id"]


def steps(response_id):
    pathways = map(json.loads, sh("pathprobe export").splitlines())
    every = [step for pathway in pathways for step in pathway["steps"]]
    return [step for step in every if (step["llm"] or {}).get("response_id") == response_id]


def check_a_call_is_captured():
    response_id = call()
    found = until(lambda: len(found := steps(response_id)) >= 2 and found)
    seen = sorted((it["side"], it["process"]["unit"], it["complete"]) for it in found)
    assert seen == [("client", "agent.service", True), ("server", "model.service", True)], seen
    assert all(step["llm"]["input"] is None and step["tcp"]["rtt_ms"] for step in found), found
    return response_id


def test(function):
    TESTS.append(function)


@test
def the_package_installs_and_starts_nothing():
    shutil.copytree("/job", HOME, ignore=lambda _, names: [n for n in names if ".py" not in n])
    subject = "-subj /CN=model -addext subjectAltName=IP:127.0.0.1"
    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem"
    sh(f"cd {HOME}; openssl req -x509 {key} {subject} -out cert.pem; chmod -R a+rX .")
    server = "sh -c 'sleep infinity | python3 server.py'"
    sh(f"systemd-run --unit=model -p User=daemon -p WorkingDirectory={HOME} {server}")
    until(lambda: ":8443" in sh("ss -ltn"))
    sh("dpkg -i 1.deb")
    assert (unit("ActiveState"), unit("UnitFileState"), attached()) == ("inactive", "disabled", [])
    assert "pathprobe" in sh("zcat /usr/share/man/man1/pathprobe-run.1.gz")
    sh("bash -n /usr/share/bash-completion/completions/pathprobe; pathprobe config check")
    assert sh("systemd-analyze verify --man=no pathprobe.service 2>&1") == ""


@test
def the_unit_captures_another_service_under_its_hardening():
    assert sh("cat /proc/sys/kernel/perf_event_paranoid") == "3"
    # Under emulation a probe costs many times what it does on a real processor.
    CONFIG.write_text(CONFIG.read_text().replace('#overhead = "5%"', 'overhead = "100%"'))
    sh("systemctl enable --now pathprobe")
    assert urlopen("http://127.0.0.1:9477/readyz").read() == b"ok\n"
    features = {feature["name"]: feature for feature in status()["features"]}
    assert {"journal", "kernel_log"} <= features.keys(), features
    assert all(feature["available"] for feature in features.values()), features
    assert features["tls"]["detail"] == "uprobes", features
    check_a_call_is_captured()
    worker = sh(f"pgrep -P {unit('MainPID')}")
    held = sh(f"grep -E '^Cap(Inh|Prm|Eff|Amb)' /proc/{worker}/status").split()[1::2]
    assert set(held) == {"0" * 16}, held
    beat = unit("WatchdogTimestampMonotonic")
    until(lambda: unit("WatchdogTimestampMonotonic") != beat)
    assert "recording, as run 1" in sh("journalctl -u pathprobe -o cat -p info..info")
    assert sh("journalctl -q _UID=$(id -u pathprobe) -p warning") == ""
    print(sh("systemd-analyze security pathprobe | tail -1"))


@test
def only_its_group_reads_the_store():
    line = "HOME=/nonexistent setpriv --reuid=nobody --regid={} --clear-groups pathprobe list 2>&1"
    assert "service.py" in sh(line.format("pathprobe"))
    assert "member of its group" in sh(line.format("nogroup"), check=False)


@test
def a_reload_applies_a_good_file_and_fails_on_a_bad_one():
    good, pid = CONFIG.read_text(), unit("MainPID")
    CONFIG.write_text(good + "colour = 1")
    assert sh("systemctl reload pathprobe || echo failed") == "failed"
    until(lambda: b"reload_successful 0" in urlopen("http://127.0.0.1:9477/metrics").read())
    CONFIG.write_text(good.replace('#unit = ["postgresql@*.service"]', 'unit = ["vault*"]'))
    sh("systemctl reload pathprobe")
    until(lambda: status()["run"] == 2)
    hidden = call("vault")
    for name in ("vault-log", "open-log"):
        sh(f"systemd-run -q --unit={name} --description=log sh -c 'echo CUDA error; sleep 600'")
    check_a_call_is_captured()
    logs = "select count(*) from logs where body like '%cuda_error%'"
    with closing(
        sqlite3.connect("file:/var/lib/pathprobe/pathprobe.db?mode=ro", uri=True)
    ) as store:
        assert store.execute(logs).fetchone() == (1,)
    assert [step["side"] for step in steps(hidden)] == ["server"] and unit("MainPID") == pid


@test
def it_survives_a_restart_a_kill_and_an_upgrade():
    earlier, config = check_a_call_is_captured(), CONFIG.read_text()
    for line, outage in [
        ("systemctl restart pathprobe", "stopped"),
        ("systemctl kill -s KILL pathprobe", "killed"),
        ("dpkg -i 2.deb", "stopped"),
    ]:
        pid = unit("MainPID")
        sh(line)
        until(lambda old=pid: unit("MainPID") != old and unit("SubState") == "running")
        check_a_call_is_captured()
        last = status()["outages"][-1]
        assert last["kind"] == outage and last["end"], last
    assert not os.readlink(f"/proc/{unit('MainPID')}/exe").endswith("(deleted)")
    assert len(steps(earlier)) == 2 and CONFIG.read_text() == config
    sh("journalctl -u pathprobe | pathprobe verify --checkpoint -")


@test
def removal_leaves_no_probe_or_filter():
    assert attached()
    sh("dpkg --purge pathprobe")
    until(lambda: not attached())
    assert unit("LoadState") == "not-found" and not sh("pgrep pathprobe; true")
    assert call() and Path("/var/lib/pathprobe/pathprobe.db").exists()


@test
def the_rpm_and_the_tarball_work_too():
    sh("rpm -i --nodeps 1.rpm 2> /dev/null; systemctl enable --now pathprobe")
    pid = unit("MainPID")
    sh("rpm -U --nodeps 2.rpm 2> /dev/null")
    assert unit("MainPID") not in (pid, "0")
    sh("systemctl kill -s KILL pathprobe; rpm -e pathprobe 2> /dev/null")
    until(lambda: not attached())
    sh("tar -xf 1.gz -C / --strip-components=1 --no-overwrite-dir; systemd-sysusers")
    sh("systemctl daemon-reload; systemctl start pathprobe")
    assert unit("SubState") == "running"


passed = 0
for function in TESTS:
    try:
        function()
    except Exception:
        print(traceback.format_exc(), sh("journalctl -u pathprobe -o cat | tail -40"))
        print(f"test {function.__name__} ... FAILED")
        break
    print(f"test {function.__name__} ... ok")
    passed += 1
# Each test starts from where the one before left the host, so those after a failure fail with it.
print(f"test result: {passed} passed; {len(TESTS) - passed} failed;")
sys.exit(passed < len(TESTS))
