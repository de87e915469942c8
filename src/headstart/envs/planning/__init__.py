"""Planning tasks. Each pairs a simulated system with an inaccurate model of it."""
