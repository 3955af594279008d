//! Landlock, seccomp and WASI sandboxes made from a toolgate policy.
