"""Readers for earlier format versions. They translate in memory, and never rewrite a file."""
