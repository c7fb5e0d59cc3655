-- `content` is a JSON string: the text, or an image's URL. Messages hold the descriptions.
CREATE TABLE attachments (
    conversation TEXT NOT NULL REFERENCES conversations (id) ON DELETE CASCADE,
    id           TEXT NOT NULL,
    content      TEXT NOT NULL,
    PRIMARY KEY (conversation, id)
);

-- Set for a detail thread.
ALTER TABLE conversations ADD COLUMN parent TEXT;
CREATE INDEX conversations_by_parent ON conversations (parent) WHERE parent IS NOT NULL;

ALTER TABLE users ADD COLUMN preferences TEXT NOT NULL DEFAULT '{}';
