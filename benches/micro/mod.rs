//! The parts of a redirect, and building and merging snapshots, each timed alone.
//!
//! Codes are drawn over the whole set, so lookups miss the cache as they do in service.
//! `ONEHOP_BENCH_LINKS=1000,50000` replaces the sizes of the sets.

mod redirect;
mod snapshots;

use std::time::Duration;

use criterion::Criterion;

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    redirect::without_links(&mut criterion);
    let sizes = std::env::var("ONEHOP_BENCH_LINKS").unwrap_or("1000000,10000000".into());
    for size in sizes.split(',') {
        let set =
            snapshots::Set::new(size.parse().expect("ONEHOP_BENCH_LINKS holds numbers, with commas between"));
        snapshots::look_up(&mut criterion, &set);
        redirect::answer(&mut criterion, &set);
        snapshots::build_and_merge(&mut criterion, &set);
    }
    criterion.final_summary();
}
