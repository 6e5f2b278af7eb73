//! The first stage: which elements a lane takes. Nothing here touches memory.
//!
//! A thread block finds its corner once, in 64 bits. All else is measured from there, in 32.

pub mod band;
pub mod part;
pub mod patch;
pub mod product;
pub mod run;
pub mod tile;
pub mod window;
