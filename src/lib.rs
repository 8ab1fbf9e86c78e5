//! Rust handlers and transactional enqueueing for a syncfleet fleet.
//!
//! A task with `handler = true` in `syncfleet.toml` is left to the workers that have a function
//! for it. Such a worker also does everything that the stock one does, and the two share a fleet.
//!
//! ```toml
//! [action.geocode]
//! provider = "maps"
//! handler = true
//! ```
//!
//! ```no_run
//! use serde::Deserialize;
//! use syncfleet::{HandlerError, Job, Request, Worker};
//!
//! #[derive(Deserialize)]
//! struct Shop {
//!     id: i64,
//!     address: String,
//! }
//!
//! #[derive(Deserialize)]
//! struct Place {
//!     latitude: f64,
//!     longitude: f64,
//! }
//!
//! async fn geocode(job: Job, shop: Shop) -> Result<(), HandlerError> {
//!     let reply = job.call(Request::get("/search").query("q", &shop.address)).await?;
//!     let place: Place = reply.json()?;
//!
//!     let mut tx = job.transaction().await;
//!     syncfleet::sqlx::query("update shops set latitude = $1, longitude = $2 where id = $3")
//!         .bind(place.latitude)
//!         .bind(place.longitude)
//!         .bind(shop.id)
//!         .execute(&mut *tx)
//!         .await?;
//!     Ok(tx.commit_on_success()?)
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<(), syncfleet::Error> {
//!     Worker::new().handler("geocode", geocode).run().await
//! }
//! ```
//!
//! [`enqueue`] creates a run in the application's own transaction, and [`Retry`] is the retry
//! executor on its own:
//!
//! ```
//! use std::time::Duration;
//! use syncfleet::{Category, Failure, Retry};
//!
//! # #[tokio::main] async fn main() {
//! let mut failures = Vec::new();
//! let answer = Retry::new(|number, _| (number < 3).then_some(Duration::from_millis(1)))
//!     .on_failure(|_, failure| failures.push(failure.category))
//!     .run(|number| async move {
//!         if number == 1 { Err(Failure::new(Category::Server, "busy")) } else { Ok(42) }
//!     })
//!     .await;
//!
//! assert_eq!((answer, failures), (Ok(42), vec![Category::Server]));
//! # }
//! ```

#![deny(missing_docs)]

mod library;

/// The version of sqlx that [`Transaction`] and [`enqueue`] work with.
pub use sqlx;
pub use syncfleet_shared::model::{Category, Failure, Priority};
pub use syncfleet_worker::executor::Retry;

pub use self::library::{
    enqueue::{Enqueue, enqueue},
    error::{Error, HandlerError},
    http::{Reply, Request},
    job::{Job, Transaction},
    worker::Worker,
};
