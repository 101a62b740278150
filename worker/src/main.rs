//! The `overhand-worker` program.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    overhand_worker::main(overhand_worker::Functions::new());
}
