-- An identity provider's name for a person, as JSON. It stays when they are removed, and keeps them out.
CREATE TABLE identities (
    identity TEXT PRIMARY KEY,
    person   TEXT NOT NULL
);

-- Providers that were added through the API. All of their settings are encrypted.
CREATE TABLE providers (
    id     TEXT PRIMARY KEY,
    sealed TEXT NOT NULL
);
