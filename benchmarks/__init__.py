"""One module for each benchmark. It exports `run(bench)`, which yields `Result`s."""
