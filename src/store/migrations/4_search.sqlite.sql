-- One row for each finished turn, named by its answer, and one with no answer for each rename.
CREATE TABLE search_entries (
    number       INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation TEXT NOT NULL REFERENCES conversations (id) ON DELETE CASCADE,
    answer       TEXT
);

CREATE INDEX search_entries_by_conversation ON search_entries (conversation);

-- Which entries hold each run of three characters. It keeps no text and no positions.
CREATE VIRTUAL TABLE search_terms USING fts5 (
    terms, content = '', contentless_delete = 1, detail = none, tokenize = ascii
);

CREATE TRIGGER search_entry_deleted AFTER DELETE ON search_entries BEGIN
    DELETE FROM search_terms WHERE rowid = old.number;
END;

INSERT INTO search_entries (conversation, answer)
SELECT conversation, id FROM messages WHERE is_open = 0 AND body ->> 'role' = 'assistant' ORDER BY id;
INSERT INTO search_entries (conversation) SELECT id FROM conversations;
