//! The real binary, as people call it.

#![cfg(unix)]

mod bench;
mod calls;
mod cases;
mod cookbook;
mod crash;
mod expressions;
mod folders;
mod formats;
mod importing;
mod inputs;
mod layouts;
mod limits;
mod manual;
mod operate;
mod outputs;
mod resuming;
mod schema;
mod signals;
mod state;
mod support;
mod trying;
mod waiting;
mod windows;
