-- Format version 1. Times named *_ns are CLOCK_BOOTTIME nanoseconds, dated through `anchors`,
-- except that `stored_ns` and those of `outages` and `service` are nanoseconds since 1970.
-- Retention deletes in an order of its own, so references are not enforced.
-- Ids are 16 hexadecimal digits. A `body` is JSON.

CREATE TABLE runs (
    id   INTEGER PRIMARY KEY AUTOINCREMENT,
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
CREATE INDEX turns_by_previous ON turns (previous) WHERE previous IS NOT NULL;
CREATE INDEX turns_by_message ON turns (message);

-- Steps and edges are appended, never rewritten.
CREATE TABLE steps (
    number    INTEGER PRIMARY KEY AUTOINCREMENT,
    stored_ns INTEGER NOT NULL,
    id        TEXT NOT NULL UNIQUE,
    pathway   TEXT NOT NULL REFERENCES pathways,
    run       INTEGER NOT NULL REFERENCES runs,
    input     INTEGER REFERENCES turns,
    output    INTEGER REFERENCES messages,
    -- The request's tool definitions, which are stored once as a message is.
    defined   INTEGER REFERENCES messages,
    body      TEXT NOT NULL
) STRICT;
CREATE INDEX steps_by_input ON steps (input) WHERE input IS NOT NULL;
CREATE INDEX steps_by_output ON steps (output) WHERE output IS NOT NULL;
CREATE INDEX steps_by_defined ON steps (defined) WHERE defined IS NOT NULL;
CREATE INDEX steps_by_pathway ON steps (pathway);
CREATE INDEX steps_by_run ON steps (run, pathway);

-- Request ids, response ids and business keys, by which a pathway is looked up.
CREATE TABLE labels (
    label   TEXT NOT NULL,
    pathway TEXT NOT NULL REFERENCES pathways,
    PRIMARY KEY (label, pathway)
) STRICT, WITHOUT ROWID;

-- Steps that were given `name` are shown as those of `agent`.
CREATE TABLE aliases (
    name  TEXT PRIMARY KEY,
    agent TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- Each model version that has answered for a name, in the order in which they first did.
CREATE TABLE served_models (
    asked  TEXT NOT NULL,
    served TEXT NOT NULL,
    UNIQUE (asked, served)
) STRICT;

-- The linker's hashes of recent steps, for the next recording. They are deleted as they age.
CREATE TABLE memos (
    run     INTEGER NOT NULL REFERENCES runs,
    pathway TEXT NOT NULL REFERENCES pathways,
    end_ns  INTEGER NOT NULL,
    memo    BLOB NOT NULL
) STRICT;
CREATE INDEX memos_by_end ON memos (end_ns);

CREATE TABLE edges (
    pathway  TEXT NOT NULL REFERENCES pathways,
    source   TEXT NOT NULL,
    target   TEXT NOT NULL,
    evidence TEXT NOT NULL,
    PRIMARY KEY (pathway, source, target, evidence)
) STRICT, WITHOUT ROWID;

-- Every pathway id ever issued. After a merge, `root` is the pathway that it is now part of.
-- `run` is the one in which it began.
CREATE TABLE pathways (
    id       TEXT PRIMARY KEY,
    root     TEXT NOT NULL,
    run      INTEGER NOT NULL REFERENCES runs,
    start_ns INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX pathways_by_root ON pathways (root);
CREATE INDEX pathways_by_start ON pathways (run, start_ns) WHERE id = root;

CREATE TABLE connections (
    stored_ns INTEGER NOT NULL,
    run       INTEGER NOT NULL REFERENCES runs,
    body      TEXT NOT NULL
) STRICT;
CREATE INDEX connections_by_run ON connections (run);

-- `pid` is null for a line that may concern any process, and `rank` is 0 for one that reports a fault.
CREATE TABLE logs (
    stored_ns INTEGER NOT NULL,
    run       INTEGER NOT NULL REFERENCES runs,
    time_ns   INTEGER NOT NULL,
    pid       INTEGER,
    rank      INTEGER NOT NULL,
    body      TEXT NOT NULL
) STRICT;
CREATE INDEX logs_by_time ON logs (run, time_ns, pid, rank);

CREATE TABLE usage (
    stored_ns INTEGER NOT NULL,
    run       INTEGER NOT NULL REFERENCES runs,
    cgroup    TEXT NOT NULL,
    time_ns   INTEGER NOT NULL,
    body      TEXT NOT NULL,
    UNIQUE (run, cgroup, time_ns)
) STRICT;

-- Findings that take many pathways to see. `topic` keeps a repeated comparison from adding another.
CREATE TABLE raised (
    pathway TEXT NOT NULL REFERENCES pathways,
    topic   TEXT NOT NULL,
    body    TEXT NOT NULL,
    PRIMARY KEY (pathway, topic)
) STRICT, WITHOUT ROWID;

-- Trials that have not ended. `call` is the options that resume one.
CREATE TABLE trials (
    run    INTEGER PRIMARY KEY REFERENCES runs,
    call   TEXT NOT NULL UNIQUE,
    ledger TEXT NOT NULL
) STRICT;

CREATE TABLE trial_plans (
    run  INTEGER PRIMARY KEY REFERENCES runs,
    body TEXT NOT NULL
) STRICT;

-- `end_ns` is null while one lasts.
CREATE TABLE outages (
    kind     TEXT NOT NULL,
    start_ns INTEGER NOT NULL,
    end_ns   INTEGER,
    detail   TEXT NOT NULL
) STRICT;
CREATE INDEX outages_by_end ON outages (end_ns);

-- One row. While the service records, it has stored all that ended before `covered_ns`. Retention has
-- reached `deleted_ns`.
CREATE TABLE service (
    covered_ns INTEGER,
    deleted_ns INTEGER
) STRICT;
INSERT INTO service VALUES (NULL, NULL);
