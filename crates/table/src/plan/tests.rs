//! A result's files are the same however little memory there is.

use std::cell::Cell;
use std::path::Path;
use std::sync::Arc;

use arrow_array::types::{Int16Type, Int32Type};
use arrow_array::{
    ArrayRef, BooleanArray, DictionaryArray, Int64Array, ListArray, RecordBatch, StringArray,
    StructArray,
};
use bytes::Bytes;

use crate::*;

struct TestScratch {
    memory: usize,
    kept: Cell<usize>,
}

impl Scratch for TestScratch {
    fn memory_bytes(&self) -> usize {
        self.memory
    }

    fn keep(&self, mut buffer: Bytes, lengths: &[usize]) -> Result<Vec<Loader>> {
        self.kept.set(self.kept.get() + buffer.len());
        let parts = lengths.iter().map(|len| buffer.split_to(*len));
        Ok(parts.map(|part| Arc::new(move || Ok(part.clone())) as Loader).collect())
    }
}

/// Many small files, in which one key is common and some are null.
fn input(folder: &Path, random: &mut fastrand::Rng, files: usize, common: u8) -> Input {
    std::fs::create_dir_all(folder).unwrap();
    for file in 0..files {
        let rows = 0..random.usize(..500);
        let mut values = |most: i64| {
            Vec::from_iter(rows.clone().map(|_| (random.u8(..10) > 0).then(|| random.i64(0..most))))
        };
        let keys = values(6000).into_iter().zip(values(100));
        let keys = keys.map(|(key, chance)| {
            key.map(|key| if chance > Some(100 - i64::from(common)) { 7 } else { key })
        });
        let keys: ArrayRef = Arc::new(Int64Array::from_iter(keys));
        let texts = Vec::from_iter(
            values(300).into_iter().map(|len| len.map(|len| "x".repeat(len as usize))),
        );
        let lists = values(4).into_iter().map(|len| len.map(|len| (0..len as i32).map(Some)));
        let flags: ArrayRef =
            Arc::new(BooleanArray::from_iter(values(2).into_iter().map(|flag| Some(flag? == 1))));
        let kinds: ArrayRef =
            Arc::new(DictionaryArray::<Int16Type>::from_iter(texts.iter().map(Option::as_deref)));
        let pair = StructArray::try_from(vec![
            ("flag", flags.clone()),
            ("key", keys.clone()),
            ("kind", kinds.clone()),
        ]);
        let columns: [(_, ArrayRef, _); 6] = [
            ("key", keys, true),
            ("text", Arc::new(StringArray::from(texts)), true),
            ("list", Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)), true),
            ("pair", Arc::new(pair.unwrap()), true),
            ("flag", flags, true),
            ("kind", kinds, true),
        ];
        let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
        let file = std::fs::File::create(folder.join(format!("{file}.parquet"))).unwrap();
        let mut writer = parquet::arrow::ArrowWriter::try_new(file, batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
    }
    Input::plan(&folder.into(), &[], Format::Parquet).unwrap()
}

/// The one part's bytes, the counts, and how much went to scratch.
fn run(
    Planned { mut plan, pieces, .. }: Planned,
    output: &Path,
    format: Format,
    memory: usize,
) -> (Vec<u8>, Counts, usize) {
    let staging = Staging::begin(output, format, None, true, plan.paths()).unwrap();
    plan.write_to(&staging).unwrap();
    let (plan, scratch) = (Arc::new(plan), TestScratch { memory, kept: Cell::new(0) });
    let mut writer = PartWriter::create(plan.output().unwrap(), 0, 1).unwrap();
    let (numbered, mut sides) = ((0..).zip(&pieces), [Vec::new(), Vec::new()]);
    let counts = if let Some(small) = plan.broadcast_side() {
        let (loads, probes): (Vec<_>, Vec<_>) =
            numbered.partition(|(number, _)| plan.side_of(*number) == small);
        let loaded = &mut loads.iter().map(|(_, piece)| plan.load(piece));
        let built = plan.broadcast(loaded, &scratch, &mut |bytes| bytes <= memory).unwrap();
        scratch.kept.set(0);
        let probes = Vec::from_iter(probes.into_iter().map(|(_, piece)| piece.clone()));
        let (counts, bitmap) =
            plan.probe(&built, &probes, &scratch, &mut |batch| writer.write(batch)).unwrap();
        [counts, plan.tally(&built, &mut std::iter::once(Ok(bitmap))).unwrap()].into_iter().sum()
    } else {
        for (number, piece) in numbered {
            let mut splitter = plan.split(number, piece, None).unwrap();
            while let Some(rows) = splitter.next_rows().unwrap() {
                let parcels = rows.scatter(&[0]).unwrap();
                let kept = parcels
                    .into_iter()
                    .flat_map(|parcel| crate::scratch::keep_parcel(&scratch, parcel).unwrap());
                sides[plan.side_of(number)].extend(kept.map(|(_, block)| block));
            }
        }
        scratch.kept.set(0);
        plan.assemble(sides, &scratch, &mut |batch| writer.write(batch)).unwrap()
    };
    writer.finish().unwrap()().unwrap();
    staging.commit(&[1]).unwrap();
    let part = output.read_dir().unwrap().flatten().find(|entry| entry.file_name() != "_SUCCESS");
    (std::fs::read(part.unwrap().path()).unwrap(), counts, scratch.kept.get())
}

