//! The coordinator: background services that are safe on any number of replicas, and the HTTP API.
