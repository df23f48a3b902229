-- Format version 1. Times named *_ns are CLOCK_BOOTTIME nanoseconds, dated through `anchors`.
-- Ids are 16 hexadecimal digits. A `body` is JSON.

CREATE TABLE runs (
    id   INTEGER PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

-- A run gets a new anchor whenever the wall clock has moved against the boot clock.
CREATE TABLE anchors (
    run     INTEGER NOT NULL REFERENCES runs,
    boot_ns INTEGER NOT NULL,
    wall_ns INTEGER NOT NULL,
    PRIMARY KEY (run, boot_ns)
) STRICT, WITHOUT ROWID;

-- Each message once, however many requests resend it.
CREATE TABLE messages (
    id   INTEGER PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    body TEXT NOT NULL
) STRICT;

-- A list of messages, as its last message and the list before that. A conversation's next request
-- adds only its new turns.
CREATE TABLE turns (
    id       INTEGER PRIMARY KEY,
    hash     BLOB NOT NULL UNIQUE,
    previous INTEGER REFERENCES turns,
    message  INTEGER NOT NULL REFERENCES messages
) STRICT;

-- Steps and edges are appended, never rewritten.
CREATE TABLE steps (
    id      TEXT NOT NULL UNIQUE,
    pathway TEXT NOT NULL REFERENCES pathways,
    input   INTEGER REFERENCES turns,
    output  INTEGER REFERENCES messages,
    body    TEXT NOT NULL
) STRICT;
CREATE INDEX steps_by_pathway ON steps (pathway);

CREATE TABLE edges (
    pathway  TEXT NOT NULL REFERENCES pathways,
    source   TEXT NOT NULL,
    target   TEXT NOT NULL,
    evidence TEXT NOT NULL,
    PRIMARY KEY (pathway, source, target, evidence)
) STRICT, WITHOUT ROWID;

-- Every pathway id ever issued. After a merge, `root` is the pathway that it is now part of.
CREATE TABLE pathways (
    id       TEXT PRIMARY KEY,
    root     TEXT NOT NULL,
    run      INTEGER NOT NULL REFERENCES runs,
    start_ns INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX pathways_by_root ON pathways (root);
CREATE INDEX pathways_by_start ON pathways (run, start_ns) WHERE id = root;

CREATE TABLE connections (
    run  INTEGER NOT NULL REFERENCES runs,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX connections_by_run ON connections (run);
