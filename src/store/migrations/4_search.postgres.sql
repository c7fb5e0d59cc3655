-- One row for each finished turn, named by its answer, and one with no answer for each rename.
CREATE TABLE search_entries (
    number       BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    conversation TEXT NOT NULL REFERENCES conversations (id) ON DELETE CASCADE,
    answer       TEXT,
    -- A hash of each run of up to three characters. Null until the entry is filed.
    terms        SMALLINT[]
) WITH (toast_tuple_target = 8160);

CREATE INDEX search_entries_by_conversation ON search_entries (conversation);
CREATE INDEX search_entries_unfiled ON search_entries (number) WHERE terms IS NULL;
CREATE INDEX search_entries_by_terms ON search_entries USING gin (terms);
