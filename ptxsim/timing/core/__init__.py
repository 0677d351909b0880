"""The event-driven model of the GPU: plain, strictly typed Python that mypyc compiles.

Nothing here uses NumPy. Addresses arrive as line numbers, and values as immutable bytes.
"""
