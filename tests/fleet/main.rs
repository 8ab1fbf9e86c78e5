//! Real processes against real stores. Each topic is a module; `support` is the harness.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../../src/private/mod.rs"]
mod private;
mod support;

mod any_api;
mod binds;
mod calls;
mod check;
mod exact_values;
mod example_matching;
mod example_outbox;
mod examples;
mod matching;
mod private_stores;
mod schedules;
mod upserts;
