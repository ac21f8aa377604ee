"""The engine's transactions. A function that takes a `Tx` is one atomic step, or a part of one.

A step waits for nothing and talks to no upstream. It may run again if its commit fails, and on another thread.
"""
