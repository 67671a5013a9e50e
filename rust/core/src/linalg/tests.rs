//! Each kernel against plain loops, under every instruction set that this processor has.

use faer::Mat;
use fastrand::Rng;
use pulp::Arch;

use super::lanes::FORCED;
use super::vector::*;
use super::*;

/// On both sides of a register (8), of the partial sums and a panel (16, 32), and of a batch (48).
const SIZES: [usize; 14] = [1, 2, 7, 8, 9, 15, 16, 17, 31, 32, 33, 49, 64, 141];

fn at_each_level_and_size(check: impl Fn(usize, &mut Rng)) {
    let levels = [
        ("scalar", Some(Arch::Scalar)),
        #[cfg(target_arch = "x86_64")]
        ("AVX2", pulp::x86::V3::try_new().map(Arch::V3)),
        #[cfg(target_arch = "x86_64")]
        ("AVX-512", pulp::x86::V4::try_new().map(Arch::V4)),
        ("the default", Some(Arch::new())),
    ];
    for (name, level) in levels.into_iter().filter(|level| level.1.is_some()) {
        FORCED.set(level);
        for size in SIZES {
            // Shown only on failure, when the last line names the case.
            println!("{name}, size {size}");
            check(size, &mut Rng::with_seed(size as u64));
        }
    }
    FORCED.set(None);
}

fn draw(length: usize, rng: &mut Rng) -> Vec<f64> {
    (0..length).map(|_| 2.0 * rng.f64() - 1.0).collect()
}

#[track_caller]
fn assert_close(actual: &[f64], expected: impl IntoIterator<Item = f64>) {
    let expected: Vec<f64> = expected.into_iter().collect();
    assert_eq!(actual.len(), expected.len());
    for (k, (a, b)) in actual.iter().zip(expected).enumerate() {
        assert!((a - b).abs() <= 1e-11 * (1.0 + b.abs()), "entry {k} is {a}, not {b}");
    }
}

fn plain_dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn draw_columns(count: usize, rng: &mut Rng) -> Vec<Vec<f64>> {
    (0..count).map(|_| draw(2 * count + 5, rng)).collect()
}

/// The Gram matrix of `columns` by rows, and as a [`Gram`] that has grown in uneven steps.
fn gram_of(columns: &[Vec<f64>], rng: &mut Rng) -> (Vec<Vec<f64>>, Gram) {
    let row = |a: &Vec<f64>| columns.iter().map(|b| plain_dot(a, b)).collect();
    let (plain, mut gram): (Vec<Vec<f64>>, _) =
        (columns.iter().map(row).collect(), Gram::default());
    while gram.size() < columns.len() {
        let old = gram.size();
        let more = rng.usize(1..=columns.len() - old);
        gram.append(Mat::from_fn(more, old + more, |i, j| plain[old + i][j]).as_ref()).unwrap();
    }
    (plain, gram)
}

#[test]
fn sums_and_updates_of_vectors() {
    at_each_level_and_size(|size, rng| {
        let length = size - 1;
        let (a, b, c) = (draw(length, rng), draw(length, rng), draw(length, rng));
        assert_close(&[sum(&a), dot(&a, &b)], [a.iter().sum(), plain_dot(&a, &b)]);
        let centred = centred_dot([&a, &b], 0.3, &c);
        assert_close(&[centred], [(0..length).map(|k| (a[k] * b[k] - 0.3) * c[k]).sum()]);
        assert_eq!(any_below(&a, -0.9), a.iter().any(|&a| a < -0.9));
        assert_eq!(largest(&a), a.iter().map(|a| a.abs()).max_by(f64::total_cmp).unwrap_or(0.0));

        let mut out = a.clone();
        add_scaled(&mut out, -1.5, &b);
        multiply(&mut out, &c);
        assert_close(&out, (0..length).map(|k| (a[k] - 1.5 * b[k]) * c[k]));
    });
}

#[test]
fn crosses_of_columns_in_both_precisions() {
    fn check<T: cross::Real>(lines: usize, rng: &mut Rng) {
        let length = lines * size_of::<Wide>() / size_of::<T>();
        // Small whole numbers are exact in either precision.
        let mut columns = |count: usize| {
            let values: Vec<f64> = (0..count * length).map(|_| rng.i8(-9..9).into()).collect();
            let mut packed = vec![Wide::default(); count * lines];
            let places = bytemuck::cast_slice_mut::<_, T>(&mut packed).iter_mut();
            places.zip(&values).for_each(|(place, &value)| *place = T::narrow(value));
            (values, packed)
        };
        let (lefts, rights) = (columns(cross::LEFTS_AT_ONCE), columns(cross::RIGHTS_AT_ONCE));
        let mut out = [[0.5; cross::LEFTS_AT_ONCE]; cross::RIGHTS_AT_ONCE];
        cross::add_cross::<T>(&lefts.1, &rights.1, &mut out);
        for (sums, right) in out.iter().zip(rights.0.chunks(length)) {
            assert_close(sums, lefts.0.chunks(length).map(|left| 0.5 + plain_dot(left, right)));
        }
    }
    at_each_level_and_size(|lines, rng| {
        check::<f32>(lines, rng);
        check::<f64>(lines, rng);
    });
}

