//! A worker with functions for the tests of the client API.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use overhand_tests::POLL;
use overhand_worker::Functions;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    static INSIDE: AtomicU32 = AtomicU32::new(0);
    let mut functions = Functions::new();
    // Its argument plus its inputs.
    functions.add("add", |call| {
        let inputs = (0..call.inputs().len())
            .map(|index| call.input::<u64>(index))
            .sum::<Result<u64, _>>()?;
        call.returning(&(call.args::<u64>()? + inputs))
    });
    functions.add("name", |call| call.returning(&call.worker()));
    functions.add("bytes", |call| Ok(vec![7; call.args()?].into()));
    functions.add("checksum", |call| call.returning(&crc32fast::hash(&call.inputs()[0])));
    functions.add("fail", |_| Err(Box::new(std::fs::read("/no/such/file").unwrap_err())));
    functions.add("panic", |call| panic!("{}", call.args::<String>()?));
    functions.add("crash", |_| std::process::abort());
    // Makes `NAME.began`, waits for `NAME.open` or its cancellation, and makes `NAME.ended`. It
    // returns how many were inside at once.
    functions.add("gate", |call| {
        let (path, inside) = (call.args::<PathBuf>()?, INSIDE.fetch_add(1, Ordering::SeqCst) + 1);
        std::fs::write(path.with_extension("began"), call.worker())?;
        // It never gives up, or a test that hangs behind it would go on and pass.
        while !call.is_cancelled() && !path.with_extension("open").exists() {
            std::thread::sleep(POLL);
        }
        INSIDE.fetch_sub(1, Ordering::SeqCst);
        std::fs::write(path.with_extension("ended"), "")?;
        call.returning(&inside)
    });
    // A partition's number, and its values of the named column.
    functions.add("column", |call| {
        let (name, mut values) = (call.args::<String>()?, Vec::new());
        call.for_each_batch(|batch| {
            let column = batch.column_by_name(&name).ok_or("no such column")?;
            values.extend(
                column
                    .as_any()
                    .downcast_ref::<arrow_array::Int64Array>()
                    .ok_or("not a column of longs")?,
            );
            Ok(())
        })?;
        call.returning(&(call.partition(), values))
    });
    overhand_worker::main(functions);
}
