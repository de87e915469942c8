"""Tracing a guarded policy, generating deployable files from it, and verifying them."""
