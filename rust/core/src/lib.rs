//! Penalised regression over designs that are never stored.
//!
//! Each module uses only those listed before it: `error`, `runtime`, `linalg`, `design`, `loss`,
//! `penalty`, `block`, `data`, `solver`, `select`, `sieve`, `subset`, `kernel`, `leverage`,
//! `leave_one_out`.

#![forbid(unsafe_code)]

pub mod block;
pub mod data;
pub mod design;
pub mod error;
pub mod kernel;
pub mod leave_one_out;
pub mod leverage;
pub mod linalg;
pub mod loss;
pub mod penalty;
pub mod runtime;
pub mod select;
pub mod sieve;
pub mod solver;
pub mod subset;

pub use error::{Error, Result};
