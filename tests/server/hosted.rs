//! Providers that speak TLS and HTTP/2.
