"""The verdict on a policy that holds setpoints, from closed-loop simulation on plausible models."""
