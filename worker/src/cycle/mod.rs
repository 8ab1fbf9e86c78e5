pub mod claim;
pub mod commit;
pub mod settle;
pub mod slots;
pub mod start;
