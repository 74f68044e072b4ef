"""Each public module is one benchmark, and exports `run(bench)`, which yields `Result`s."""
