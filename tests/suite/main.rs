//! The multi-process tests: one module for each area.

mod bad_arguments;
mod bench_tool;

mod bad_frames;

mod bursts;

mod cancel;

mod chains;

mod collectives;

mod communicators;

mod configuration;

mod contexts;

mod dead_peers;

mod flow_control;

mod futures;

mod guarantees;

mod killed_rank;

mod launch;

mod loading;

mod matching;

mod modes;

mod mpi;

mod mx;
mod mx_deaths;

mod operating;

mod parts;

mod probe;

mod programs;

mod rail_cuts;

mod requests;

mod resources;

mod safe_api;

mod tcp;

mod threads;

mod transfer;

mod two_hosts;

mod typed_transfer;

mod valgrind;

mod verbs;

mod shm;

mod vendor;
