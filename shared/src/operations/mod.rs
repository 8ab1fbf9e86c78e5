//! What operators and applications ask of the fleet. The command line and the HTTP API share these.

mod cancel;
mod create;
mod each_run;
mod error;
mod forget;
mod new_run;
pub mod offers;
mod pause;
mod removed;
mod retry;
mod route;
mod watermarks;

pub use cancel::{cancel, cancel_task, sweep};
pub use create::{Batch, create};
pub use error::OperationError;
use error::Result;
pub use forget::{Forgotten, forget, forget_scope};
pub use pause::{pause, resume};
pub use removed::hand_over;
pub use retry::{CallKey, doubtful_retries, retry, retry_task};
pub use route::route;
pub use watermarks::{ChangedWatermarks, WatermarkChange};

pub use crate::store::postgres::runs::{Creation, NewRun, Origin};
