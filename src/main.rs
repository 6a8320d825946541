/// glibc's allocator fragments under the large, aligned buffers of direct I/O.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    halfpipe::cli::main()
}
