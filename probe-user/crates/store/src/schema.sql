-- Format version 1. `boot_ns`, `time_ns`, `start_ns` and `end_ns` are CLOCK_BOOTTIME nanoseconds, dated
-- through `anchors`. Other times are nanoseconds since 1970.
-- Retention deletes in an order of its own, so references are not enforced.
-- Ids are 16 hexadecimal digits. A `body` is JSON.

-- The hash chain, which docs/evidence-format.md defines. `body` is null where a row of another table,
-- with this number as its `entry`, has it. Retention leaves an entry its digest and no `salt`, until
-- all under its checkpoint are like that.
CREATE TABLE entries (
    number    INTEGER PRIMARY KEY,
    stored_ns INTEGER NOT NULL,
    kind      TEXT NOT NULL,
    run       INTEGER,
    pathway   TEXT,
    from_ns   INTEGER,
    to_ns     INTEGER,
    salt      BLOB,
    digest    BLOB NOT NULL,
    body      TEXT
) STRICT;
CREATE INDEX entries_by_pathway ON entries (pathway, kind) WHERE pathway IS NOT NULL;
CREATE INDEX notes_by_kind ON entries (kind) WHERE pathway IS NULL AND body IS NOT NULL;

-- `last` is the last entry that it or an earlier one covers.
CREATE TABLE checkpoints (
    number    INTEGER PRIMARY KEY,
    last      INTEGER NOT NULL,
    signature BLOB NOT NULL,
    body      TEXT NOT NULL
) STRICT;
CREATE INDEX checkpoints_by_last ON checkpoints (last);

-- The public keys, in order. `handover` is the signature of the key before.
CREATE TABLE keys (
    number    INTEGER PRIMARY KEY,
    signature BLOB NOT NULL,
    handover  BLOB,
    body      TEXT NOT NULL
) STRICT;

-- The pathways whose latest tally says that they may go on. `stored_ns` and `run` are their last step's.
CREATE TABLE open_pathways (
    tally     INTEGER PRIMARY KEY,
    root      TEXT NOT NULL UNIQUE,
    entries   INTEGER NOT NULL,
    stored_ns INTEGER NOT NULL,
    run       INTEGER NOT NULL
) STRICT;

-- `is_changed` until the chain has had what is new in `body`.
CREATE TABLE runs (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    is_changed INTEGER NOT NULL,
    body       TEXT NOT NULL
) STRICT;
CREATE INDEX changed_runs ON runs (id) WHERE is_changed;

-- A run gets a new anchor whenever the wall clock has moved against the boot clock.
CREATE TABLE anchors (
    entry   INTEGER PRIMARY KEY,
    run     INTEGER NOT NULL REFERENCES runs,
    boot_ns INTEGER NOT NULL,
    wall_ns INTEGER NOT NULL,
    UNIQUE (run, boot_ns)
) STRICT;

-- Each message once, however many requests resend it. All content is here, so that it can be erased.
-- `hash` finds a message. Only the salted `digest` is in the chain.
CREATE TABLE messages (
    id     INTEGER PRIMARY KEY,
    hash   BLOB NOT NULL UNIQUE,
    salt   BLOB NOT NULL,
    digest BLOB NOT NULL,
    body   TEXT NOT NULL
) STRICT;

-- A list of messages, as its last message and the list before that. A conversation's next request
-- adds only its new turns.
CREATE TABLE turns (
    id       INTEGER PRIMARY KEY,
    hash     BLOB NOT NULL UNIQUE,
    digest   BLOB NOT NULL,
    previous INTEGER REFERENCES turns,
    message  INTEGER NOT NULL REFERENCES messages
) STRICT;
CREATE INDEX turns_by_previous ON turns (previous) WHERE previous IS NOT NULL;
CREATE INDEX turns_by_message ON turns (message);

-- Steps and edges are appended, never rewritten. Erasure clears a step's four references to content,
-- and leaves their digest, `content`.
CREATE TABLE steps (
    number    INTEGER PRIMARY KEY AUTOINCREMENT,
    entry     INTEGER NOT NULL UNIQUE,
    stored_ns INTEGER NOT NULL,
    id        TEXT NOT NULL UNIQUE,
    pathway   TEXT NOT NULL REFERENCES pathways,
    run       INTEGER NOT NULL REFERENCES runs,
    input     INTEGER REFERENCES turns,
    output    INTEGER REFERENCES messages,
    -- The request's tool definitions, which are stored once as a message is.
    defined   INTEGER REFERENCES messages,
    -- The rest of its content, likewise.
    said      INTEGER REFERENCES messages,
    content   BLOB NOT NULL,
    erasure   INTEGER REFERENCES entries,
    body      TEXT NOT NULL
) STRICT;
CREATE INDEX steps_by_input ON steps (input) WHERE input IS NOT NULL;
CREATE INDEX steps_by_output ON steps (output) WHERE output IS NOT NULL;
CREATE INDEX steps_by_defined ON steps (defined) WHERE defined IS NOT NULL;
CREATE INDEX steps_by_said ON steps (said) WHERE said IS NOT NULL;
CREATE INDEX steps_by_erasure ON steps (erasure) WHERE erasure IS NOT NULL;
CREATE INDEX steps_by_pathway ON steps (pathway);
CREATE INDEX steps_by_run ON steps (run, pathway);

