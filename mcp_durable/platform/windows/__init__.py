"""Windows' side of each topic. Only the module of the same name in `platform` imports one, and only on Windows."""
