//! An output appears whole or not at all, and replaces only what it may.

use std::fs;

use overhand_tests::process::Sandbox;
use overhand_tests::{sample, tables};

#[test]
fn only_an_empty_folder_or_with_overwrite_an_earlier_result_is_replaced() {
    let sandbox = Sandbox::default();
    sample::write(&sandbox.path("in"), 1, 100);
    let shuffle =
        |flags: &str| sandbox.run(&format!("shuffle --on row --json --protocol tcp {flags}"));
    let refused = |flags: &str, cause: &str| {
        let error = &shuffle(flags).json(1)["error"];
        assert!(
            error["code"] == "output_exists" && error["message"].as_str().unwrap().contains(cause),
            "{error}"
        );
    };
    fs::create_dir(sandbox.path("out")).unwrap();
    shuffle("in --output out --partitions 4").assert_clean();
    let first = tables::files(&sandbox.path("out"));
    refused("in --output out", "--overwrite");
    refused("out --output out/ --overwrite", "holds the input");
    refused("in --output in --overwrite", "not just an earlier");
    refused("in --output in/sales.0.parquet --overwrite", "is a file");
    fs::write(sandbox.path("out/thesis.tex"), "mine").unwrap();
    refused("in --output out --overwrite", "not just an earlier");
    assert_eq!(
        shuffle("out --output new/../out --overwrite").json(1)["error"]["code"],
        "output_failed"
    );
    fs::remove_file(sandbox.path("out/thesis.tex")).unwrap();
    assert_eq!(shuffle("in --output out --overwrite --on nothing").code, Some(1));
    assert!(tables::files(&sandbox.path("out")) == first);

    shuffle("in --output out --partitions 2 --overwrite").assert_clean();
    assert_eq!(sandbox.list("out"), ["_SUCCESS", "part-00000.parquet", "part-00001.parquet"]);
    assert_eq!(sandbox.list("."), ["in", "logs", "out", "spill"]);
}

#[test]
fn another_tools_result_is_never_overwritten() {
    let sandbox = Sandbox::default();
    sample::write(&sandbox.path("in"), 1, 10);
    tables::write(&sandbox.path("spark/part-00000.parquet"), &sample::batch(0, 10), 10);
    fs::write(sandbox.path("spark/_SUCCESS"), "").unwrap();
    assert_eq!(
        sandbox.run("shuffle in --on row --output spark --overwrite --json").json(1)["error"]["code"],
        "output_exists"
    );
}