#[test]
fn sorts_and_joins_that_do_not_fit_give_the_same_bytes() {
    for seed in 0..12u64 {
        let folder = tempfile::tempdir().unwrap();
        let plan = || {
            let random = &mut fastrand::Rng::with_seed(seed);
            let mut side =
                |name, files, common| input(&folder.path().join(name), random, files, common);
            if seed % 6 == 5 {
                let by = [("key".to_owned(), true), ("flag".to_owned(), false)];
                return Planned::sort(side("left", 60, 50), &by, Some(1)).unwrap();
            }
            let mut options = MergeOptions::on(&["key"]);
            options.how =
                [How::Inner, How::Left, How::Right, How::Outer, How::Left][seed as usize % 6];
            options.any_layout = seed % 6 == 4;
            let left = side(
                "left",
                if options.any_layout { 12 } else { 1 + seed as usize / 2 },
                2 * u8::from(!options.any_layout),
            );
            Planned::merge(left, side("right", 8, 40), &options, Some(1)).unwrap()
        };
        let format = if seed < 6 { Format::Parquet } else { Format::Arrow };
        let [ample, tight, tiny] = [usize::MAX, 600_000, 100_000]
            .map(|memory| run(plan(), &folder.path().join("out"), format, memory));
        for (bytes, counts, kept) in [tight, tiny] {
            assert!(kept > 0 && ample.2 == 0 && bytes.len() > 10_000, "seed {seed} tests nothing");
            assert_eq!(counts, ample.1, "seed {seed}");
            assert!(bytes == ample.0, "seed {seed}");
        }
    }
}

#[test]
fn filters_and_arrangements_that_do_not_fit_give_the_same_bytes() {
    for case in 0..6 {
        let folder = tempfile::tempdir().unwrap();
        let plan = || {
            let random = &mut fastrand::Rng::with_seed(case);
            let mut side = |name| input(&folder.path().join(name), random, 12, 30);
            if case < 2 {
                let mut options = MergeOptions::on(&["key"]);
                options.how = [How::Semi, How::Anti][case as usize];
                return Planned::merge(side("left"), side("right"), &options, Some(1)).unwrap();
            }
            let on = Vec::from_iter((case % 2 == 0).then(|| "key".to_owned()));
            let mut work =
                Work::new(Query::Shuffle(Default::default(), on), Some(1), Format::Parquet);
            work.arrangement.distinct = true;
            work.arrangement.sort_by.extend((case >= 4).then(|| ("text".to_owned(), true)));
            work.plan_inputs(vec![side("left")]).unwrap()
        };
        let [ample, tight] = [usize::MAX, 100_000]
            .map(|memory| run(plan(), &folder.path().join("out"), Format::Parquet, memory));
        assert!(tight.2 > 0 && ample.2 == 0 && ample.0.len() > 10_000, "case {case} tests nothing");
        assert!(tight.1 == ample.1 && tight.0 == ample.0, "case {case}");
    }
}

