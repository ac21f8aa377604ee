"""Configuration: the user's server list in any client's dialect, and our settings beside it.

`loading.py` takes a file through these steps: `formats/` parses it, `dialects.py` finds its servers, `entry_form.py`
translates each into our form, and `entries.py` makes that a `ServerEntry`.
"""
