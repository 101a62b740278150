//! Gives and reads DLPack's capsules, in the form without a version that every library takes.

use std::ffi::{CStr, c_void};
use std::ptr;

use overhand_buffer::DeviceBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;

/// A consumer renames a capsule as it takes the tensor over.
const UNUSED: &CStr = c"dltensor";
const ON_CUDA: i32 = 2;

/// DLPack's `DLManagedTensor`, with its members' members in line.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Tensor)>,
}

#[repr(C)]
struct Exported {
    /// First, so that it has the address of the whole.
    tensor: Tensor,
    rows: i64,
    _buffer: DeviceBuffer,
}

unsafe extern "C" fn delete(tensor: *mut Tensor) {
    // SAFETY: the tensor is the start of the box that `export` made, and is deleted once.
    drop(unsafe { Box::from_raw(tensor.cast::<Exported>()) });
}

unsafe extern "C" fn delete_if_unused(capsule: *mut ffi::PyObject) {
    // SAFETY: under this name, the capsule still owns the tensor that `export` gave it.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, UNUSED.as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, UNUSED.as_ptr()).cast());
        }
    }
}

/// A buffer as a column of values that have this `code` and so many `bits`.
pub fn export(
    py: Python<'_>,
    buffer: DeviceBuffer,
    code: u8,
    bits: u8,
) -> PyResult<Bound<'_, PyAny>> {
    let tensor = Tensor {
        data: ptr::with_exposed_provenance_mut(buffer.address() as usize),
        device_type: ON_CUDA,
        device_id: 0,
        dimensions: 1,
        code,
        bits,
        lanes: 1,
        shape: ptr::null(),
        strides: ptr::null(),
        byte_offset: 0,
        context: ptr::null_mut(),
        deleter: Some(delete),
    };
    let rows = (buffer.len() / usize::from(bits / 8).max(1)) as i64;
    let exported = Box::into_raw(Box::new(Exported { tensor, rows, _buffer: buffer }));
    // SAFETY: the box stays where it is until the capsule or its consumer deletes it.
    unsafe {
        (*exported).tensor.shape = &raw const (*exported).rows;
        let capsule = ffi::PyCapsule_New(exported.cast(), UNUSED.as_ptr(), Some(delete_if_unused));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete(exported.cast()))
    }
}

/// A column's address, rows, step from row to row, code and bits. The capsule stays its owner.
#[pyfunction]
pub fn read_dlpack(capsule: &Bound<'_, PyAny>) -> PyResult<(u64, i64, i64, u8, u8)> {
    // SAFETY: Python checks that it is a capsule of this name, and DLPack says what that points to.
    unsafe {
        let tensor = ffi::PyCapsule_GetPointer(capsule.as_ptr(), UNUSED.as_ptr()).cast::<Tensor>();
        let tensor = tensor.as_ref().ok_or_else(|| PyErr::fetch(capsule.py()))?;
        if tensor.dimensions != 1 || tensor.lanes != 1 {
            return Err(PyValueError::new_err("it does not have one dimension"));
        }
        let address = (tensor.data.addr() as u64).wrapping_add(tensor.byte_offset);
        let step = tensor.strides.as_ref().copied().unwrap_or(1);
        Ok((address, *tensor.shape, step, tensor.code, tensor.bits))
    }
}
