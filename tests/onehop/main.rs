//! Black-box tests: the real binary, a real Postgres, real sockets.

mod clicks;
mod database;
mod harness;
mod host;
mod links;
mod publishing;
mod redirects;
mod startup;
mod wire;
