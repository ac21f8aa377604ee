"""Finding calls by any filter, however many there are, at no cost to the call that is being made.

Each call has a *signature*: a few hundred of some 35,000 bits, set by hashing its facets (its state, its workspace)
and every short piece of its text. A filter has bits too, and only a call that has them all can match. The signatures
are stored sliced by bit, so one row says which of 1,024 calls have a bit, and a filter reads a few rows for each 1,024.

The index only rules calls out. Those that are left are then tested in full, so a collision costs time and nothing else.
It is brought up to date later, in batches, by following the events. Until then a call that has changed is left in.
Being plain tables, it is the same on both stores, and is backed up and migrated with the rest.

| `signatures` | The bits of a call, and of a filter |
| `segments`   | The tables: which calls have some bits |
| `texts`      | Reading the text of calls |
| `finding`    | A search |
| `indexing`   | Bringing the index up to date |
"""