-- Request ids, response ids and business keys, by which a pathway is looked up.
CREATE TABLE labels (
    label   TEXT NOT NULL,
    pathway TEXT NOT NULL REFERENCES pathways,
    PRIMARY KEY (label, pathway)
) STRICT, WITHOUT ROWID;

-- Steps whose agent has the discreet name `name` are shown as those of `agent`.
CREATE TABLE aliases (
    entry INTEGER PRIMARY KEY,
    name  TEXT NOT NULL UNIQUE,
    agent TEXT NOT NULL
) STRICT;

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
    entry    INTEGER PRIMARY KEY,
    pathway  TEXT NOT NULL REFERENCES pathways,
    source   TEXT NOT NULL,
    target   TEXT NOT NULL,
    evidence TEXT NOT NULL,
    UNIQUE (pathway, source, target, evidence)
) STRICT;

-- Every pathway id ever issued. After a merge, `root` is the pathway that it is now part of.
-- `run` is the one in which it began.
CREATE TABLE pathways (
    id       TEXT PRIMARY KEY,
    root     TEXT NOT NULL,
    run      INTEGER NOT NULL REFERENCES runs,
    start_ns INTEGER NOT NULL,
    began_ns INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX pathways_by_root ON pathways (root);
CREATE INDEX pathways_by_start ON pathways (run, start_ns) WHERE id = root;
CREATE INDEX pathways_by_date ON pathways (began_ns) WHERE id = root;

CREATE TABLE connections (
    stored_ns INTEGER NOT NULL,
    run       INTEGER NOT NULL REFERENCES runs,
    body      TEXT NOT NULL
) STRICT;
CREATE INDEX connections_by_run ON connections (run);

-- `pid` is null for a line that may concern any process, and `rank` is 0 for one that reports a fault.
CREATE TABLE logs (
    entry     INTEGER PRIMARY KEY,
    run       INTEGER NOT NULL REFERENCES runs,
    time_ns   INTEGER NOT NULL,
    pid       INTEGER,
    rank      INTEGER NOT NULL,
    said      INTEGER REFERENCES messages,
    content   BLOB NOT NULL,
    erasure   INTEGER REFERENCES entries,
    body      TEXT NOT NULL
) STRICT;
CREATE INDEX logs_by_time ON logs (run, time_ns, pid, rank);
CREATE INDEX logs_by_said ON logs (said) WHERE said IS NOT NULL;
CREATE INDEX logs_by_erasure ON logs (erasure) WHERE erasure IS NOT NULL;

CREATE TABLE usage (
    entry     INTEGER PRIMARY KEY,
    run       INTEGER NOT NULL REFERENCES runs,
    cgroup    TEXT NOT NULL,
    time_ns   INTEGER NOT NULL,
    body      TEXT NOT NULL,
    UNIQUE (run, cgroup, time_ns)
) STRICT;

-- The packets between two times, or with an `entry` that step's token times. They have a size limit
-- of their own.
CREATE TABLE traces (
    stored_ns INTEGER NOT NULL,
    run       INTEGER NOT NULL REFERENCES runs,
    entry     INTEGER,
    start_ns  INTEGER,
    end_ns    INTEGER,
    data      BLOB NOT NULL
) STRICT;
CREATE INDEX traces_by_entry ON traces (entry) WHERE entry IS NOT NULL;
CREATE INDEX traces_by_time ON traces (run, end_ns, start_ns) WHERE entry IS NULL;
-- A row takes about 64 bytes beside its data.
CREATE TRIGGER trace_added AFTER INSERT ON traces
    BEGIN UPDATE service SET trace_bytes = trace_bytes + length(new.data) + 64; END;
CREATE TRIGGER trace_deleted AFTER DELETE ON traces
    BEGIN UPDATE service SET trace_bytes = trace_bytes - length(old.data) - 64; END;

-- What the API was given. `id` is a pathway's, a step's or a response's.
CREATE TABLE scores (
    id       TEXT PRIMARY KEY,
    pathway  TEXT NOT NULL REFERENCES pathways,
    category TEXT,
    score    REAL NOT NULL
) STRICT;
CREATE INDEX scores_by_pathway ON scores (pathway);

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

-- One row. While the service records, it has stored all that ended before `covered_ns`. Retention has
-- reached `deleted_ns`.
CREATE TABLE service (
    covered_ns  INTEGER,
    deleted_ns  INTEGER,
    trace_bytes INTEGER NOT NULL
) STRICT;
INSERT INTO service VALUES (NULL, NULL, 0);
