-- One row for each running server. Each of its commits updates the row first, so deleting the row fences it.
CREATE TABLE nodes (
    id      TEXT PRIMARY KEY,
    seen    TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp(),
    commits BIGINT NOT NULL DEFAULT 0
);

-- Which node hosts each live conversation. A lease lasts as long as its node's row.
CREATE TABLE leases (
    conversation TEXT PRIMARY KEY,
    node         TEXT NOT NULL DEFAULT current_setting('greenroom.node') REFERENCES nodes (id) ON DELETE CASCADE
);

CREATE INDEX leases_by_node ON leases (node);

-- Places in the lines that nodes share: a person's turns, or a provider's calls.
CREATE TABLE holds (
    id      TEXT PRIMARY KEY,
    number  BIGINT GENERATED ALWAYS AS IDENTITY,
    -- Null once it has ended, so that it outlives the node.
    node    TEXT DEFAULT current_setting('greenroom.node') REFERENCES nodes (id) ON DELETE CASCADE,
    line    TEXT NOT NULL,
    weight  BIGINT NOT NULL,
    taken   TIMESTAMPTZ NOT NULL DEFAULT clock_timestamp(),
    is_open BOOLEAN NOT NULL DEFAULT true
);

CREATE INDEX holds_by_line ON holds (line, number);

-- Changes to what each node keeps in memory.
CREATE TABLE bulletins (
    number BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    body   TEXT NOT NULL
);

CREATE INDEX usage_by_person ON usage (person, day) INCLUDE (input, output);
CREATE INDEX tokens_by_holder ON tokens (holder);
