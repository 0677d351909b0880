"""When things happen. `core` is the machine; the rest feeds it with batches of NumPy work."""
