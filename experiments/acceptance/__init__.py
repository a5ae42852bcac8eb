"""The acceptance test runs each check in a process of its own, so that a crash or a hang loses no other."""
