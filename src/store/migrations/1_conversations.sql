CREATE TABLE users (
    id   TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    role TEXT NOT NULL
);

INSERT INTO users (id, name, role) VALUES ('owner', 'owner', 'admin');

-- `body` is the whole record as JSON. Other columns repeat what queries need.
-- Text from outside is always JSON-encoded, which keeps NUL out of the database.
CREATE TABLE conversations (
    id         TEXT PRIMARY KEY,
    owner      TEXT NOT NULL REFERENCES users (id),
    client_key TEXT,
    updated_at BIGINT NOT NULL,
    body       TEXT NOT NULL
);

CREATE UNIQUE INDEX conversations_by_key ON conversations (owner, client_key) WHERE client_key IS NOT NULL;
CREATE INDEX conversations_by_activity ON conversations (owner, updated_at, id);

CREATE TABLE messages (
    conversation    TEXT NOT NULL REFERENCES conversations (id) ON DELETE CASCADE,
    id              TEXT NOT NULL,
    parent          TEXT,
    -- 1 while the message is queued or streaming.
    is_open         BIGINT NOT NULL,
    idempotency_key TEXT,
    body            TEXT NOT NULL,
    PRIMARY KEY (conversation, id)
);

CREATE INDEX messages_open ON messages (conversation) WHERE is_open = 1;
CREATE UNIQUE INDEX messages_by_key ON messages (conversation, idempotency_key) WHERE idempotency_key IS NOT NULL;

-- The answer in progress, in the pieces in which it was appended. They go when it ends.
CREATE TABLE checkpoints (
    conversation TEXT NOT NULL REFERENCES conversations (id) ON DELETE CASCADE,
    number       BIGINT NOT NULL,
    body         TEXT NOT NULL,
    PRIMARY KEY (conversation, number)
);
