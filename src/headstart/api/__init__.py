"""The functions that `import headstart` offers. They only document and convert arguments."""
