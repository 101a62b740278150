//! The functions that every worker has for datasets.

use overhand_protocol::Kind;
use overhand_table::DatasetStep;

use super::functions::Functions;
use crate::errors::table_failure;

pub fn add_datasets(functions: &mut Functions) {
    functions.add(Kind::CONSTANT, |call| call.args());
    functions.add(DatasetStep::FUNCTION, |call| {
        let step: DatasetStep = call.args()?;
        step.run(call.inputs(), &|| call.is_cancelled())
            .map_err(|error| call.fail_as(table_failure(error)))
    });
}
