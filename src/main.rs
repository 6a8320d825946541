fn main() -> std::process::ExitCode {
    halfpipe::cli::main()
}
