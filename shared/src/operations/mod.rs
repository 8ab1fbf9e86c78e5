//! What operators and applications ask of the fleet. The command line and the HTTP API share these.

mod cancel;
mod create;
mod each_run;
mod error;
mod new_run;
pub mod offers;
mod pause;
mod retry;
mod route;

pub use cancel::{cancel, cancel_task, sweep};
pub use create::{Batch, create};
pub use error::OperationError;
use error::Result;
pub use pause::{pause, resume};
pub use retry::{CallKey, doubtful_retries, retry, retry_task};
pub use route::route;

pub use crate::store::postgres::runs::{Creation, NewRun, Origin};
