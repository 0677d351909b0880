"""What instructions mean, and the driver that runs them without timing."""
