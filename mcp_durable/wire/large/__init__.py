"""Large messages, handled so that they hold up no other connection.

`reading` and `writing` do in short steps what `core.jsontext` does in one, and `turns` takes those steps between the
event loop's other work. `values` tells a large message from a small one at no cost to the small, and frees it.
"""
