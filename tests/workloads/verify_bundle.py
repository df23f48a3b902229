"""Verify evidence bundles, and print one line of JSON for each.

This is written from docs/evidence-format.md alone, and shares no code with `pathprobe verify`.
Where the two disagree, one of them or that page is wrong.
"""

import argparse
import hashlib
import json
import re
import sys
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NoReturn

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

Json = dict[str, Any]

MAX_LINE = 256 << 20
MAX_COUNT = 4096
ZERO = "00" * 32
DER_PREFIX = bytes.fromhex("302a300506032b6570032100")
KINDS = (
    "step|edge|finding|merge|tally|log|usage|run|anchor|alias|gap|outage|outage_end|config|cut"
    "|erasure|hold|release"
)

ID, SALT, HASH, SIGNATURE = (f'"[0-9a-f]{{{2 * size}}}"' for size in (8, 16, 32, 64))
NUMBER = "(?:0|[1-9][0-9]{0,19})"
TIME = "(?:0|-?[1-9][0-9]{0,18})"
TIMES = rf"(?:null|\[{TIME},{TIME}\])"
DATE = r'"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]{1,9})?Z"'
PART = f"(?:null|{HASH})"
BODY = '"body":(?P<body>.+)'
# The one spelling of each type's members.
MEMBERS = {
    "pathprobe_bundle": (
        rf'"format":1,"range":(?:null|\{{"since":(?:null|{DATE}),"until":(?:null|{DATE})\}})'
    ),
    "key": f'"signature":{SIGNATURE},"handover":(?:null|{SIGNATURE}),{BODY}',
    "checkpoint": f'"signature":{SIGNATURE},{BODY}',
    "entry": (
        f'"number":{NUMBER},"kind":"(?:{KINDS})","run":(?:null|{NUMBER}),"pathway":(?:null|{ID}),'
        f'"times":{TIMES},"salt":{SALT},"digest":{HASH},(?:"content":{HASH},'
        rf'(?:"parts":\[{PART},{PART},{PART},{PART}\]|"erasure":{NUMBER}),)?{BODY}'
    ),
    "outside": f'"times":{TIMES},"digest":{HASH}',
    "hidden": f'"entries":{NUMBER},"hash":{HASH}',
    "message": f'"digest":{HASH},"salt":{SALT},{BODY}',
    "turn": f'"digest":{HASH},"previous":{PART},"message":{HASH}',
    "end": f'"sha256":{HASH}',
}
LINES = {name: re.compile(rf'\{{"{name}":\{{{text}\}}\}}\n') for name, text in MEMBERS.items()}


class Fault(Exception):
    """What is wrong with a bundle."""


def require(holds: object, fault: str) -> None:
    if not holds:
        raise Fault(fault)


def sha256(*parts: bytes | str) -> str:
    """Hash the parts, joined. A string is hexadecimal, and stands for its bytes."""
    joined = b"".join(bytes.fromhex(part) if isinstance(part, str) else part for part in parts)
    return hashlib.sha256(joined).hexdigest()


def check_signature(key: str, signature: str, text: bytes, what: str) -> None:
    public = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))
    try:
        public.verify(bytes.fromhex(signature), text)
    except InvalidSignature:
        raise Fault(f"{what} is wrong") from None


def check_members(body: Json, **patterns: str) -> None:
    """Check the types of a body's members, each by a pattern for its JSON."""
    for name, pattern in patterns.items():
        require(name in body, f"the body has no `{name}`")
        text = json.dumps(body[name], separators=(",", ":"))
        require(re.fullmatch(pattern, text), f"the body's `{name}` is malformed")


def nanoseconds(date: str) -> int:
    seconds, _, decimals = date.removesuffix("Z").partition(".")
    return int(datetime.fromisoformat(seconds + "Z").timestamp()) * 10**9 + int(f"{decimals:0<9}")


def meets(times: list[int] | None, since: int | None, until: int | None) -> bool:
    if times is None:
        return False
    return (since is None or times[1] >= since) and (until is None or times[0] < until)


def refuse_constant(name: str) -> NoReturn:
    raise Fault(f"{name} is not JSON")


def parse(line: bytes) -> tuple[str, Json, bytes]:
    """Return a line's type, its members, and its body's bytes as they stand."""
    require(len(line) <= MAX_LINE, "the line is too long")
    text = line.decode()
    for name, pattern in LINES.items():
        if match := pattern.fullmatch(text):
            body = match.groupdict().get("body")
            if body is None:
                return name, json.loads(text)[name], b""
            # The body is parsed apart, or it could close itself and add members to the line.
            members = json.loads(text[: match.start("body")] + "null}}")[name]
            members["body"] = json.loads(body, parse_constant=refuse_constant)
            return name, members, body.encode()
    raise Fault("the line is not spelled as any of the format's")


