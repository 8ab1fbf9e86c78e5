//! What an operator does from the command line and the API.

mod finding;
