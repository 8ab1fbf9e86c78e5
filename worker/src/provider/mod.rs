pub mod gate;
pub mod served;
pub mod tally;
