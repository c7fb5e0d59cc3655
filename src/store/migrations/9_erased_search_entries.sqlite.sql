
-- The search entries that are deleted, but whose terms are still in `search_terms`. A search skips such terms,
-- since it joins them to their entries. The writer removes them in short steps between commits.
CREATE TABLE erased_search_entries (
    number INTEGER PRIMARY KEY
);

DROP TRIGGER search_entry_deleted;

CREATE TRIGGER search_entry_deleted AFTER DELETE ON search_entries BEGIN
    INSERT INTO erased_search_entries (number) VALUES (old.number);
END;

-- By default, FTS5 itself rewrites the parts of the index that have many deleted entries, during other writes.
INSERT INTO search_terms (search_terms, rank) VALUES ('deletemerge', 0);
