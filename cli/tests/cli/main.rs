//! Runs the built binary as a user would.

mod bench;
mod calibration;
mod cast;
mod choices;
mod compare;
mod conventions;
mod devices;
mod engines;
mod failures;
mod files;
mod folders;
mod foreign;
mod gguf;
mod gguf_files;
mod hub;
mod imatrix;
mod inspect;
mod models;
mod mutations;
mod outputs;
mod privacy;
mod stacks;
mod support;
mod values;
mod verify;