#[test]
fn a_small_left_side_is_indexed_and_needs_no_scratch_for_a_right_that_does_not_fit() {
    for (seed, how) in (0..).zip([How::Inner, How::Left, How::Right, How::Outer]) {
        let folder = tempfile::tempdir().unwrap();
        let plan = || {
            let random = &mut fastrand::Rng::with_seed(seed);
            let mut side =
                |name, files, common| input(&folder.path().join(name), random, files, common);
            let mut options = MergeOptions::on(&["key"]);
            options.how = how;
            Planned::merge(side("left", 2, 2), side("right", 40, 1), &options, Some(1)).unwrap()
        };
        // The right side takes about 10 MB to index.
        let [in_buckets, in_steps, at_once] = [100_000, 4_000_000, usize::MAX]
            .map(|memory| run(plan(), &folder.path().join("out"), Format::Parquet, memory));
        assert!(in_buckets.2 > 0 && in_buckets.1.rows[1] > 8000, "{how:?} tests nothing");
        for (bytes, counts, kept) in [in_steps, at_once] {
            assert_eq!((counts, kept), (in_buckets.1, 0), "{how:?}");
            assert!(bytes == in_buckets.0, "{how:?}");
        }
    }
}

/// Each partition's rows, and how much went to scratch on their way from the bins.
fn partitions(Planned { plan, pieces, .. }: Planned, memory: usize) -> (Vec<RecordBatch>, usize) {
    let plan = Arc::new(plan);
    let scratch = TestScratch { memory, kept: Cell::new(0) };
    let bounds = plan.needs_bounds().then(|| {
        plan.bounds(&Vec::from_iter(pieces.iter().map(|piece| plan.sample(piece).unwrap())))
    });
    let mut bins = vec![[Vec::new(), Vec::new()]; plan.bins() as usize];
    for (number, piece) in (0..).zip(&pieces) {
        let mut splitter = plan.split(number, piece, bounds.clone()).unwrap();
        while let Some(rows) = splitter.next_rows().unwrap() {
            for parcel in rows.scatter(&vec![0; bins.len()]).unwrap() {
                for (bin, block) in crate::scratch::keep_parcel(&scratch, parcel).unwrap() {
                    bins[bin][plan.side_of(number)].push(block);
                }
            }
        }
    }
    scratch.kept.set(0);
    let schema = &plan.stage.result_schema().unwrap().plain().clone();
    let mut results = Vec::new();
    let mut assemble = |partition: u32, sides, scratch: &dyn Scratch| {
        assert_eq!(partition as usize, results.len());
        let mut batches = Vec::new();
        let mut collect = |batch: &RecordBatch| {
            batches.push(batch.clone());
            Ok(())
        };
        plan.assemble(sides, scratch, &mut collect)?;
        results.push(arrow_select::concat::concat_batches(schema, &batches)?);
        Ok(())
    };
    for (bin, sides) in (0..).zip(bins) {
        plan.divide(bin, sides, &scratch, &mut assemble).unwrap();
    }
    (results, scratch.kept.get())
}

#[test]
fn bins_change_no_partition_however_they_are_divided() {
    for seed in 0..3u64 {
        let folder = tempfile::tempdir().unwrap();
        let plan = || {
            let random = &mut fastrand::Rng::with_seed(seed);
            let mut side =
                |name, files, common| input(&folder.path().join(name), random, files, common);
            let (key, parts) = ("key".to_owned(), Some(700));
            let mut options = MergeOptions::on(&["key"]);
            options.how = How::Outer;
            match seed {
                0 => Planned::shuffle(side("left", 24, 30), &[key], parts),
                1 => Planned::sort(side("left", 24, 30), &[(key, true)], parts),
                _ => Planned::merge(side("left", 20, 0), side("right", 5, 30), &options, parts),
            }
            .unwrap()
        };
        let (unbinned, _) = partitions(plan(), usize::MAX);
        assert_eq!(unbinned.len(), 700);
        for memory in [usize::MAX, 50_000] {
            let mut binned = plan();
            let pieces = binned.pieces.len();
            binned.fit_to(ClusterSize { workers: 1, threads: 1, memory_bytes: 1 << 30 });
            assert!(binned.plan.bins() == 64 && binned.pieces.len() < pieces);
            let (found, kept) = partitions(binned, memory);
            assert_eq!(kept > 0, memory < usize::MAX, "seed {seed}");
            assert!(found == unbinned, "seed {seed}");
        }
    }
}