#[test]
fn lanes_do_not_mix() {
    at_each_level_and_size(|_, rng| {
        let (a, b) = (draw(8, rng), draw(8, rng));
        let (x, y) = (Wide::from_fn(|k| a[k]), Wide::from_fn(|k| b[k]));
        let (arithmetic, gap) =
            vectorised(|| ((x + y) * x - x / y, x.larger(y).magnitude() - x.smaller(y)));
        assert_close(&arithmetic.0, (0..8).map(|k| (a[k] + b[k]) * a[k] - a[k] / b[k]));
        assert_close(&gap.0, (0..8).map(|k| a[k].max(b[k]).abs() - a[k].min(b[k])));
        assert_eq!(with_simd!(simd => x.largest(simd)), a.into_iter().fold(f64::MIN, f64::max));
    });
}

#[test]
fn gathers_and_scatters_serve_each_lane() {
    fn check<L: Lanes>(size: usize, rng: &mut Rng) {
        let vectors: Vec<_> = (0..L::COUNT).map(|_| draw(3 * size, rng)).collect();
        let mut packed = Vec::new();
        L::interleave(&vectors.iter().map(Vec::as_slice).collect::<Vec<_>>(), &mut packed);
        let rows: Vec<u32> = (0..size as u32).map(|k| 3 * k + rng.u32(..3)).collect();
        let (values, mut dense) = (draw(size, rng), vec![0.0; 3 * size]);
        rows.iter().zip(&values).for_each(|(&row, &value)| dense[row as usize] = value);

        let dots = with_simd!(simd => gather_lanes(simd, &rows, &values, &packed));
        assert_close(&[gather_dot(&rows, &values, &vectors[0])], [dots.lanes()[0]]);
        assert_close(dots.lanes(), vectors.iter().map(|vector| plain_dot(vector, &dense)));
        vectorised(|| scatter_add(&mut packed, dots, &rows, &values));
        for (row, actual) in packed.iter().enumerate() {
            let expected = (0..L::COUNT).map(|k| vectors[k][row] + dots.lanes()[k] * dense[row]);
            assert_close(actual.lanes(), expected);
        }
    }
    at_each_level_and_size(check::<f64>);
    at_each_level_and_size(check::<Wide>);
}

#[test]
fn the_stored_scans_in_both_precisions() {
    at_each_level_and_size(|width, rng| {
        for (n_rows, n_vectors, power) in
            [(1, 1, 1), (8, 3, 2), (21, 9, 1), (21, 2, 2), (19, 4, 1), (19, 11, 1)]
        {
            let stride = width + rng.usize(..3);
            let single: Vec<f32> = (0..n_rows * stride).map(|_| rng.f32()).collect();
            let double: Vec<f64> = single.iter().map(|&value| value.into()).collect();
            let (shifts, flat) = (draw(width, rng), draw(n_rows * n_vectors, rng));
            let vectors: Vec<&[f64]> = flat.chunks(n_rows).collect();
            let term = |i: usize, j: usize| (double[i * stride + j] - shifts[j]).powi(power);
            for sums in [
                scan_rows((&single, stride), &shifts, &vectors, power == 2),
                scan_rows((&double, stride), &shifts, &vectors, power == 2),
            ] {
                let expected = vectors.iter().flat_map(|vector| {
                    (0..width).map(|j| (0..n_rows).map(|i| vector[i] * term(i, j)).sum())
                });
                assert_close(&sums.concat(), expected);
            }
            let column = |j: usize| (0..n_rows).map(|i| single[i * stride + j]).collect();
            let stored: Vec<Vec<f32>> = (0..width).map(column).collect();
            let columns: Vec<_> = stored.iter().map(Vec::as_slice).zip(shifts.clone()).collect();
            let dot = |j: usize, vector: &[f64]| (0..n_rows).map(|i| vector[i] * term(i, j)).sum();
            let expected =
                (0..width).flat_map(|j| vectors.iter().map(move |vector| dot(j, vector)));
            assert_close(&scan_columns(&columns, &vectors, power == 2), expected);
        }
    });
}

#[test]
fn the_gram_matrix_multiplies_and_sweeps() {
    at_each_level_and_size(|size, rng| {
        let (plain, gram) = gram_of(&draw_columns(size, rng), rng);
        let vector = draw(size, rng);
        assert_close(&gram.multiply(&vector), plain.iter().map(|row| plain_dot(row, &vector)));

        let step = |slot: usize, gradient: f64, diagonal: f64| {
            if slot % 3 == 1 { 0.0 } else { gradient / diagonal }
        };
        let (mut swept, mut by_column, mut expected) = (vector.clone(), vector.clone(), vector);
        gram.sweep(&mut swept, step);
        for (slot, column) in plain.iter().enumerate() {
            let change = step(slot, expected[slot], column[slot]);
            expected.iter_mut().zip(column).for_each(|(out, value)| *out -= change * value);
            gram.subtract_column(&mut by_column, change, slot);
        }
        assert_close(&swept, expected.clone());
        assert_close(&by_column, expected);
    });
}

