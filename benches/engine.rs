//! The engine's kernels and a whole path, on one thread.

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use fastrand::Rng;
use riata_core::block::{self, Moments, Split};
use riata_core::data::Source;
use riata_core::design::{Atoms, Block, Design, NO_ATOM, Order, Pass, SparseColumns, Values};
use riata_core::linalg::Cholesky;
use riata_core::loss;
use riata_core::penalty::Shape;
use riata_core::select::{Job, fit_paths};

fn noise(length: usize) -> Vec<f64> {
    let mut rng = Rng::with_seed(length as u64);
    (0..length).map(|_| 2.0 * (rng.f64() - rng.f64())).collect()
}

fn atoms(values: &[f64], n_columns: usize, order: Order) -> Atoms<'_> {
    let block = Block { values: Values::Double(values), n_columns, order };
    Atoms::new(values.len() / n_columns, vec![block], SparseColumns::default()).unwrap()
}

fn linear(values: &[f64], n_columns: usize, order: Order) -> Design<'_> {
    let table: Vec<u32> = (0..n_columns as u32).collect();
    Design::new(atoms(values, n_columns, order), &table, 1).unwrap()
}

/// The 20,300 first- and second-order terms of 200 inputs.
fn quadratic(values: &[f64]) -> Design<'_> {
    let pairs = (0..200).flat_map(|first| (first..200).map(move |second| [first, second]));
    let table: Vec<u32> = (0..200).map(|atom| [atom, NO_ATOM]).chain(pairs).flatten().collect();
    Design::new(atoms(values, 200, Order::ByRow), &table, 2).unwrap()
}

fn lazy_scan(criterion: &mut Criterion) {
    let (values, vector) = (noise(5000 * 200), noise(5000));
    let design = quadratic(&values);
    let mut group = criterion.benchmark_group("lazy scan of 5000 x 20300");
    group.throughput(Throughput::Elements(5000 * 20300));
    for (name, pass) in [("double", Pass::Values), ("single", Pass::Rough)] {
        group.bench_function(name, |bencher| {
            bencher.iter(|| design.scan(&[&vector], pass).unwrap())
        });
    }
}

fn stored_scan(criterion: &mut Criterion) {
    let (values, flat) = (noise(1000 * 10_000), noise(8 * 1000));
    let vectors: Vec<&[f64]> = flat.chunks(1000).collect();
    let mut group = criterion.benchmark_group("stored scan of 1000 x 10000");
    group.throughput(Throughput::Bytes(size_of_val(&values[..]) as u64));
    for (name, order) in [("by row", Order::ByRow), ("by column", Order::ByColumn)] {
        let design = linear(&values, 10_000, order);
        for count in [1, 8] {
            group.bench_function(format!("{name}, {count} at once"), |bencher| {
                bencher.iter(|| design.scan(&vectors[..count], Pass::Values).unwrap());
            });
        }
    }
}

fn moments_of(design: &Design) -> Moments {
    let (loss, ones) = (loss::named("squared", &[1.0]).unwrap(), vec![1.0; design.n_rows()]);
    Source::of(&block::Block::new(design, &*loss, &ones, &ones)).read_cells(None).unwrap().remove(0)
}

fn moments(criterion: &mut Criterion) {
    let values = noise(50_000 * 100);
    let mut group = criterion.benchmark_group("moments of 50000 x 100");
    for (name, order) in [("by row", Order::ByRow), ("by column", Order::ByColumn)] {
        let design = linear(&values, 100, order);
        group.bench_function(name, |bencher| bencher.iter(|| moments_of(&design)));
    }
}

fn cholesky(criterion: &mut Criterion) {
    let products = moments_of(&linear(&noise(2000 * 500), 500, Order::ByRow)).products;
    let entrants: Vec<_> = (0..500).collect();
    let factorise = || {
        let mut factor = Cholesky::default();
        factor.append(|i, j| products[i * 501 + j], &entrants).unwrap();
        factor
    };
    let (factor, right) = (factorise(), noise(500));
    let mut group = criterion.benchmark_group("Cholesky factor of 500");
    group.bench_function("factorise", |bencher| bencher.iter(factorise));
    group.bench_function("solve", |bencher| bencher.iter(|| factor.solve(&right)));
    group.bench_function("remove 10", |bencher| {
        let remove = |factor: &mut Cholesky| factor.remove(|slot| slot % 50 == 0).unwrap();
        bencher.iter_batched_ref(|| factor.clone(), remove, BatchSize::LargeInput);
    });
}

fn path(criterion: &mut Criterion) {
    let (values, weights) = (noise(1000 * 200), vec![1.0; 1000]);
    let signal = |x: &[f64]| (0..10).map(|k| x[k] + x[k] * x[k + 10]).sum::<f64>();
    let y: Vec<f64> = values.chunks(200).zip(noise(1000)).map(|(x, e)| signal(x) + e).collect();
    let (loss, job) = (loss::named("squared", &[1.0]).unwrap(), Job::new(&Shape::LASSO));
    let mut group = criterion.benchmark_group("lasso path on 1000 x 20300");
    group.sample_size(10);
    for (name, n_folds) in [("alone", 0), ("with 10 folds", 10)] {
        let folds: Vec<Vec<u32>> =
            (0..n_folds).map(|fold| (fold..1000).step_by(n_folds as usize).collect()).collect();
        let splits: Vec<Split> = folds.iter().map(|test| Split { test, train: None }).collect();
        let fit = || {
            let design = quadratic(&values);
            let mut block = block::Block::new(&design, &*loss, &y, &weights);
            block.splits = &splits;
            fit_paths(&[Source::of(&block)], &job).unwrap()
        };
        group.bench_function(name, |bencher| bencher.iter(fit));
    }
}

criterion_group!(benches, lazy_scan, stored_scan, moments, cholesky, path);
criterion_main!(benches);
