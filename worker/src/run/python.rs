//! Runs Python's functions in child interpreters, one for each compute thread.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::Command;

use bytes::Bytes;
use overhand_buffer::Frame;
use overhand_protocol::{Failure, Kind, code};

use super::context::cancelled;
use super::functions::{Call, Functions};
use super::interpreter::{Interpreter, MODULE, Reply};
use crate::limits::MIN_INTERPRETER_BYTES;

thread_local! {
    static INTERPRETER: RefCell<Option<Interpreter>> = const { RefCell::new(None) };
}

/// Gives a worker the function that calls Python. Fails unless the `program` can run it.
pub fn add_python(
    functions: &mut Functions,
    program: PathBuf,
    memory_limit: u64,
) -> Result<(), Failure> {
    let tried = Command::new(&program).args(["-P", "-c", &format!("import {MODULE}")]).output();
    let fault = match tried {
        Ok(tried) if tried.status.success() => None,
        Ok(tried) => Some(
            String::from_utf8_lossy(&tried.stderr)
                .lines()
                .last()
                .unwrap_or("it has failed")
                .to_owned(),
        ),
        Err(error) => Some(error.to_string()),
    };
    if let Some(fault) = fault {
        let what = format!(
            "--python {} must be Python 3.11 or later, with overhand installed: {fault}",
            program.display()
        );
        return Err(Failure::new(code::CONFIG, what));
    }
    let most_bytes = memory_limit.max(MIN_INTERPRETER_BYTES);
    functions.add_for_device(Kind::PYTHON, move |call| {
        let args: Bytes = call.args()?;
        let called =
            INTERPRETER.with_borrow_mut(|idle| call_on(idle, &program, most_bytes, call, &args));
        called.map_err(|failure| call.fail_as(failure))
    });
    Ok(())
}

/// An interpreter goes back to being `idle` only if it has answered.
fn call_on(
    idle: &mut Option<Interpreter>,
    program: &Path,
    most_bytes: u64,
    call: &Call<'_>,
    args: &[u8],
) -> Result<Bytes, Failure> {
    if call.is_cancelled() {
        return Err(cancelled());
    }
    let mut interpreter = match idle.take().and_then(Interpreter::if_alive) {
        Some(interpreter) => interpreter,
        None => Interpreter::start(program, most_bytes).map_err(|error| {
            Failure::new(
                code::TASK_FAILED,
                format!("{} cannot be started: {error}", program.display()),
            )
        })?,
    };
    let Reply { payload, fault, end, is_broken } =
        interpreter.call(call, args).map_err(|error| interpreter.explain(error))?;
    *idle = (!is_broken && !interpreter.has_leaked()).then_some(interpreter);
    if fault.is_empty() {
        return Ok(call.ending_with(payload, end.map_or_else(Frame::default, Frame::Device)));
    }
    Err(Failure::new(code::TASK_FAILED, String::from_utf8_lossy(&fault)).with_detail(payload))
}
