"""Pure control laws, and the wrappers and guards that compose around them."""