#[test]
fn the_square_matrix_multiplies_several_vectors() {
    at_each_level_and_size(|size, rng| {
        let (columns, mut square) = (draw_columns(size, rng), Square::default());
        square.follow(&gram_of(&columns[..size / 2], rng).1).unwrap();
        let (plain, gram) = gram_of(&columns, rng);
        square.follow(&gram).unwrap();
        let count = rng.usize(1..14);
        let [start, mut vectors] = [(); 2].map(|()| Mat::from_fn(size, count, |_, _| rng.f64()));
        let mut window = square.remainder(size / 3..size, &start, &vectors);
        square.update(&mut window, [((size / 2, count - 1), 0.7)].into_iter());
        vectors[(size / 2, count - 1)] += 0.7;
        for k in 0..count {
            let expected =
                |row: usize| start[(row, k)] - plain_dot(&plain[row], vectors.col_as_slice(k));
            let actual = Vec::from_iter((size / 3..size).map(|row| window.get(row, k)));
            assert_close(&actual, (size / 3..size).map(expected));
        }
    });
}

#[test]
fn combinations_of_columns_for_several_sums() {
    at_each_level_and_size(|size, rng| {
        let length = size.next_multiple_of(ROWS_IN_STEP);
        let (values, shifts) = (draw(5 * length, rng), draw(5, rng));
        let columns = Vec::from_iter(values.chunks(length).zip(shifts));
        let coefs = Vec::from_iter((0..5).map(|_| [(); SUMS_AT_ONCE].map(|()| rng.f64())));
        let mut sums = vec![0.5; SUMS_AT_ONCE * length];
        add_combinations(&columns, &coefs, &mut sums);
        for (k, sums) in sums.chunks(length).enumerate() {
            let part = |row: usize, j: usize| (columns[j].0[row] - columns[j].1) * coefs[j][k];
            assert_close(
                sums,
                (0..length).map(|row| (0..5).fold(0.5, |sum, j| sum + part(row, j))),
            );
        }
    });
}

#[test]
fn forward_solves_give_the_entries_of_the_inverse() {
    at_each_level_and_size(|size, rng| {
        let (gram, mut factor) = (gram_of(&draw_columns(size, rng), rng).1, Cholesky::default());
        factor.append(|i, j| gram.get(i, j), &Vec::from_iter(0..size)).unwrap();
        let mut units = Vec::from_iter((0..size).map(|row| factor.unit(row)));
        factor.forward(&mut units);
        let mut inverse = vec![vec![f64::NAN; size]; size];
        Rows::products(&units, 0, |i, j, product| {
            (inverse[i][j], inverse[j][i]) = (product, product)
        });
        for (slot, column) in inverse.iter().enumerate() {
            assert_close(&gram.multiply(column), (0..size).map(|k| f64::from(k == slot)));
        }
    });
}

#[test]
fn the_factor_solves_as_slots_come_and_go() {
    at_each_level_and_size(|size, rng| {
        let (plain, gram) = gram_of(&draw_columns(size, rng), rng);
        let (mut factor, mut is_member) = (Cholesky::default(), vec![false; size]);
        // A few departures leave holes, and many make the factor close them.
        for share in [1.0, 0.95, 0.5, 0.55, 0.9, 0.0, 0.7] {
            let stays: Vec<bool> = (0..size).map(|_| rng.f64() < share).collect();
            let entrants = (0..size).filter(|&slot| stays[slot] && !is_member[slot]);
            let mut entrants: Vec<_> = entrants.collect();
            rng.shuffle(&mut entrants);
            factor.remove(|slot| !stays[slot]).unwrap();
            assert_eq!(factor.append(|i, j| gram.get(i, j), &entrants).unwrap(), []);
            is_member = stays;

            let truth: Vec<f64> =
                is_member.iter().map(|&member| if member { rng.f64() } else { 0.0 }).collect();
            let right: Vec<f64> = plain.iter().map(|row| plain_dot(row, &truth)).collect();
            assert_close(&factor.solve(&right), truth);
        }
    });
}

#[test]
fn the_factor_leaves_out_a_dependent_slot() {
    at_each_level_and_size(|size, rng| {
        let mut columns = draw_columns(size, rng);
        columns.push(columns[0].iter().zip(&columns[size - 1]).map(|(a, b)| a - 3.0 * b).collect());
        let (gram, mut factor) = (gram_of(&columns, rng).1, Cholesky::default());
        let entrants: Vec<_> = (0..=size).collect();
        assert_eq!(factor.append(|i, j| gram.get(i, j), &entrants).unwrap(), [size]);
        assert!(factor.members().eq(0..size));
    });
}
