//! Black-box tests: the real binary, a real Postgres, real sockets.

mod abuse;
mod access;
mod accounts;
mod click_store;
mod clicks;
mod commands;
mod database;
mod domains;
mod finding;
mod harness;
mod host;
mod link_options;
mod links;
mod publishing;
mod redirects;
mod startup;
mod stats;
mod wire;
