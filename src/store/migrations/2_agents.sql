-- These tables have no foreign keys: their rows can be written just after their conversation is
-- deleted, and a decision is meant to outlive it.

-- Approvals and questions, for as long as they wait.
CREATE TABLE pending (
    id           TEXT PRIMARY KEY,
    conversation TEXT NOT NULL,
    body         TEXT NOT NULL
);

CREATE INDEX pending_by_conversation ON pending (conversation);

-- The key lets only the first answer in.
CREATE TABLE decisions (
    request TEXT PRIMARY KEY,
    owner   TEXT NOT NULL,
    body    TEXT NOT NULL
);

CREATE INDEX decisions_by_owner ON decisions (owner, request);

CREATE TABLE grants (
    id           TEXT PRIMARY KEY,
    -- A hash of where it holds, the provider, the tool and the command.
    digest       TEXT NOT NULL UNIQUE,
    grantor      TEXT NOT NULL,
    conversation TEXT,
    body         TEXT NOT NULL
);

CREATE INDEX grants_by_grantor ON grants (grantor, id);
CREATE INDEX grants_by_conversation ON grants (conversation);

-- The agent sessions that have replied to a request for a title.
CREATE TABLE titled_sessions (
    conversation TEXT NOT NULL,
    session      TEXT NOT NULL,
    PRIMARY KEY (conversation, session)
);
