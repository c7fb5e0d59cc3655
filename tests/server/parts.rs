//! An answer keeps its parts in order: in events, in the store and in exports.
