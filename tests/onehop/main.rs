//! Black-box tests: the real binary, a real Postgres, real sockets.

mod abuse;
mod access;
mod accounts;
mod acme;
mod backups;
mod click_store;
mod clicks;
mod commands;
mod database;
mod domains;
mod faults;
mod finding;
mod harness;
mod host;
mod https;
mod link_options;
mod links;
mod monitoring;
mod overload;
mod publishing;
mod redirects;
mod startup;
mod stats;
mod upgrades;
mod wire;
