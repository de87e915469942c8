"""`pi`: identifying the plant, designing PID loops and evaluating them in closed loop."""
