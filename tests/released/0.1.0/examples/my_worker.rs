//! A worker program with the functions that the other examples call.
//!
//! It takes the flags of `overhand-worker`, so it can also join any running cluster.

use std::collections::HashSet;

use arrow_cast::display::array_value_to_string;
use overhand_worker::Functions;

fn main() {
    let mut functions = Functions::new();
    functions.add("count_primes", |call| {
        let (from, to): (u64, u64) = call.args()?;
        // The input is a buffer that the client has broadcast: two bytes for each small prime.
        let divisors: Vec<u64> = call.inputs()[0]
            .as_chunks()
            .0
            .iter()
            .map(|bytes| u16::from_le_bytes(*bytes).into())
            .collect();
        let is_prime = |n: &u64| {
            *n > 1 && divisors.iter().all(|divisor| divisor == n || !n.is_multiple_of(*divisor))
        };
        call.returning(&(from..to).filter(is_prime).count())
    });
    functions.add("sum", |call| {
        let numbers = (0..call.inputs().len()).map(|index| call.input::<u64>(index));
        call.returning(&numbers.sum::<Result<u64, _>>()?)
    });
    functions.add("count_distinct", |call| {
        let (name, mut rows, mut seen) = (call.args::<String>()?, 0, HashSet::new());
        call.for_each_batch(|batch| {
            let column = batch.column_by_name(&name).ok_or("no such column")?;
            rows += batch.num_rows();
            for row in (0..column.len()).filter(|row| column.is_valid(*row)) {
                seen.insert(array_value_to_string(column, row)?);
            }
            Ok(())
        })?;
        call.returning(&(rows, seen.len()))
    });
    overhand_worker::main(functions);
}
