//! The binary, used as a user would, on the tiny model of the parity tests.

mod bad_input;
mod commands;
mod full_tuning;
mod hub;
mod judge;
mod memory;
mod pods;
mod ranks;
mod real_videos;
mod storage;
mod support;
mod training;
