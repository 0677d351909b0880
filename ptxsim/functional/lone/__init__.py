"""Integer work of a warp that runs by itself, for which a call of NumPy costs more than the 32 lanes do."""
