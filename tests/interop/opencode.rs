//! Real OpenCode, in both major versions.
