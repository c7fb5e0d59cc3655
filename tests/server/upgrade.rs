//! A store written by the released version opens whole.
