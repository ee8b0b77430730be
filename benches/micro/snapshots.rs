//! Looking up, building and merging.

use std::cell::OnceCell;
use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use onehop_bench::{links, scratch_folder};
use onehop_model::Cursor;
use onehop_snapshot::{Entry, Folder, Snapshot, Span, View, merge};
use tempfile::TempDir;

/// Snapshots in files, as a node has them. They are built when a benchmark first asks for them.
pub(crate) struct Set {
    pub(crate) links: u64,
    scratch: TempDir,
    plain: OnceCell<View>,
    layered: OnceCell<View>,
}

impl Set {
    pub(crate) fn new(links: u64) -> Self {
        Self { links, scratch: scratch_folder().unwrap(), plain: OnceCell::new(), layered: OnceCell::new() }
    }

    pub(crate) fn plain(&self) -> &View {
        self.plain.get_or_init(|| View::new(self.build(None, 0..self.links).into()).unwrap())
    }

    /// Under four layers of other links, each a tenth of the one below: as deep as a view gets.
    fn layered(&self) -> &View {
        self.layered.get_or_init(|| {
            (0..4).fold(self.plain().clone(), |view, layer| {
                let (first, count) = (view.records(), self.links / 10_u64.pow(layer + 1));
                view.with_layer(self.build(Some(layer.into()), first..first + count).into()).unwrap()
            })
        })
    }

    fn build(&self, after: Option<i64>, numbers: Range<u64>) -> Snapshot {
        let cursor = Cursor { number: after.map_or(0, |after| after + 1), token: 0 };
        let builder = self.folder().builder(Span { after, cursor, ..Span::default() });
        links::snapshot(builder.unwrap(), numbers).unwrap()
    }

    fn folder(&self) -> Folder {
        Folder::new(self.scratch.path().into())
    }
}

pub(crate) fn look_up(criterion: &mut Criterion, set: &Set) {
    let plain: fn(&Set) -> &View = Set::plain;
    for (name, view, first) in
        [("hit", plain, 0), ("miss", plain, links::UNKNOWN), ("hit under layers", Set::layered, 0)]
    {
        let (mut random, mut last) = (fastrand::Rng::new(), 0);
        criterion.bench_function(&format!("{name}/{}", set.links), |bencher| {
            let view = view(set);
            bencher.iter(|| {
                // Each code depends on the last result, or the processor would overlap the lookups' waits.
                let code = links::code_bytes(first + (random.u64(..set.links) + last) % set.links);
                last = match view.get(links::key(&code)) {
                    Some(Entry::Link(link)) => link.id.0.cast_unsigned(),
                    _ => black_box(0),
                };
                assert_eq!(last == 0, first == links::UNKNOWN);
            });
        });
    }
}

pub(crate) fn build_and_merge(criterion: &mut Criterion, set: &Set) {
    let delete = |snapshot: Snapshot| std::fs::remove_file(snapshot.path().unwrap()).unwrap();
    let mut group = criterion.benchmark_group("snapshot");
    group.sampling_mode(SamplingMode::Flat).sample_size(10).throughput(Throughput::Elements(set.links));
    group.bench_function(BenchmarkId::new("build", set.links), |bencher| {
        bencher.iter(|| delete(set.build(None, 0..set.links)));
    });
    group.bench_function(BenchmarkId::new("merge", set.links), |bencher| {
        let sources: &[Arc<Snapshot>] = set.layered().snapshots();
        bencher.iter(|| delete(merge(sources, |span| set.folder().builder(span)).unwrap()));
    });
    group.finish();
}
