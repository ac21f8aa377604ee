"""The process that an editor starts, and kills. It only stands in for a worker.

An editor starts one for each server in each window, so a launcher must be small and quick. This package imports little
of the standard library, and no other library unless it must find the default home.
"""
