//! The `lakebin` binary.

fn main() -> std::process::ExitCode {
    // By default glibc keeps each thread's large buffers for reuse, which doubles the memory of a walk over manifests.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it only sets a number, and no other thread exists yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
    lakebin::cli::main()
}
