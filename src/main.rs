use std::process::ExitCode;

/// Rows are allocated on one thread and freed on another, which this allocator makes cheap.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    job_processor::cli::main()
}
