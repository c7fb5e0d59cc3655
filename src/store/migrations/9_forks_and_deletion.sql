-- A fork has a row for each of its messages and attachments, but no content. `origin` names the conversation
-- whose row with the same id has the content.
ALTER TABLE messages ADD COLUMN origin TEXT;
ALTER TABLE attachments ADD COLUMN origin TEXT;

CREATE INDEX messages_by_origin ON messages (origin, id) WHERE origin IS NOT NULL;
CREATE INDEX attachments_by_origin ON attachments (origin, id) WHERE origin IS NOT NULL;

-- These give each row its content, wherever that is stored. `size` is in bytes, and reads no content.
CREATE VIEW full_messages AS
SELECT m.conversation, m.id, m.parent, m.is_open, m.origin, COALESCE(o.body, m.body) AS body,
       CAST(COALESCE(octet_length(o.body), octet_length(m.body)) AS BIGINT) AS size
FROM messages m LEFT JOIN messages o ON o.conversation = m.origin AND o.id = m.id;

CREATE VIEW full_attachments AS
SELECT a.conversation, a.id, COALESCE(o.content, a.content) AS content,
       CAST(COALESCE(octet_length(o.content), octet_length(a.content)) AS BIGINT) AS size
FROM attachments a LEFT JOIN attachments o ON o.conversation = a.origin AND o.id = a.id;

-- A deleted conversation keeps its row until its content is erased and no fork refers to it. Its `body` is then
-- the list of agent sessions that are still to be deleted, and `updated_at` is when it was deleted.
ALTER TABLE conversations ADD COLUMN is_deleted BIGINT NOT NULL DEFAULT 0;

CREATE INDEX conversations_deleted ON conversations (id) WHERE is_deleted = 1;

-- Who made a decision, or whose grant did. It repeats `by` from the body, so that a person can list their own.
ALTER TABLE decisions ADD COLUMN decider TEXT;
-- PostgreSQL's JSON operators refuse a body with an escaped NUL in it.
UPDATE decisions SET decider = json(replace(body, '\u0000', '\u0020')) ->> 'by';

CREATE INDEX decisions_by_decider ON decisions (decider, request);
