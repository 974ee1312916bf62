//! The binary, used as a user would, on the tiny model of the parity tests.

mod bad_input;
mod commands;
mod judge;
mod real_videos;
mod storage;
mod support;
mod training;
