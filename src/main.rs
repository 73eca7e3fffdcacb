fn main() -> std::process::ExitCode {
    keelmq::cli::main()
}