class Tree:
    """The root of a checkpoint's entries, from its leaves and whole subtrees in order."""

    def __init__(self) -> None:
        self.leaves = 0
        self.hides = False
        self.peaks: list[tuple[int, str]] = []

    def add(self, size: int, node: str) -> None:
        self.leaves += size
        while self.peaks and self.peaks[-1][0] == size:
            size, node = 2 * size, sha256(b"\1", self.peaks.pop()[1], node)
        self.peaks.append((size, node))

    def root(self) -> str:
        node = self.peaks[-1][1]
        for _, left in reversed(self.peaks[:-1]):
            node = sha256(b"\1", left, node)
        return node


@dataclass
class Verifier:
    """One pass over a bundle. Each `on_TYPE` takes a line's members and its body's bytes."""

    trusted: list[str]
    line: int = 0
    hasher: Any = field(default_factory=hashlib.sha256)
    report: Json | None = None
    range: Json | None = None
    covered: int = 0
    keys: list[Json] = field(default_factory=list)
    signers: list[str] = field(default_factory=list)
    vouched: bool = False
    checkpoint: Json | None = None
    checkpoint_hash: str = ZERO
    tree: Tree = field(default_factory=Tree)
    content: set[tuple[str, str]] = field(default_factory=set)  # line type and digest
    unused: set[tuple[str, str]] = field(default_factory=set)
    awaited: dict[int, set[int]] = field(default_factory=dict)  # erasure: what it must list
    merged_into: dict[str, str] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    untallied: set[str] = field(default_factory=set)
    run_kinds: dict[int, set[str]] = field(default_factory=dict)
    outages: set[int] = field(default_factory=set)
    notices: list[tuple[Json, dict[int, list[int]]]] = field(default_factory=list)  # those absent
    step_times: list[int] = field(default_factory=list)
    whole_from: str | None = None
    signer: Json | None = None
    steps: int = 0
    erased_steps: int = 0

    def read(self, path: str) -> Json:
        with open(path, "rb") as file:
            while line := file.readline(MAX_LINE + 1):
                self.line += 1
                require(self.report is None, "a line follows the end")
                name, members, raw = parse(line)
                is_header = name == "pathprobe_bundle"
                require(is_header == (self.line == 1), "the header must be first, and only there")
                getattr(self, f"on_{name}")(members, raw)
                self.hasher.update(line)
        if self.report is None:
            raise Fault("the bundle has no end")
        return self.report

    def on_pathprobe_bundle(self, header: Json, _: bytes) -> None:
        if header["range"] is not None:
            self.range = {
                name: date and nanoseconds(date) for name, date in header["range"].items()
            }

    def meets(self, times: list[int] | None) -> bool:
        return self.range is not None and meets(times, **self.range)

    def on_key(self, line: Json, raw: bytes) -> None:
        require(self.checkpoint is None, "a key follows a checkpoint")
        key, text = line["body"], b"pathprobe key 1\n" + raw
        check_members(key, store=ID, key=HASH, previous=PART, first_checkpoint=NUMBER, time=DATE)
        check_signature(key["key"], line["signature"], text, "the key's signature")
        if self.keys:
            before = self.keys[-1]
            require(key["store"] == before["store"], "the key is another store's")
            require(key["previous"] == before["key"], "the key does not name the one before")
            require(key["first_checkpoint"] >= before["first_checkpoint"], "the key begins early")
            if line["handover"]:
                check_signature(before["key"], line["handover"], text, "the handover")
        else:
            require(key["previous"] is None and key["first_checkpoint"] == 1, "a key is missing")
            require(line["handover"] is None, "the first key has a handover")
        fingerprint = "SHA256:" + sha256(DER_PREFIX, key["key"])
        self.vouched = fingerprint in self.trusted or (self.vouched and bool(line["handover"]))
        self.keys.append(key)
        self.signers.append(fingerprint)

    def on_checkpoint(self, line: Json, raw: bytes) -> None:
        self.close_checkpoint()
        require(self.keys, "no key comes before the checkpoint")
        require(self.vouched or not self.trusted, "no trusted key vouches for the last key")
        body, text = line["body"], b"pathprobe checkpoint 1\n" + raw
        check_members(body, store=ID, number=NUMBER, time=DATE, previous=HASH, root=HASH)
        check_members(body, first=NUMBER, count=NUMBER, times=TIMES, reach=TIMES)
        check_members(body, lasting=rf"\[(?:{NUMBER}(?:,{NUMBER})*)?\]")
        before = self.checkpoint or {"number": 0, "first": 0, "count": 0}
        require(body["number"] > before["number"], "the checkpoint's number does not rise")
        signer = [key for key in self.keys if key["first_checkpoint"] <= body["number"]][-1]
        check_signature(signer["key"], line["signature"], text, "the checkpoint's signature")
        require(body["store"] == signer["store"], "the checkpoint is another store's")
        require(body["count"] <= MAX_COUNT, "the checkpoint covers too many entries")
        require(body["first"] >= before["first"] + before["count"], "two checkpoints overlap")
        if body["number"] == before["number"] + 1:
            require(body["previous"] == self.checkpoint_hash, "`previous` does not fit")
        self.signer = signer
        self.notices.append((body, dict(body["notices"])))
        self.checkpoint, self.checkpoint_hash, self.tree = body, sha256(text), Tree()

    def close_checkpoint(self) -> None:
        """Check the entries that followed the latest checkpoint, and see what it covers."""
        body, tree = self.checkpoint, self.tree
        if body is None:
            return
        n = body["number"]
        if tree.leaves:
            require(tree.leaves == body["count"], f"checkpoint {n} lacks some of its entries")
            require(tree.root() == body["root"], f"checkpoint {n}'s entries do not give its root")
        shown = tree.leaves > 0 and not tree.hides
        by_itself = self.covered == n - 1 and (shown or not self.meets(body["times"]))
        by_reach = self.covered >= n & (n - 1) and not self.meets(body["reach"])
        if by_itself or by_reach:
            self.covered = n

    def next_number(self, size: int) -> int:
        """Return the number of the next leaf, if the checkpoint has room for `size` more."""
        if self.checkpoint is None or self.tree.leaves + size > self.checkpoint["count"]:
            raise Fault("no checkpoint covers this")
        return self.checkpoint["first"] + self.tree.leaves

    def add_leaf(self, line: Json) -> None:
        numbers = [self.next_number(1), *(line["times"] or [])]
        packed = (number.to_bytes(8, "big", signed=True) for number in numbers)
        self.tree.add(1, sha256(b"\0", *packed, line["digest"]))

    def on_outside(self, line: Json, _: bytes) -> None:
        require(self.range is not None, "`outside` is in a bundle without a range")
        require(not self.meets(line["times"]), "an entry that meets the range is left out")
        self.add_leaf(line)

    def on_hidden(self, line: Json, _: bytes) -> None:
        size = line["entries"]
        require(size.bit_count() == 1 and self.tree.leaves % size == 0, "not a whole subtree")
        self.next_number(size)
        self.tree.add(size, line["hash"])
        self.tree.hides = True

    def on_entry(self, entry: Json, raw: bytes) -> None:
        number, kind, body = entry["number"], entry["kind"], entry["body"]
        require(number == self.next_number(1), f"entry {number} is out of place")
        values = (entry.get(name) for name in ("kind", "run", "pathway", "content"))
        head = " ".join("" if value is None else str(value) for value in values) + "\n"
        digest = sha256(entry["salt"], head.encode(), raw)
        require(digest == entry["digest"], f"entry {number} does not give its digest")
        self.add_leaf(entry)
        self.check_content(entry)
        if entry["pathway"] is not None:
            self.count(entry)
        if entry["run"] is not None:
            self.run_kinds.setdefault(entry["run"], set()).add(kind)
        self.notices[-1][1].pop(number, None)
        if kind == "cut":
            self.whole_from = body["whole_from"]
        elif kind == "step":
            times = self.step_times + entry["times"]
            self.step_times = [min(times), max(times)]
            self.steps += 1
            self.erased_steps += "erasure" in entry
        elif kind == "outage":
            self.outages.add(number)
        elif kind == "outage_end":
            check_members(body, began=NUMBER)
            self.outages.add(body["began"])
        elif kind == "erasure":
            unlisted = self.awaited.pop(number, set()) - set(body["entries"])
            require(not unlisted, f"the erasure does not list entries {sorted(unlisted)}")

    def define(self, name: str, stated: str, digest: str) -> None:
        require(digest == stated, f"the {name} does not give its digest")
        require((name, digest) not in self.content, f"the {name} is repeated")
        self.content.add((name, digest))
        self.unused.add((name, digest))

    def refer(self, name: str, digest: str | None) -> None:
        if digest is not None:
            require((name, digest) in self.content, f"{name} {digest} has not come before")
            self.unused.discard((name, digest))

    def on_message(self, line: Json, raw: bytes) -> None:
        self.define("message", line["digest"], sha256(line["salt"], raw))

    def on_turn(self, line: Json, _: bytes) -> None:
        self.refer("turn", line["previous"])
        self.refer("message", line["message"])
        self.define("turn", line["digest"], sha256(line["previous"] or ZERO, line["message"]))

    def check_content(self, entry: Json) -> None:
        expected = entry["kind"] in ("step", "log")
        require(("content" in entry) == expected, "steps and logs have content, and nothing else")
        if "parts" in entry:
            for index, part in enumerate(entry["parts"]):
                self.refer("message" if index else "turn", part)
            digest = sha256(*(part or ZERO for part in entry["parts"]))
            require(digest == entry["content"], "the parts do not give the content's digest")
        elif "erasure" in entry:
            self.awaited.setdefault(entry["erasure"], set()).add(entry["number"])

    def whole(self, pathway: str) -> str:
        """Return the pathway that this one is now part of, which may be itself."""
        while pathway in self.merged_into:
            pathway = self.merged_into[pathway]
        return pathway

    def count(self, entry: Json) -> None:
        pathway, body = self.whole(entry["pathway"]), entry["body"]
        count = self.counts.setdefault(pathway, 0)
        if entry["kind"] == "tally":
            check_members(body, entries=NUMBER, closed="true|false")
            require(body["entries"] == count, f"pathway {pathway} does not match its tally")
            self.untallied.discard(pathway)
            return
        if entry["kind"] == "merge":
            check_members(body, merged=ID)
            merged = self.whole(body["merged"])
            if merged != pathway:
                self.merged_into[merged] = pathway
                self.untallied.discard(merged)
                count += self.counts.pop(merged, 0)
        self.counts[pathway] = count + 1
        self.untallied.add(pathway)

    def has_all_notices(self) -> bool:
        if not self.step_times:
            return True
        since, until = self.step_times[0], self.step_times[1] + 1
        if self.whole_from is not None:
            since = max(since, nanoseconds(self.whole_from))
        covered = 0
        for body, absent in self.notices:
            n = body["number"]
            shown = not any(meets(times, since, until) for times in absent.values())
            passed = not meets(body["notice_reach"], since, until)
            if (covered == n - 1 and shown) or (covered >= n & (n - 1) and passed):
                covered = n
        return since >= until or covered == self.notices[-1][0]["number"]

    def on_end(self, line: Json, _: bytes) -> None:
        require(line["sha256"] == self.hasher.hexdigest(), "the lines do not give the last hash")
        self.close_checkpoint()
        if (last := self.checkpoint) is None:
            raise Fault("the bundle has no checkpoint")
        require(not self.unused, "nothing refers to a message or a turn")
        require(not self.awaited, f"erasures {sorted(self.awaited)} are missing")
        require(not self.untallied, f"pathways {sorted(self.untallied)} do not end with a tally")
        for run, kinds in self.run_kinds.items():
            require({"run", "anchor"} <= kinds, f"run {run} lacks its `run` entry or its anchor")
        require(self.outages.issuperset(last["lasting"]), "a lasting outage is missing")
        require(self.range is None or self.covered == last["number"], "the range is not covered")
        require(self.has_all_notices(), "a notice of the steps' time may be missing")
        require(self.signer is self.keys[-1], "the last key did not sign the last checkpoint")
        self.report = {
            "verified": True,
            "sha256": line["sha256"],
            "signers": self.signers,
            "pathways": len(self.counts),
            "steps": self.steps,
            "erased_steps": self.erased_steps,
            "last_checkpoint": f"{last['store']}/{last['number']}/{self.checkpoint_hash}",
        }


def verify(path: str, trusted: list[str]) -> Json:
    verifier = Verifier(trusted)
    try:
        return {"file": path, **verifier.read(path)}
    except (Fault, OSError) as error:
        fault = str(error)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError, MemoryError) as error:
        fault = f"malformed ({type(error).__name__}: {error})"
    return {"file": path, "verified": False, "error": f"line {max(verifier.line, 1)}: {fault}"}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--key", action="append", default=[], metavar="SHA256:FINGERPRINT", help="a trusted key"
    )
    parser.add_argument("bundles", nargs="+", metavar="BUNDLE")
    arguments = parser.parse_args()
    failed = False
    for path in arguments.bundles:
        report = verify(path, arguments.key)
        failed |= not report["verified"]
        print(json.dumps(report))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
