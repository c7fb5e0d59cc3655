-- A person who is removed keeps the row, so that what they wrote stays theirs and the id is never reused.
ALTER TABLE users ADD COLUMN body TEXT;
UPDATE users SET body = '{"id":"owner","name":"owner","role":"admin","groups":[]}' WHERE id = 'owner';
ALTER TABLE users DROP COLUMN name;
ALTER TABLE users DROP COLUMN role;

CREATE TABLE tokens (
    id     TEXT PRIMARY KEY,
    holder TEXT NOT NULL,
    body   TEXT NOT NULL
);

-- No foreign key, since a row can be written just after its conversation is deleted.
CREATE TABLE members (
    conversation TEXT NOT NULL,
    member       TEXT NOT NULL,
    body         TEXT NOT NULL,
    PRIMARY KEY (conversation, member)
);

CREATE INDEX members_by_person ON members (member, conversation);

-- greenroom only ever appends to this.
CREATE TABLE audit (
    id   TEXT PRIMARY KEY,
    body TEXT NOT NULL
);

-- A grant now names whose messages it covers. Until now there was one person.
UPDATE grants SET body = '{"author":"owner",' || substr(body, 2);
