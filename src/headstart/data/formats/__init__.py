"""Readers and writers of self-describing dataset formats."""
