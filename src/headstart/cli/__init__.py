"""The `headstart` command: one module per subcommand, which only parses arguments and prints."""
