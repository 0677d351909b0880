"""What all parts of the machine build on: time, counters, machine ops and warps. All are compiled."""
