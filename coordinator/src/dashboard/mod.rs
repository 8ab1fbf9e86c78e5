//! The dashboard: pages rendered on the server, from the same reports and operations as the API.
//!
//! Every page and form works without JavaScript. The script only keeps a page up to date, and
//! shows a form's outcome in place.

mod actions;
mod chart;
mod extract;
mod layout;
mod lists;
mod pages;
mod refusals;
mod routes;
mod session;
mod sign_in;
mod widgets;
mod words;

use extract::{Asked, Named, given};
use layout::{Refusal, Shown, page};
pub use refusals::as_pages;
pub use routes::router;
use session::Session;
use widgets::{Button, Tone};
