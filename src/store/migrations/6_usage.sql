-- One row for each turn. It holds no words, and outlives its conversation. `model` is a JSON string.
CREATE TABLE usage (
    day       TEXT NOT NULL,
    person    TEXT NOT NULL,
    provider  TEXT NOT NULL,
    model     TEXT NOT NULL,
    input     BIGINT NOT NULL,
    output    BIGINT NOT NULL,
    estimated BIGINT NOT NULL
);

CREATE INDEX usage_by_day ON usage (day);
