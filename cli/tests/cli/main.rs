//! The binary, used as a user would, on the tiny model of the parity tests.

mod bad_input;
mod commands;
mod curate;
mod debias;
mod evaluation;
mod full_tuning;
mod gc;
mod hub;
mod judge;
mod memory;
mod orpo;
mod pods;
mod published;
mod ranks;
mod real_server;
mod real_videos;
mod released;
mod rewards;
mod series;
mod server;
mod storage;
mod support;
mod training;
