"""The benchmarks by subject. Each launches workers or commands, and prints a Markdown table."""
