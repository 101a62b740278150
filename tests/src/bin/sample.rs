//! Writes the demo's sample: `sample FOLDER ROWS`.

fn main() {
    let args = Vec::from_iter(std::env::args().skip(1));
    let [folder, rows] = args.as_slice() else { return eprintln!("usage: sample FOLDER ROWS") };
    overhand_tests::sample::write(
        folder.as_ref(),
        8,
        rows.parse::<usize>().expect("ROWS is a number") / 8,
    );
}
