"""What lives in time: waiting requests, attempts, jobs and timers.

Nothing here is a call's truth. That is in the journal, so any of it can be killed, and another worker goes on.
"""
