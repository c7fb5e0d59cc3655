//! The paths, cookie name and header name that sign-in shares with the access check and the route table.
//!
//! This file imports nothing of the server, so any other file can import it.

/// The page that an invitation link opens.
pub const INVITATION_PATH: &str = "/auth/invitation";
/// The page that a recovery link opens.
pub const RECOVERY_PATH: &str = "/auth/recovery";
/// Starts a single sign-on, by redirecting to the identity provider.
pub const LOGIN_PATH: &str = "/auth/login";
/// Where the identity provider sends the browser back to.
pub const CALLBACK_PATH: &str = "/auth/callback";

/// The cookie that holds a browser's session token.
pub const SESSION_COOKIE: &str = "greenroom";
/// On a request, this header has the id of the only user that the request may act for. On the response to a
/// sign-in, it has the id of the user who signed in.
pub const USER_HEADER: &str = "greenroom-user";
