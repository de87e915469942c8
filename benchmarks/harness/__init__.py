"""Process launching, timing and table output, shared by the suites and the workers."""
