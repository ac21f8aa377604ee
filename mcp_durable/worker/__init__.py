"""A worker: the process that runs calls. It has one journal, and a workspace for each `serve` that it stands for.

Every part is built here, once, and is given what it needs in its constructor. Tasks nest as worker, workspace, and
then each connection or call, so nothing outlives its owner.
"""
