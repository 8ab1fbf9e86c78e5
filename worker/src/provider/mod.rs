//! A provider as one worker serves it, and the gate to its budget.

mod gate;
mod served;

pub use self::{gate::Ticket, served::Provider};
