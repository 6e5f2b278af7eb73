//! Runs the built binary as a user would.

mod bench;
mod cast;
mod compare;
mod devices;
mod engines;
mod failures;
mod files;
mod foreign;
mod hub;
mod inspect;
mod models;
mod mutations;
mod outputs;
mod support;
mod values;
mod verify;
