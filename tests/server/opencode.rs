//! Both major versions of OpenCode.
