from parleymq.cli.main import main

main()
