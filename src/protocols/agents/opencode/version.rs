//! The major versions of OpenCode.

/// A major version of OpenCode. The two differ in their routes, events and names for tools.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Version {
    V1,
    V2,
}
